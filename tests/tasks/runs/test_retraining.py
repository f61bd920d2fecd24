import shutil
from dataclasses import replace

import pytest

from capmill.flows.upkeep import keep_trained
from capmill.storage.store import Store
from capmill.tasks.runs.retraining import run_to_keep
from capmill.tasks.runs.train import TrainRequest
from tests.small import MOST, Source, tiny_clip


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
    assert run_to_keep(request, 1.5 / pairs).exists() and not run_to_keep(request, 0).exists()
    add_a_train_caption(source, store, build, rows, "And another.")
    assert not run_to_keep(request, 1.5 / pairs).exists()


def test_renaming_needs_no_run_and_other_settings_do(store, source, build, changes):
    request = TrainRequest("cm-meta", store, changes=changes)
    source.rename("0.jpg", "zero.jpg")
    build(source, store, MOST)
    assert run_to_keep(request, 0).exists()
    assert run_to_keep(replace(request, changes=changes | {"compute.device": "cpu"}), 0.5).exists()
    assert not run_to_keep(replace(request, changes=changes | {"xe.epochs": 3}), 0.5).exists()
    build(source, store, MOST, {"clip.resize": "squash"})
    assert not run_to_keep(request, 0.5).exists()


def test_a_crash_after_publishing_or_during_training_loses_nothing(server, store, source, build, rows, changes):
    def schedule_fires():
        keep_trained(str(store), ["cm-meta"], settings=changes, scheduled=True)
        sql = "SELECT r.snapshot, state, count(split) FROM runs r LEFT JOIN evaluations USING (run) GROUP BY ALL"
        return sorted(rows(str(store), sql))

    assert schedule_fires() == [(1, "finished", 1)]
    add_a_train_caption(source, store, build, rows, "Published, and then the crash.")
    assert not build(source, store, MOST).published
    assert schedule_fires() == schedule_fires() == [(1, "finished", 1), (2, "finished", 1)]
    run = run_to_keep(TrainRequest("cm-meta", store, changes=changes), 0)
    run.save_record(replace(run.record(), state="running"))
    with run.folder.lock("train"):
        assert schedule_fires()[1][1] == "running"
    assert schedule_fires()[1][1] == "finished"
