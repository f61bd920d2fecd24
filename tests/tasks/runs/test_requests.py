"""Which run a request means, which run a name means, and what a run needs of its store."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from capmill.models import user_code
from capmill.models.captioners import captioner_class
from capmill.models.errors import ModelError
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.tasks.runs.caption import Captioner
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.intent import TrainRequest, intend
from capmill.tasks.runs.needs import missing_stages, stages_for
from capmill.tasks.runs.stored import ensemble, find_run
from capmill.tasks.runs.train import train as train_request
from capmill.tasks.runs.word_models import TRAINING_TABLES, training_tables_of
from capmill.tasks.scenes import write_scenes
from capmill.training.presets import PRESETS

FORMAT_1 = Path(__file__).parents[2] / "storage/format_1/store"
QUICK = {"xe.epochs": 1, "model.sees": "embedding"}


def publish(store, **tables):
    """The next snapshot, with these tables replaced or, where they are none, left out."""
    latest = store.snapshot()
    kept = {name: table for name, table in (latest.tables | tables).items() if table}
    store.publish(replace(latest, tables=kept), latest)


def edit_record(run, /, **fields):
    run.folder.write("run.json", json.dumps(json.loads(run.read_bytes("run.json")) | fields).encode())


@pytest.mark.parametrize("name", ["tiny", None])
def test_a_run_of_format_1_is_the_same_run_whatever_the_presets_become(name, tmp_path, monkeypatch):
    store = Store.at(shutil.copytree(FORMAT_1, tmp_path / "store"))
    folder = name or "cm-meta-0123abcd"
    (tmp_path / "store/runs/tiny").rename(tmp_path / "store/runs" / folder)
    run, small = store.run(folder), PRESETS["small"]
    edit_record(run, run=folder)
    monkeypatch.setitem(PRESETS, "small", lambda *a, **k: replace(small(*a, **k), weight_decay=0.77))
    request = TrainRequest("cm-meta", store, name, changes=run.record().changes)
    assert train_request(request, lambda *_: pytest.fail("it trained again")) == run.record()
    assert missing_stages(request) == []

    edit_record(run, state="running")
    resumed = train_request(request)
    assert (resumed.run, resumed.state, resumed.settings["weight_decay"]) == (folder, "finished", 0.1)
    other = replace(request, name=None, changes=run.record().changes | {"xe.epochs": 41})
    assert intend(other).record.run != folder and intend(other).settings.weight_decay == 0.77


def test_another_cleaning_rule_is_another_run(store, scenes, build, train):
    facts = train(store, "transformer", changes=QUICK)
    build(scenes, store, ["clean"], {"clean.rule": "papers"})
    papers = train(store, "transformer", changes=QUICK)
    assert (facts.cleaning, papers.cleaning) == ("facts", "papers") and facts.run != papers.run
    with pytest.raises(DataError, match="cleaning: facts to papers"):
        train(store, "transformer", facts.run, QUICK)
    assert train(store, "transformer", changes={"xe.epochs": 1}, parent=facts.run).cleaning == "papers"


def test_latest_is_the_run_that_finished_last(store, train):
    opened = Store.at(store)
    with pytest.raises(DataError, match="no finished run"):
        find_run("latest", opened)
    for model, name in (("cm-meta", "z"), ("transformer", "b"), ("cm-meta", "a")):
        train(store, model, name, QUICK)
    assert [member.run.name for member in ensemble("latest,latest:transformer", opened)] == ["a", "b"]
    edit_record(opened.run("a"), state="running")
    assert [find_run(name, opened).name for name in ("latest", "latest:cm-meta")] == ["b", "z"]
    with pytest.raises(DataError, match=r"no finished fusion run\. It has runs of: cm-meta, transformer"):
        find_run("latest:fusion", opened)
    with pytest.raises(DataError, match="cannot be a run's name"):
        train(store, name="latest")


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ("raw LIKE '%drawing%' -- a comment", "raw LIKE '%drawing%'"),
        ("split = 'test' OR split = 'val' OR image_id LIKE '%1%'", "image_id LIKE '%1%'"),
        ("concept_id = 0", "image_id IN (SELECT image_id FROM image_concepts WHERE concept_id = 0)"),
        (
            "list_cosine_similarity(clip.embedding, caption_clip.embedding) > 0.29",
            "caption_id IN (SELECT caption_id FROM captions JOIN clip i USING (image_id) "
            "JOIN caption_clip c USING (caption_id) WHERE list_cosine_similarity(i.embedding, c.embedding) > 0.29)",
        ),
        ("image_id IN (SELECT image_id FROM images WHERE image_id > '3')", "image_id > '3'"),
    ],
)
def test_a_condition_only_narrows_train(where, chosen, built, rows):
    request = TrainRequest("transformer", Store.at(built), changes=QUICK)
    whole, narrow = intend(request), intend(replace(request, where=where))
    in_train = "SELECT caption_id FROM captions JOIN images USING (image_id) WHERE split = 'train'"
    wanted = rows(built, f"{in_train} AND {chosen}")
    assert set(narrow.train.examples.captions["caption_id"].to_pylist()) == {each for (each,) in wanted}
    assert len(wanted) < len(whole.train.examples.captions)
    assert narrow.validation.examples.keys == whole.validation.examples.keys
    assert narrow.record.run != whole.record.run


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("split = 'test'", "leaves 0 of the"),
        ("widht > 3", "widht"),
        ("true; COPY images TO 'OUT'", "one SQL condition"),
        ("raw IN (SELECT content FROM read_text('OUTSIDE'))", "disabled by configuration"),
    ],
)
def test_a_condition_that_is_wrong_is_refused(where, message, built, tmp_path):
    where = where.replace("OUTSIDE", __file__).replace("OUT", str(tmp_path / "out.csv"))
    with pytest.raises(DataError, match=message):
        intend(TrainRequest("transformer", Store.at(built), changes=QUICK, where=where))
    assert not list(tmp_path.iterdir())


def test_a_run_keeps_the_captions_that_its_condition_chose(store, tiny, rows):
    request = TrainRequest("transformer", Store.at(store), "some", changes=tiny | QUICK, where="random() < 0.5")
    record = train_request(request)
    assert train_request(request) == record
    with pytest.raises(DataError, match="a different run called some"):
        train_request(replace(request, where=None))
    found = evaluate(EvaluateRequest("some", request.store, "test", where="image_id > '2'"))
    assert {(name,) for name in found.image_ids} == set(
        rows(store, "SELECT image_id FROM images WHERE split = 'test' AND image_id > '2'")
    )
    assert rows(store, "SELECT r.condition, e.condition FROM runs r, evaluations e") == [
        (request.where, "image_id > '2'")
    ]


def test_the_stages_that_a_store_lacks_for_a_run(store, build, tmp_path):
    def missing(model, sees):
        return set(missing_stages(TrainRequest(model, Store.at(store), changes={"model.sees": sees})))

    assert missing("pos-meta", "regions") == missing("fusion", "grid") == set()
    publish(Store.at(store), tags=None, concept_model=None, concept_members=None, image_concepts=None)
    assert missing("pos-meta", "regions") == {"tag", "concepts"} and missing("fusion", "grid") == set()
    write_scenes(tmp_path / "more", 54)
    build(tmp_path / "more", store, ["clean"])
    assert missing("transformer", "regions") == {"regions"} and missing("fusion", "grid") == {"clip"}


def test_what_a_model_reads_is_known_without_torch():
    assert {model: training_tables_of(captioner_class(model)) for model in TRAINING_TABLES} == TRAINING_TABLES
    assert stages_for("pos-meta", "paper", {}, 9) == {"clean", "tag", "regions", "clip", "concepts"}
    script = "from capmill.tasks.runs.needs import stages_for; stages_for('auto', 'small', {}, 9000)"
    subprocess.run([sys.executable, "-c", f"{script}; import sys; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("saved_again", [False, True])
def test_concepts_that_saw_held_out_pictures_are_not_trained_on(saved_again, tmp_path):
    """The first release published such a snapshot when the splits changed in a build of other stages."""
    store = Store.at(shutil.copytree(FORMAT_1, tmp_path / "store"))
    images = store.read(store.snapshot().tables["images"])
    rows = images.to_pylist()
    moved = next(row for row in rows if row["split"] == "train")
    moved |= {"split": "test", "key": "0" * 32 if saved_again else moved["key"]}
    publish(store, images=store.write_table("images", pa.Table.from_pylist(rows, images.schema)))
    request = TrainRequest("cm-meta", store, changes=QUICK)
    assert missing_stages(request) == ["concepts"]
    with pytest.raises(DataError, match="fitted on 1 pictures that are no longer in train"):
        train_request(request)
    assert missing_stages(replace(request, model="transformer")) == []


def test_a_model_reads_the_patches_table(store, scenes, train):
    opened = Store.at(store)
    request = TrainRequest("pos-dat", opened, changes={"model.sees": "patches"})
    publish(opened, patches=None)
    assert missing_stages(request) == ["patches"]
    grids = opened.read(opened.snapshot().tables["clip"], ["key", "patches", "grid"])
    publish(opened, patches=opened.write_table("patches", grids))
    assert missing_stages(request) == []
    said = []
    for sight in ("patches", "grid"):
        record = train(store, "pos-dat", sight, {"model.sees": sight, "xe.epochs": 1})
        said.append((record.best, Captioner(sight, store)(scenes / "images/scene_0001.jpg")))
    assert said[0] == said[1] and list(opened.run("patches").record().features) == ["patches"]


def test_a_users_captioner_is_imported_only_when_they_name_it(store, scenes, train, rows, tmp_path, monkeypatch):
    source = "from capmill.models.captioners.meta import Transformer\nclass Mine(Transformer):\n    pass\n"
    (tmp_path / "own_captioner.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(user_code.VARIABLE, "own_captioner")
    record = train(store, "own_captioner:Mine", changes=QUICK)
    assert record.run.startswith("mine-")

    monkeypatch.setenv(user_code.VARIABLE, "")
    del sys.modules["own_captioner"]
    assert find_run("latest:own_captioner:Mine", Store.at(store)).name == record.run
    assert rows(store, "SELECT model FROM runs") == [("own_captioner:Mine",)]
    with pytest.raises(ModelError, match="--code own_captioner"):
        evaluate(EvaluateRequest("latest", Store.at(store)))
    assert "own_captioner" not in sys.modules
    assert Captioner("latest", store, code="own_captioner")(scenes / "images/scene_0001.jpg")[0].caption

    (tmp_path / "own_captioner.py").write_text(source + "    edited = True\n")
    with pytest.raises(DataError, match="other code"):
        train(store, "own_captioner:Mine", record.run, QUICK)
    with pytest.raises(ModelError, match="has changed"):
        Captioner("latest", store)


def test_auto_says_what_it_picked_and_keeps_to_a_named_run(store, train, caplog):
    first = train(store, "transformer", "run", QUICK)
    with caplog.at_level("INFO"):
        assert train(store, "auto", "run", QUICK) == first
    assert "auto picks transformer" in caplog.text
