import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import duckdb
import pytest

from capmill.flows.recipes import make_request
from capmill.storage.cleanup import collect
from capmill.storage.errors import DataError
from capmill.storage.health import damage
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from tests.small import MOST, Source, build_up_to_publishing, computed, contents, files, tiny_clip


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return tiny_clip(tmp_path_factory.mktemp("clip")) | {"source.val_share": 0.3, "compute.shard_rows": 4}


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source", 20)


@pytest.fixture
def store(tmp_path, source, build):
    """Four snapshots, of which each replaces a caption."""
    for number in range(4):
        source.captions["0.jpg"] = [f"Take {number}."]
        source.save()
        build(source, tmp_path / "store[1]", ["clean"], {"compute.shard_rows": 4})
    return Store.at(tmp_path / "store[1]")


def listed(store):
    tables = [table for number in store.numbers() for table in store.snapshot(number).tables.values()]
    return {shard.path.removeprefix("shards/") for table in tables for shard in table.shards}


def test_gc_merges_and_keeps_the_last_and_the_named(store, build):
    store.name_snapshot("first", 1)
    before = {number: contents(str(store), number) for number in store.numbers()}
    collect(store, keep=2)
    assert store.numbers() == [1, 3, 4, 5] and len(store.snapshot().tables["tokens"].shards) == 1
    assert [contents(str(store), number) for number in store.numbers()] == [before[n] for n in (1, 3, 4, 4)]
    store.forget_name("first")
    collect(store, keep=1)
    assert store.numbers() == [5] and set((store.root / "shards").walk()) == listed(store)
    summary = build(None, store)
    assert not summary.published and computed(summary) == {}


def test_a_dry_run_changes_nothing_and_counts_the_same(store, tmp_path):
    before = files(tmp_path / "store[1]" / "shards")
    foreseen = collect(store, keep=1, dry_run=True)
    assert files(tmp_path / "store[1]" / "shards") == before and store.numbers() == [1, 2, 3, 4]
    done = collect(store, keep=1)
    assert (foreseen.merged, foreseen.snapshots, foreseen.size) == (done.merged, 3, done.size)


def test_gc_never_leaves_views_of_what_it_deleted(store, source, build):
    collect(store, keep=1)
    stale = store.root.read("views.sql")
    source.rename("1.jpg", "other.jpg")
    build(None, store)
    store.root.write("views.sql", stale)
    assert collect(store, keep=1).merged == 0
    with chdir(store.root.url):
        assert duckdb.connect().execute(store.root.read("views.sql").decode()).sql("FROM images").shape[0] == 20


def test_gc_removes_half_written_files_but_not_one_that_training_is_writing(store, tmp_path):
    ours = f".{'a' * 32}.partial"
    names = (f"cache/{ours}", f"runs/old/{ours}", f"runs/new/{ours}", "cache/.video.mp4.partial")
    paths = [tmp_path / "store[1]" / path for path in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    os.utime(paths[1], (0, 0))
    collect(store, keep=5)
    assert [path.exists() for path in paths] == [False, False, True, True]


def test_gc_waits_for_a_build_and_spares_its_unpublished_shards(store, source, caplog):
    source.add(50)
    caplog.set_level("INFO", "capmill")
    with ThreadPoolExecutor(1) as pool, store.build_lock():
        publish = build_up_to_publishing(make_request(None, str(store)))
        collecting = pool.submit(collect, store, 1)
        while "Waiting for another build" not in caplog.text:
            assert not collecting.done()
        publish()
    assert collecting.result().snapshots == 4
    assert None not in contents(str(store))["captions"]["tokens"] and damage(store, store.snapshot(), True) == {}


def test_gc_deletes_no_snapshot_while_a_run_is_starting(store):
    with store.place_for_run("starting").folder.lock("train"):
        assert collect(store, keep=1).snapshots == 0
    assert collect(store, keep=1).snapshots == 4


def test_a_run_trains_and_evaluates_as_before_through_builds_and_gc(tmp_path, source, build, train, settings):
    store, changes = Store.at(tmp_path / "store"), {"vocabulary.min_count": 1}
    build(source, store, MOST, settings)
    train(str(store), name="calm", changes=changes)
    before = evaluate(EvaluateRequest("calm", store))
    collect(store, keep=1, runs=["calm"])
    seeds = iter(range(50, 52))

    def disturb(*_):
        for seed in seeds:
            source.draw("0.jpg", seed)
            build(None, store, refit_concepts=True)
            collect(store, keep=1)
            with pytest.raises(DataError, match="is being trained"):
                collect(store, keep=1, runs=["busy"])

    pinned = train(str(store), name="busy", changes=changes, report=disturb).snapshot
    assert store.numbers()[0] == pinned < store.numbers()[-2]
    after = evaluate(EvaluateRequest("busy", store))
    assert (after.captions, after.scores) == (before.captions, before.scores)
    collect(store, keep=1, runs=["busy"])
    assert len(store.numbers()) == 1 and not store.root.names("runs")


def test_a_folder_of_other_shards_is_not_taken_for_a_store(tmp_path, source, build):
    (tar := tmp_path / "ds" / "shards" / "00000.tar").parent.mkdir(parents=True)
    tar.write_bytes(b"the user's")
    with pytest.raises(DataError, match="not a capmill store"):
        build(source, tmp_path / "ds", ["clean"])
    assert list(files(tmp_path / "ds")) == ["shards/00000.tar"]


def test_gc_and_builds_leave_files_that_they_did_not_write(store, source, build):
    beside = store.snapshot().tables["tokens"].shards[0].path.rpartition("/")[0]
    theirs = ["shards/00000.tar", f"shards/mine/{'a' * 32}.parquet", f"{beside}/notes.parquet"]
    for path in theirs:
        store.root.write(path, b"the user's")
    source.add(50)
    build(None, store)
    assert collect(store, keep=1).files
    assert [store.root.read(path) for path in theirs] == [b"the user's"] * 3
