import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from capmill.flows.recipes import make_request
from capmill.storage.errors import DataError
from capmill.storage.features import read_vectors
from capmill.storage.health import damage
from capmill.storage.store import Store
from tests.small import (
    MOST,
    TEXT,
    Source,
    assert_same,
    build_up_to_publishing,
    computed,
    contents,
    flip_a_byte,
    shard_of,
    tiny_clip,
)

ROOT = Path(__file__).parents[3]
TABLES = "images captions rejects vocabulary tokens tags clip caption_clip concept_model concept_members image_concepts"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return tiny_clip(tmp_path_factory.mktemp("clip")) | {"compute.shard_rows": 8}


@pytest.fixture(scope="module")
def original(tmp_path_factory, build, settings):
    folder = tmp_path_factory.mktemp("original")
    build(Source(folder / "source", 20), folder / "store", MOST, settings)
    return folder / "store"


@pytest.fixture
def store(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "store"))


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source", 20)


def test_a_killed_build_leaves_a_readable_store_and_resumes():
    command = [sys.executable, "-m", "benchmarks.faults", "--kills", "4", "--stages", "clean,tag"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| kills | 4 |" in done.stdout


def test_a_kill_between_the_manifest_and_the_views_is_mended_by_the_next_build(store, source, build):
    stale = (store / "views.sql").read_bytes()
    source.add(50)
    build(source, store, TEXT)
    current = (store / "views.sql").read_bytes()
    (store / "views.sql").write_bytes(stale)
    (leftover := store / "snapshots" / f".{'0a1b' * 8}.partial").write_text("{")
    assert not build(source, store, TEXT).published
    assert (store / "views.sql").read_bytes() == current != stale and not leftover.exists()


_FULL_DISK = """
import shutil, sys
from pathlib import Path
from capmill.flows.recipes import make_request
from capmill.storage.errors import DataError
from capmill.tasks.build.build import build_here
from tests.small import Source, assert_same, contents

def build(store):
    build_here(make_request(str(source), str(store), None, {"compute.shard_rows": 8}, ["clean"]))
    return contents(store)

disk, other = Path(sys.argv[1], "disk"), Path(sys.argv[1])
source = Source(other / "source", 10)
before = build(other / "before")
source.add(*range(10, 20))
# Splits depend on what a store held before, so the store to compare with grows in the same way.
after = build(shutil.copytree(other / "before", other / "after"))
failures = 0
for room in range(0, 2**17, 4096):
    store = Path(shutil.copytree(other / "before", disk / "store"))
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
    try:
        build(store)
        break
    except DataError as error:
        assert "No space left on device" in str(error) and not list(store.rglob("*.partial"))
        assert contents(store) in (before, after)
        failures += 1
    (disk / "filler").unlink()
    assert_same(build(store), after)
    shutil.rmtree(store)
print(failures)
"""


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path):
    """On a real file system of 1 MB, mounted where only this test sees it, with a page more room each time."""
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', tmp_path / "disk"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("a small tmpfs cannot be mounted here")
    done = subprocess.run([*mounted, sys.executable, "-c", _FULL_DISK, tmp_path], capture_output=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr.decode()
    print("builds that ran out of room:", int(done.stdout))
    assert 8 <= int(done.stdout) < 32


def empty(source):
    shutil.rmtree(source.folder)
    source.folder.mkdir()


def lose_half_the_pictures(source):
    for name in list(source.captions)[:10]:
        (source.folder / name).unlink()


def cut_half_the_pictures_short(source):
    for name in list(source.captions)[:10]:
        os.truncate(source.folder / name, 900)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (empty, "source"),
        (lambda source: shutil.rmtree(source.folder), "source"),
        (lose_half_the_pictures, "10 of 20 images were rejected"),
        (cut_half_the_pictures_short, "10 of 20 images were rejected"),
        (lambda source: os.truncate(source.file, source.file.stat().st_size // 2), "--allow-shrink"),
        (lambda source: os.truncate(source.file, 0), "captions.token"),
    ],
)
def test_a_broken_source_publishes_nothing(fault, message, store, source, build):
    before = contents(store)
    fault(source)
    with pytest.raises(DataError, match=message):
        build(source, store, MOST)
    assert Store.at(store).numbers() == [1] and contents(store) == before
    shutil.rmtree(source.folder, ignore_errors=True)
    assert computed(build(Source(source.folder, 20), store, MOST)) == {}


def test_a_picture_that_changes_during_the_build_never_gets_anothers_features(tmp_path, source, build, rows, settings):
    store = tmp_path / "store"
    request = make_request(str(source), str(store), None, settings, ["clean", "clip"])
    source.captions["3.jpg"].append("A zebra.")
    source.save()
    build_up_to_publishing(request, after_ingest=lambda: source.draw("3.jpg", 99))()
    assert rows(store, "FROM vocabulary WHERE token = 'zebra'") == []
    assert rows(store, "SELECT item, stage FROM rejects") == [("3.jpg", "clip")]
    assert rows(store, "SELECT count(*) FROM images JOIN clip USING (image_id)") == [(19,)]
    assert computed(build(source, store, ["clip"]))["clip"] == 1
    build(source, tmp_path / "fresh", ["clean", "clip"], settings)
    assert_same(contents(store), contents(tmp_path / "fresh"))


def test_two_builds_at_once_take_turns(tmp_path, source, build):
    store, together = tmp_path / "store", threading.Barrier(2)

    def run(_):
        together.wait()
        return build(source, store, TEXT, {"compute.shard_rows": 2})

    with ThreadPoolExecutor(2) as pool:
        idle, busy = sorted(pool.map(run, range(2)), key=lambda summary: summary.published)
    assert (idle.published, computed(idle), busy.published) == (False, {}, True)
    assert Store.at(store).numbers() == [1]


def test_queries_during_builds_see_whole_snapshots(tmp_path, source, build, rows):
    store, answers = tmp_path / "store", set()
    build(source, store, TEXT)

    def grow():
        for seed in range(20, 26):
            source.add(seed)
            build(source, store, TEXT, {"compute.shard_rows": 1})

    with ThreadPoolExecutor(1) as pool:
        growing = pool.submit(grow)
        while not growing.done():
            answers.update(rows(store, "SELECT (SELECT count(*) FROM images), count(*), count(tags) FROM captions"))
        growing.result()
    assert answers and answers <= {(n, 2 * n, 2 * n) for n in range(20, 27)}


@pytest.mark.parametrize("harm", [flip_a_byte, Path.unlink])
@pytest.mark.parametrize("table", TABLES.split())
def test_a_damaged_shard_is_named_and_made_again(table, harm, store, build):
    before, path, opened = contents(store), shard_of(store, table), Store.at(store)
    name = path.relative_to(store).as_posix()
    harm(path)
    assert list(damage(opened, opened.snapshot(), thorough=False)) == [name]
    assert any(name in note for note in build(None, store).notes)
    assert damage(opened, opened.snapshot(), thorough=True) == {}
    assert_same(contents(store), before)


def test_damage_in_a_stage_that_is_left_out_is_reported(store, build):
    shard_of(store, "clip").unlink()
    assert any("Build with clip among --stages" in note for note in build(None, store, TEXT).notes)


def test_an_earlier_snapshot_reads_through_a_shard_that_was_made_again(store, source, build):
    opened = Store.at(store)
    pinned = opened.snapshot().tables
    keys = opened.read(pinned["images"])["key"].to_pylist()
    before = read_vectors(opened, pinned["clip"], "embedding", keys), set(opened.read(pinned["tags"])["key"])
    lost = [shard_of(store, "clip"), shard_of(store, "tags")]
    for path in lost:
        path.unlink()
    build(source, store, MOST, {"compute.shard_rows": 3})
    assert not any(path.exists() for path in lost)
    assert read_vectors(opened, pinned["clip"], "embedding", keys) == pytest.approx(before[0], abs=0.02)
    assert set(opened.read(pinned["tags"])["key"]) >= before[1]


@pytest.mark.parametrize("cache", ["files.parquet", "shards.json"])
def test_a_damaged_cache_costs_only_time(cache, store, build):
    (store / "cache" / cache).write_bytes(b"[1]")
    assert not build(None, store).published


def test_a_shard_deleted_during_a_build_stops_it_publishing(tmp_path, source, build, settings):
    store = tmp_path / "store"
    publish = build_up_to_publishing(make_request(str(source), str(store), None, settings, TEXT))
    next(store.glob("shards/tags/*/*.parquet")).unlink()
    with pytest.raises(DataError, match="was deleted during the build"):
        publish()
    assert Store.at(store).numbers() == []
    assert set(computed(build(source, store, TEXT))) == {"tags"}
