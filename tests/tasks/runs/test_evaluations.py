"""What an evaluation keeps, and when a stored one may be served again."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from capmill.metrics import Idf, compare, score
from capmill.models.captioners.search import Hypothesis
from capmill.models.captioners.vocabulary import END, sentence
from capmill.storage.errors import DataError
from capmill.storage.folder import Folder
from capmill.storage.runs import EVALUATION_TABLES
from capmill.storage.store import Store
from capmill.tasks.build.step import ComputeSettings
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.evaluations import stored_evaluation
from capmill.tasks.runs.family import Written
from capmill.tasks.runs.floors import floor_captions
from capmill.tasks.runs.rerank import Reranker
from capmill.tasks.runs.scoring import score_captions
from capmill.tasks.runs.stored import Split, StoredRun

FORMAT_1 = Path(__file__).parents[2] / "storage/format_1/store"


@pytest.fixture
def copy(trained, tmp_path):
    return Store.at(shutil.copytree(trained, tmp_path / "copy"))


@pytest.fixture
def splits(built):
    store = Store.at(built)
    return [Split.read(store, store.snapshot(), name) for name in ("train", "val")]


def test_scores_of_earlier_weights_are_not_served(store, train):
    opened, early = Store.at(store), []

    def evaluate_midway(phase, done, steps):
        if done == steps // 6 + 1:
            early.append(evaluate(EvaluateRequest("run", opened)))
            assert stored_evaluation(opened.run("run"), "val") == early[0]

    train(store, "transformer", "run", {"xe.epochs": 6, "model.sees": "embedding"}, report=evaluate_midway)
    assert stored_evaluation(opened.run("run"), "val") is None
    late = evaluate(EvaluateRequest("run", opened))
    assert late.evaluation_id != early[0].evaluation_id and stored_evaluation(opened.run("run"), "val") == late


@pytest.mark.parametrize(("minutes", "is_served"), [(1, True), (-10_000_000, False)])
def test_an_evaluation_of_format_1_is_served_if_training_had_ended(minutes, is_served, copy):
    run = copy.run("meta")
    made = evaluate(EvaluateRequest("meta", copy, "test"))
    tables = {kind: run.evaluation_table(made.evaluation_id, kind) for kind in EVALUATION_TABLES}
    created = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat(timespec="seconds")
    old = tables["evaluations"].drop_columns(["weights", "condition", "created"])
    run.save_evaluation(made.evaluation_id, tables | {"evaluations": old.append_column("created", pa.array([created]))})
    assert stored_evaluation(run, "test") == (made if is_served else None)


def test_the_first_releases_evaluation_is_found_and_then_replaced(tmp_path):
    store = Store.at(shutil.copytree(FORMAT_1, tmp_path / "store"))
    assert stored_evaluation(store.run("tiny"), "val").evaluation_id == "7bea198ac9d9cd48"
    again = evaluate(EvaluateRequest("tiny", store))
    assert store.run("tiny").evaluations() == [again.evaluation_id]


def test_the_interval_and_the_floors(trained, splits, rows):
    train, val = splits
    found, references = stored_evaluation(Store.at(trained).run("meta"), "val"), val.examples.references()
    (estimate,) = compare({"": found.captions}, references, ["cider"]).scores
    assert (found.scores["CIDEr_low"], found.scores["CIDEr_high"]) == pytest.approx((estimate.low, estimate.high))
    nearest = """SELECT arg_max(c.raw, list_cosine_similarity(a.embedding, b.embedding))
                 FROM (images JOIN clip USING (image_id)) a, (images JOIN clip USING (image_id)) b
                 JOIN captions c ON c.caption_id = b.image_id || '#0'
                 WHERE a.split = 'val' AND b.split = 'train' GROUP BY a.key ORDER BY a.key"""
    floors = floor_captions(train, val)
    assert floors["nearest"] == [caption for (caption,) in rows(trained, nearest)]
    assert len(set(floors["constant"])) == 1 and floors["constant"][0] in train.examples.captions["raw"].to_pylist()
    for name, captions in floors.items():
        assert found.scores[f"floor_{name}"] == pytest.approx(score(captions, references, ["cider"]).corpus["CIDEr"])
    assert "95% interval" in found.headline() and "one constant caption" in found.headline()


def test_it_says_when_a_floor_was_not_beaten(splits):
    train, val = splits
    right = [texts[0] for texts in val.examples.references()]

    def scored(captions, **floors):
        return score_captions(list(map(Written, captions)), val, [train], ["cider"], ComputeSettings(), floors)

    wrong = scored(["a skateboard"] * len(right))
    assert wrong.caveats[0].startswith("Training did not beat the nearest train picture's caption")
    assert (wrong.scores["unsupported_noun_share"], wrong.scores["nouns_per_caption"]) == (1, 1)
    assert scored(right).caveats == [] and scored(right).scores["unsupported_noun_share"] == 0
    assert "did not beat the untrained model" in scored(right, untrained=right).caveats[0]
    assert "may be chance" in scored(right, untrained=["a skateboard", *right[1:]]).caveats[0]


def test_a_lone_picture_is_scored_with_the_idf_of_train(splits):
    train, val = splits
    lone = replace(val, examples=val.examples.part(0, 1))
    references = lone.examples.references()
    scored = score_captions([Written(references[0][0])], lone, [train], ["cider"], ComputeSettings())
    expected = score(references[0][:1], references, ["cider"], idf=Idf(train.examples.references()))
    assert scored.scores["CIDEr"] == expected.corpus["CIDEr"] > 1
    assert scored.caveats[0].startswith("One image says almost nothing")


def test_a_caption_that_clip_cuts_is_neither_scored_nor_reranked_by_it(trained, splits):
    train, val = splits
    captions = [texts[0] for texts in val.examples.references()]
    written = list(map(Written, ["a red ball and " * 20, *captions[1:]]))
    scored = score_captions(written, val, [train], ["bleu"], ComputeSettings())
    cut, *whole = scored.per_image["clip_score"]
    assert cut is None and scored.scores["CLIPScore"] == pytest.approx(sum(whole) / len(whole))
    assert scored.caveats == ["CLIPScore leaves out 1 captions that are longer than CLIP reads."]

    stored = StoredRun(Store.at(trained).run("meta"))
    rerank = Reranker(stored, ComputeSettings(), lambda ids: sentence(ids, stored.words), END)
    red, blue = (stored.words.index(word) for word in ("red", "blue"))
    short, long = ([Hypothesis([blue, END], 0.0), Hypothesis([red] * count + [END], -1e-6)] for count in (1, 90))
    images = rerank.judges["clip"].step.embed_texts(["red", "red " * 90], ComputeSettings())
    assert rerank({"clip": images}, [short, long]) == [short[::-1], long]


def test_deleting_and_exporting_a_run_touch_no_other_file(copy, tmp_path):
    folder = Path(copy.run("meta").folder.url)
    for name in ("notes.txt", "evaluations/mine.parquet", ".hidden"):
        (folder / name).write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/run.json").write_text("mine")
    with pytest.raises(DataError, match="not empty"):
        copy.run("meta").export(Folder.at(tmp_path / "out"))
    assert copy.run("meta").delete() == ["evaluations/mine.parquet", "notes.txt"]
    assert (folder / ".hidden").exists()
    assert copy.run("dat").delete() == [] and copy.root.names("runs") == ["meta"] and not copy.runs()


def test_an_interrupted_run_is_seen_without_writing(copy):
    run = copy.run("meta")
    run.folder.write("run.json", run.read_bytes("run.json").replace(b'"state": "finished"', b'"state": "running"'))
    run.folder.remove(".train.lock")
    before = sorted(Path(run.folder.url).iterdir())
    assert run.state() == "interrupted" and sorted(Path(run.folder.url).iterdir()) == before
