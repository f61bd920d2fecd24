"""From `caption --json` to a paper's table, as a user types it."""

import csv
import io
import json
import shutil

import pytest


def test_a_results_file_is_scored_imported_and_tabled(trained, scenes, capmill, rows, tmp_path):
    store = shutil.copytree(trained, tmp_path / "store")
    said = rows(store, "SELECT file_name, caption FROM predictions JOIN images USING (image_id) WHERE run = 'dat'")
    ((cider,),) = rows(store, "SELECT value FROM scores WHERE run = 'dat' AND metric = 'CIDEr'")
    file = tmp_path / "said.json"
    file.write_text(json.dumps([{"image": str(scenes / "images" / name), "caption": text} for name, text in said]))
    assert capmill("score", file, scenes, "--json").json()["CIDEr"] == pytest.approx(cider)

    assert "--name" in capmill("import", file, "--store", store, fails=True).stderr
    assert f"CIDEr {cider:.3f}" in capmill("import", file, "--name", "theirs", "--store", store).stdout
    printed = capmill("compare", "theirs", "dat", file, "--store", store, "--format", "csv").stdout
    table = list(csv.DictReader(io.StringIO(printed)))
    assert [row["system"] for row in table] == ["theirs", "dat", str(file)]
    assert [float(row["CIDEr"]) for row in table] == pytest.approx([cider] * 3)
    assert ["made elsewhere" in row["notes"] for row in table] == [True, False, False]
