import json
import shutil

import duckdb
import pytest

from capmill.storage.errors import DataError
from capmill.storage.store import Store
from tests.small import Source


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source", 12)


@pytest.fixture
def store(tmp_path, source, build):
    build(source, tmp_path / "store", ["clean"])
    return Store.at(tmp_path / "store")


def test_a_writer_that_fell_behind_cannot_publish(store):
    first = store.snapshot()
    third = store.publish(first, store.publish(first, first))
    for _ in ("while the next manifest is there", "and after gc has removed it"):
        with pytest.raises(DataError, match="Another build published"):
            store.publish(first, first)
        store.root.remove("snapshots/000002.json")
    assert store.numbers() == [1, third.number]


def test_snapshots_are_read_by_number_or_name(store, source, build, rows):
    store.name_snapshot("paper")
    source.add(50)
    build(None, store)
    counts = [rows(str(store), "SELECT count(*) FROM images", snapshot=which) for which in ("paper", "1", 2, None)]
    assert counts == [[(12,)], [(12,)], [(13,)], [(13,)]]
    for name, message in (("paper", "Snapshot 1 is called paper"), ("7", "number"), ("../x", "cannot be a name")):
        with pytest.raises(DataError, match=message):
            store.name_snapshot(name)
    store.forget_name("paper")
    with pytest.raises(DataError, match="no snapshot paper"):
        store.snapshot("paper")


@pytest.mark.parametrize(
    ("content", "message"),
    [(json.dumps({"format": 3, "other": 1}), "has format 3, and this capmill reads up to 2")]
    + [(content, "000002.json is damaged") for content in ("", "{", "[]", '{"format": 1}', '{"format": "x"}')],
)
def test_a_manifest_that_we_cannot_read_stops_builds_and_queries(content, message, store, source, build, rows):
    store.root.write("snapshots/000002.json", content.encode())
    with pytest.raises(DataError, match=message):
        build(source, store)
    with pytest.raises(DataError, match=message):
        rows(str(store), "FROM images")
    assert store.numbers() == [1, 2]


def test_a_store_is_never_made_among_other_files(source, build):
    with pytest.raises(DataError, match="is not a capmill store"):
        build(source, source.folder, ["clean"])


@pytest.mark.parametrize("name", ["it's here", "split=test", "a[1]", "st*r?", "{images} é"])
def test_plain_duckdb_reads_a_store_after_an_edit_and_a_move(name, tmp_path, store, source, build, rows, monkeypatch):
    for decoy in ("a1", "stars"):
        shutil.copytree(store.root.url, tmp_path / decoy)
    source.captions["0.jpg"] = ["A zebra."]
    source.remove("1.jpg")
    build(None, store, allow_shrink=True)
    moved = shutil.move(store.root.url, tmp_path / name)
    sql = "SELECT image_id, split, tokens FROM images JOIN captions USING (image_id) ORDER BY ALL"
    monkeypatch.chdir(moved)
    found = duckdb.connect().execute((moved / "views.sql").read_text()).execute(sql).fetchall()
    assert len(found) == 21 and found[0][2] == ["a", "zebra"]
    assert rows(moved, sql) == found and not build(None, moved).published
