import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from capmill.storage.snapshots import FORMAT
from tests.small import flip_a_byte, shard_of


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(Path(__file__).parents[1] / "storage" / "format_1" / "store", tmp_path / "store"))


def test_query_prints_each_format_and_imports_neither_torch_nor_prefect(store, capmill):
    command = ("query", "SELECT split, count(*) AS n FROM images GROUP BY 1 ORDER BY 1", "--store", store)
    done = capmill(*command, "--format", "json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.json() == [{"split": "train", "n": 6}, {"split": "val", "n": 2}]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "duckdb" in imported and not imported & {"torch", "prefect"}
    assert capmill(*command, "--format", "csv").stdout == "split,n\ntrain,6\nval,2\n"
    table = capmill(*command)
    assert table.stdout.split()[-4:] == ["train", "6", "val", "2"] and not table.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["FROM pictures"], "The views are: images"),
        (["SELEC 1"], "syntax error"),
        (["FROM images", "--snapshot", "9"], "capmill snapshots"),
    ],
)
def test_mistakes_in_a_query(arguments, message, store, capmill):
    assert message in capmill("query", *arguments, "--store", store, fails=True).stderr


def test_a_missing_shard_is_named_by_a_query_and_by_status(store, capmill):
    (path := shard_of(store, "clip")).unlink()
    assert path.name in capmill("query", "FROM clip", "--store", store, fails=True).stderr
    assert f"{path.name}: `capmill build` makes it again" in capmill("status", "--store", store, fails=True).stderr
    assert capmill("query", "SELECT count(*) FROM images", "--store", store).stdout.split()[-1] == "8"


def test_status_shows_the_rest_of_a_store_with_a_damaged_run(store, capmill):
    assert capmill("status", "--store", store, "--json").json()["runs"][0]["state"] == "finished"
    flip_a_byte(store / "runs" / "tiny" / "run.json")
    done = capmill("status", "--store", store, fails=True)
    assert "caption_clip" in done.stdout and "runs/tiny/run.json: it cannot be remade" in done.stderr
    assert "run.json is damaged" in capmill("gc", "--store", store, fails=True).stderr
    capmill("gc", "--store", store, "--delete-run", "tiny")
    assert capmill("status", "--store", store, "--json").json()["runs"] == []


def test_gc_deletes_once_a_run_that_is_named_twice(store, capmill):
    assert "no finished fusion" in capmill("gc", "--store", store, "--delete-run", "latest:fusion", fails=True).stderr
    done = capmill("gc", "--store", store, "--delete-run", "latest", "--delete-run", "tiny")
    assert "and the runs tiny." in done.stdout and not (store / "runs" / "tiny" / "run.json").exists()


def test_a_run_of_a_newer_format_is_not_called_damaged(store, capmill):
    record = store / "runs" / "tiny" / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": FORMAT + 1}))
    assert "Upgrade capmill" in capmill("status", "--store", store, fails=True).stderr


def test_snapshots_are_listed_and_named(store, capmill):
    (row,) = capmill("snapshots", "--store", store, "--name", "v1", "--forget", "first", "--format", "json").json()
    assert (row["snapshot"], row["names"], row["images"]) == (1, ["v1"], 8)


def test_output_is_whole_where_the_locale_is_not_utf_8(built, capmill):
    done = capmill("query", "SELECT chr(38634) AS x", "--store", built, env={"PYTHONIOENCODING": "cp1252"})
    assert done.stdout.split()[-1] == "雪"


def test_a_names_escape_codes_do_not_reach_the_terminal(tmp_path, capmill):
    error = capmill("status", "--store", tmp_path / "a\x1b[2Jb", fails=True).stderr
    assert "\x1b" not in error and r"a\x1b[2Jb" in error


def test_the_version(capmill):
    assert capmill("--version").stdout == f"capmill {version('capmill')}\n"
