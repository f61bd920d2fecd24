import shutil
from dataclasses import replace

import pytest

from capmill.flows.build import build_features
from capmill.flows.train import train as train_flow
from capmill.flows.upkeep import keep_trained
from capmill.models.errors import ModelError
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.tasks.runs.intent import intend
from capmill.tasks.runs.retraining import run_to_keep
from capmill.tasks.runs.train import TrainRequest
from tests.small import MOST, Source, tiny_clip
from tests.tiny_vlm import save_tiny_vlm


@pytest.fixture(scope="module")
def changes(tiny):
    return tiny | {"vocabulary.min_count": 1, "xe.epochs": 1}


@pytest.fixture(scope="module")
def original(tmp_path_factory, build, train, changes):
    folder = tmp_path_factory.mktemp("original")
    build(Source(folder / "source", 20), folder / "store", MOST, tiny_clip(folder) | {"source.val_share": 0.3})
    train(folder / "store", changes=changes)
    return folder / "store"


@pytest.fixture
def store(original, tmp_path):
    return Store.at(shutil.copytree(original, tmp_path / "store"))


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source", 20)


def add_a_train_caption(source, store, build, rows, text):
    source.captions[rows(str(store), "SELECT min(image_id) FROM images WHERE split = 'train'")[0][0]].append(text)
    source.save()
    build(source, store, MOST)


def test_small_changes_add_up_to_a_new_run(store, source, build, rows, changes):
    request = TrainRequest("cm-meta", store, changes=changes)
    (pairs,) = rows(str(store), "SELECT count(*) FROM captions JOIN images USING (image_id) WHERE split = 'train'")[0]
    add_a_train_caption(source, store, build, rows, "One more.")
    kept = run_to_keep(request, 1.5 / pairs)
    assert kept.run and f"{1 / pairs:.2%} of train has changed" in kept.reason and not run_to_keep(request, 0).run
    add_a_train_caption(source, store, build, rows, "And another.")
    assert not run_to_keep(request, 1.5 / pairs).run


def test_renaming_needs_no_run_and_other_settings_do(store, source, build, changes):
    request = TrainRequest("cm-meta", store, changes=changes)
    source.rename("0.jpg", "zero.jpg")
    build(source, store, MOST)
    assert not run_to_keep(request, 0).run and store.place_for_run(intend(request).record.run).exists()
    assert run_to_keep(replace(request, changes=changes | {"compute.device": "cpu"}), 0.5).run
    assert not run_to_keep(replace(request, changes=changes | {"xe.epochs": 3}), 0.5).run
    build(source, store, MOST, {"clip.resize": "squash"})
    assert not run_to_keep(request, 0.5).run


def test_a_crash_after_publishing_or_during_training_loses_nothing(server, store, source, build, rows, changes):
    def schedule_fires():
        keep_trained(str(store), ["cm-meta"], settings=changes, retrain_share=0.01)
        sql = "SELECT r.snapshot, state, count(split) FROM runs r LEFT JOIN evaluations USING (run) GROUP BY ALL"
        return sorted(rows(str(store), sql))

    assert schedule_fires() == [(1, "finished", 1)]
    add_a_train_caption(source, store, build, rows, "Published, and then the crash.")
    assert not build(source, store, MOST).published
    assert schedule_fires() == schedule_fires() == [(1, "finished", 1), (2, "finished", 1)]
    run = run_to_keep(TrainRequest("cm-meta", store, changes=changes), 0).run
    run.save_record(replace(run.record(), state="running"))
    with run.folder.lock("train"):
        assert schedule_fires()[1][1] == "running"
    assert schedule_fires()[1][1] == "finished"


def test_other_cleaning_needs_a_new_run(store, source, build, changes):
    build(source, store, MOST, {"clean.rule": "papers"})
    assert run_to_keep(TrainRequest("cm-meta", store, changes=changes), 0.5).run is None


def test_a_model_that_fails_does_not_hold_up_the_others(server, store, rows, changes):
    with pytest.raises(ModelError, match="no_such_module"):
        keep_trained(str(store), ["no_such_module:Model", "cm-meta"], settings=changes)
    assert rows(str(store), "SELECT split FROM evaluations") == [("val",)]


def test_train_builds_a_table_that_the_store_lacks(server, source, tmp_path, build, rows, changes, caplog):
    store = tmp_path / "lacking"
    build(source, store, ["clean", "clip"], tiny_clip(tmp_path) | {"source.val_share": 0.3})
    source.folder.rename(tmp_path / "unmounted")
    with pytest.raises(DataError, match=r"pos-dat reads tag, .* is not here"):
        train_flow("pos-dat", str(store), settings=changes)
    (tmp_path / "unmounted").rename(source.folder)
    source.add(77)
    assert train_flow("pos-dat", str(store), settings=changes).snapshot == 2
    assert "pos-dat reads tag" in caplog.text
    assert rows(store, "SELECT count(tags), count(embedding) FROM captions JOIN clip USING (image_id)") == [(42, 42)]


def test_a_build_includes_the_stage_that_auto_turns_out_to_need(server, source, tmp_path, rows):
    store, settings = tmp_path / "auto", {"vlm.model": save_tiny_vlm(tmp_path / "model"), "source.val_share": 0.3}
    training = {"settings": {"xe.epochs": 1, "decode.rerank": 0}}
    summary = build_features(str(store), str(source), settings=settings, stages=["clean"], training=training)
    assert [work.table for work in summary.work] == ["tokens", "vlm"] and Store.at(store).numbers() == [1]
    assert rows(store, "SELECT model, split FROM runs JOIN evaluations USING (run)") == [("vlm", "val")]
