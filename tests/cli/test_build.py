import shutil
from pathlib import Path

import pytest

from tests.small import Source, files

KEPT = Path(__file__).parents[1] / "storage" / "format_1"


def test_with_no_server_up_a_build_with_nothing_new_loads_no_model_and_writes_no_shard(tmp_path, capmill):
    store = Path(shutil.copytree(KEPT / "store", tmp_path / "store"))
    before = files(store / "shards")
    command = ("build", KEPT / "scenes", "--store", store, "--stages", "regions,clip,concepts")
    done = capmill(*command, env={"PYTHONPROFILEIMPORTTIME": "1", "PREFECT_API_URL": ""})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "prefect" in imported and not imported & {"torch", "bertopic", "HanTa"}
    assert "8 images (6 train, 2 val), 16 captions" in done.stdout and files(store / "shards") == before


def test_a_build_remembers_its_source_and_stages(server, tmp_path, capmill):
    source, store = Source(tmp_path / "source", 12), tmp_path / "store"
    assert "Snapshot 1 published" in capmill("build", source, "--store", store, "--stages", "clean").stdout
    source.add(50)
    (source.folder / "0.jpg").unlink()
    foreseen = capmill("build", "--store", store, "--dry-run").stdout
    assert "to compute" in foreseen and "new or changed content" in foreseen and "regions" not in foreseen
    assert "capmill query 'FROM rejects'" in capmill("build", "--store", store).stdout
    source.file.write_text("1.jpg#0\tAll that is left.")
    failed = capmill("build", "--store", store, fails=True).stderr
    assert "--allow-shrink" in failed and len(failed.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give the source"),
        ([".", "--stages", "clips"], "'clips'"),
        ([".", "--set", "clip.rezise=crop"], "The nearest is clip.resize"),
        ([".", "--set", "compute.cluster=many"], "a number of workers"),
        ([".", "--recipe", "fast"], "portable, paper"),
    ],
)
def test_mistakes_are_named_and_make_no_store(arguments, message, tmp_path, capmill):
    assert message in capmill("build", *arguments, "--store", tmp_path / "store", fails=True).stderr
    assert not (tmp_path / "store").exists()
