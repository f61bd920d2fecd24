"""Lining systems up, their paper's table, and another system's results in a store."""

import json
import shutil
from dataclasses import replace

import pyarrow as pa
import pytest

from capmill import metrics
from capmill.api import Captioner, DataError, open_store
from capmill.storage.cleanup import collect
from capmill.storage.health import damage
from capmill.storage.store import Store
from capmill.tasks.runs.compare import gather
from capmill.tasks.runs.evaluations import stored_evaluation
from capmill.tasks.runs.references import read_any_references
from capmill.tasks.runs.results import add_results
from capmill.tasks.runs.stored import find_run
from capmill.tasks.runs.sweep import sweep_table


@pytest.fixture
def home(trained, tmp_path):
    return Store.at(shutil.copytree(trained, tmp_path / "store"))


def publish_changed(store, name, column, change):
    snapshot = store.snapshot()
    table = store.read(snapshot.tables[name])
    values = pa.array([change(row) for row in table.to_pylist()])
    changed = store.write_table(name, table.set_column(table.column_names.index(column), column, values))
    return store.publish(replace(snapshot, tables=snapshot.tables | {name: changed}), snapshot)


def test_the_order_of_runs_of_two_snapshots_does_not_matter(home):
    replaced, *others = stored_evaluation(home.run("meta"), "val").image_ids
    publish_changed(home, "captions", "raw", lambda row: f"{row['raw']} indeed")
    newer = publish_changed(home, "images", "key", lambda row: "new" if row["image_id"] == replaced else row["key"])
    home.run("dat").save_record(replace(home.run("dat").record(), snapshot=newer.number))
    forward, backward = (gather(order, str(home), None, "val") for order in (["meta", "dat"], ["dat", "meta"]))
    assert forward.aligned.references == backward.aligned.references
    assert forward.aligned.systems == backward.aligned.systems and forward.aligned.image_ids == others
    assert forward.aligned.references[0][0].endswith("indeed") and f"snapshot {newer.number}" in forward.notes[0]


def test_seeds_of_one_setting_are_one_row(home):
    record = home.run("meta").record()
    for name, changes in {
        "other-seed": {"seed": 1},
        "same-seed": {},
        "decayed": {"seed": 2, "weight_decay": 9},
    }.items():
        shutil.copytree(home.run("meta").folder.url, home.place_for_run(name).folder.url)
        home.run(name).save_record(replace(record, run=name, settings=record.settings | changes))
    lineup = gather(["meta", "dat", "decayed", "other-seed", "same-seed"], str(home), None, "val")
    assert lineup.seed_groups() == [["meta", "other-seed"], ["dat"], ["decayed"], ["same-seed"]]

    tried = [{"model": "a", "seed": 0}, {"model": "a", "seed": 1}, {"model": "b", "seed": 0}]
    table = sweep_table(str(home), "val", tried, ["meta", "dat", "other-seed"])
    ciders = [stored_evaluation(home.run(name), "val").scores["CIDEr"] for name in ("meta", "dat")]
    assert table.labels == ["model"] and [row.labels for row in table.rows] == [["a"], ["b"]]
    cell = table.rows[0].cells[table.metrics.index("CIDEr")]
    assert (cell.mean, cell.deviation) == pytest.approx((sum(ciders) / 2, abs(ciders[0] - ciders[1]) / 2**0.5))
    assert "The val split also chose this checkpoint." in table.notes


def test_a_run_named_twice_is_refused(trained):
    with pytest.raises(DataError, match="dat is named twice"):
        gather(["dat", "latest:pos-dat"], str(trained), None, "val")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("captions.csv", "image,caption\na.jpg,A dog.\na.jpg,A pup.\nb.jpg,A cat.\n"),
        ("Flickr8k.token.txt", "a.jpg#0\tA dog.\na.jpg#1\tA pup.\nb.jpg#0\tA cat.\n"),
        (
            "captions.json",
            '[{"image": "a.jpg", "caption": ["A dog.", "A pup."]}, {"image": "b.jpg", "caption": ["A cat."]}]',
        ),
    ],
)
def test_references_come_in_any_form_that_a_build_reads(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    for path in (tmp_path / name, tmp_path):
        given = read_any_references(path)
        aligned = metrics.align({"r": [("new/b.jpg", "b"), ("new/a.jpg", "a")]}, given.captions, given.file_names)
        assert (aligned.systems["r"], aligned.references) == (["a", "b"], [["A dog.", "A pup."], ["A cat."]])


def test_another_systems_results_live_like_a_run(home, rows, tmp_path):
    sql = "SELECT file_name, split, min(raw) FROM images JOIN captions USING (image_id) GROUP BY ALL ORDER BY 2 DESC, 1"
    pictures = rows(str(home), sql)
    file = tmp_path / "theirs.json"
    file.write_text(json.dumps([{"image": f"/theirs/{name}", "caption": text} for name, _, text in pictures[1:]]))
    added = add_results([file], home, "theirs")
    val, test = added.evaluations
    assert "train images, which are left out" in added.notes[0]
    assert any("cover only" in text for text in val.caveats) and not any("cover only" in text for text in test.caveats)
    stored = rows(str(home), "SELECT split, value FROM scores WHERE run = 'theirs' AND metric = 'ROUGE-L' ORDER BY 1")
    assert stored == [("test", 1), ("val", 1)] and not damage(home, home.snapshot(), True)
    lineup = gather(["theirs", "meta"], str(home), None, "val")
    assert lineup.aligned.systems["theirs"] == val.captions and lineup.seed_groups() == [["theirs"], ["meta"]]
    open_store(str(home)).report(tmp_path / "report.html", ["theirs"])
    assert "captions made elsewhere" in (tmp_path / "report.html").read_text("utf-8")

    assert find_run("latest", home).name == "dat"
    with pytest.raises(DataError, match="no model"):
        Captioner("theirs", str(home))
    for taken in ("theirs", "meta", "latest"):
        with pytest.raises(DataError, match="another --name"):
            add_results([file], home, taken)
    collect(home, 1)
    assert home.run("theirs").evaluations()
    collect(home, 1, ["theirs"])
    assert "theirs" not in home.root.names("runs")


def test_results_of_train_images_alone_are_refused(home, rows, tmp_path):
    ((image_id,),) = rows(str(home), "SELECT min(image_id) FROM images WHERE split = 'train'")
    (tmp_path / "theirs.json").write_text(json.dumps([{"image_id": image_id, "caption": "a star"}]))
    with pytest.raises(DataError, match="val or test"):
        add_results([tmp_path / "theirs.json"], home, "theirs")
    assert "theirs" not in home.root.names("runs")
