import os
import shutil
from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image

from capmill.flows.recipes import make_request
from capmill.storage.errors import DataError
from capmill.storage.folder import Folder
from capmill.storage.sources import cache
from capmill.storage.sources.settings import SourceSettings
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here
from capmill.tasks.build.jobs import Workers
from capmill.tasks.stages.ingest import ingest
from tests.small import flip_a_byte
from tests.storage.sources.datasets import (
    captions_of,
    column,
    layout,
    parquet,
    picture,
    pictures,
    read,
    reasons,
    tar,
    write,
)

VIEWS = {"images": 6, "regions": 6, "clip": 6, "image_concepts": 6, "captions": 0, "rejects": 0}
TWENTY = {f"{number}.jpg": [f"Dog number {number}"] for number in range(20)}


def test_a_tenth_may_be_rejected(tmp_path, build, rows):
    source = write(tmp_path / "source", layout("table-csv", TWENTY, pictures(list(TWENTY)[1:]) | {"1.jpg": b""}))
    build(source, tmp_path / "store", ["clean"])
    assert rows(tmp_path / "store", "SELECT count(*) FROM images") == [(18,)]
    assert rows(tmp_path / "store", "FROM rejects ORDER BY item") == [
        ("0.jpg", "ingest", "the file is missing"),
        ("1.jpg", "ingest", "the file is empty"),
    ]


def progress_of_ingest(source, store):
    told = []
    request = make_request(str(source), str(store), None, None, ["clean"])
    build_here(request, Workers(report=lambda *progress: told.append(progress)))
    return [progress for progress in told if progress[0].startswith("ingest")]


def test_the_pictures_that_are_read_are_counted(tmp_path):
    source = write(tmp_path / "source", layout("table-csv", TWENTY))
    assert progress_of_ingest(source, tmp_path / "store") == [("ingest pictures", done, 20) for done in range(21)]
    assert progress_of_ingest(source, tmp_path / "store") == []
    write(source, {"0.jpg": picture(50), "1.jpg": picture(51)})
    assert progress_of_ingest(source, tmp_path / "store")[-1] == ("ingest pictures", 2, 2)


@pytest.mark.parametrize(
    ("things", "files_of"),
    [
        ("caption files", lambda n: {f"{n}.jpg": picture(n), f"{n}.txt": "A dog"}),
        ("tars", lambda n: {f"{n}.tar": tar({f"{n}.jpg": picture(n), f"{n}.txt": b"A dog"})}),
        ("tables", lambda n: {f"train-0000{n}-of-00003.parquet": parquet(image=[picture(n)], caption=["A dog"])}),
    ],
)
def test_a_source_of_many_caption_files_or_archives_counts_them(things, files_of, tmp_path):
    for number in range(3):
        write(tmp_path / "source", files_of(number))
    told = progress_of_ingest(tmp_path / "source", tmp_path / "store")
    assert told[:4] == [(f"ingest {things}", done, 3) for done in range(4)]


def test_more_than_a_tenth_names_the_cause_and_publishes_nothing(tmp_path, build):
    source = write(tmp_path / "source", layout("table-csv", TWENTY, pictures(list(TWENTY)[3:])))
    with pytest.raises(DataError, match=r"3 of 20 images were rejected.*the file is missing.*source\.images"):
        build(source, tmp_path / "store", ["clean"])
    assert Store.at(tmp_path / "store").latest() is None
    assert build(source, tmp_path / "store", ["clean"], {"source.max_rejected": 0.15}).published


def test_pictures_that_fail_in_a_later_stage_take_their_captions_with_them(tmp_path):
    dataset = read(write(tmp_path, layout("table-csv")))
    keys = column(dataset, "key")
    dataset = dataset.without({keys["a.jpg"]: "it broke"}, "clip")
    assert set(dataset.captions["image_id"].to_pylist()) == {"007.jpg", "café b.jpg"}
    assert dataset.lost_images == [("a.jpg", "clip", "it broke")]
    dataset = dataset.without(dict.fromkeys(keys.values(), "it broke"), "clip")
    with pytest.raises(DataError, match="3 of 3 images were rejected"):
        dataset.check_rejects(0.1)


def test_most_pictures_lacking_their_text_file_stops_the_build(tmp_path):
    dataset = read(write(tmp_path, pictures(TWENTY) | {"0.txt": "A dog"}))
    with pytest.raises(DataError, match=r"19 of 20 captions were rejected.*no \.txt file"):
        dataset.check_rejects(0.1)


def test_captions_that_vanish_are_not_published_as_none(tmp_path, build, rows):
    source = write(tmp_path / "source", layout("table-csv", TWENTY))
    build(source, tmp_path / "store", ["clean"])
    (source / "My photos.csv").unlink()
    with pytest.raises(DataError, match="would drop 20 of the 20 captions"):
        build(source, tmp_path / "store", ["clean"])
    assert rows(tmp_path / "store", "SELECT count(*) FROM captions") == [(20,)]


def test_unusable_captions_are_rejected_and_the_others_keep_their_ids(tmp_path):
    captions = {"a.jpg": ["...", "a" * 10_001, "half \ud83d", "a" * 10_000]}
    dataset = read(write(tmp_path, layout("table-json", captions)))
    assert dataset.captions["caption_id"].to_pylist() == ["a.jpg#3"]
    assert reasons(dataset) == {
        "a.jpg#0": "the caption has no words",
        "a.jpg#1": "the caption is longer than 10,000 characters",
        "a.jpg#2": "the caption holds half of a Unicode character",
    }


def test_a_huge_cell_costs_only_its_row(tmp_path):
    dataset = read(write(tmp_path, layout("table-csv", {"a.jpg": ["a" * 200_000, "A dog"]})))
    assert captions_of(dataset) == {"a.jpg": ["A dog"]}


def test_cleaning_keeps_accents_and_other_scripts(tmp_path, build, rows):
    build(write(tmp_path / "source", layout("table-xlsx")), tmp_path / "store", ["clean"])
    found = rows(tmp_path / "store", "SELECT tokens FROM captions WHERE image_id = 'café b.jpg' ORDER BY caption_id")
    assert found == [(["un", "café", "près", "de", "lété"],), (["雪の中の犬"],)]


def test_the_hash_split_has_the_shares_asked_for(tmp_path):
    write(tmp_path, layout("flickr", {f"{number}.jpg": ["A dog"] for number in range(4000)}, {}))
    counts = Counter(column(read(tmp_path, captions_only=True, val_share=0.2), "split").values())
    assert counts == pytest.approx({"train": 2800, "val": 800, "test": 400}, abs=80)


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened, outside any store."""
    names, open_file = [], Folder.open

    def record(folder, name):
        names.extend([] if "store" in folder.name else [name])
        return open_file(folder, name)

    monkeypatch.setattr(Folder, "open", record)
    return names


@pytest.mark.parametrize("name", ["table-csv", "webdataset"])
def test_only_touched_files_are_read_again(tmp_path, opened, name):
    other = {"00001.tar": tar({"x.jpg": picture("x"), "x.txt": "A cat"})} if name == "webdataset" else {}
    source = write(tmp_path, layout(name) | other)

    def keys():
        opened.clear()
        return column(ingest(Folder.at(source), SourceSettings(), Store.at(source / "store")), "key")

    before = keys()
    assert (keys(), opened) == (before, [])

    changed = "a.jpg" if name == "table-csv" else "00000.tar"
    stat = (source / changed).stat()
    write(source, {changed: layout(name, contents=pictures() | {"a.jpg": picture("b.jpg")})[changed]})
    os.utime(source / changed, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert [image_id[-5:] for image_id, key in keys().items() if key != before[image_id]] == ["a.jpg"]
    assert set(opened) - {"My photos.csv"} == {changed}


def test_a_build_with_nothing_new_opens_no_file_of_the_source(tmp_path, build, opened):
    source, store = write(tmp_path / "source", layout("coco", TWENTY) | {"0.jpg": b""}), tmp_path / "store"
    first = build(source, store, ["clean"])
    opened.clear()
    second = build(source, store, ["clean"])
    assert (opened, second.published, second.rejects, second.notes) == ([], False, 1, first.notes)


@pytest.mark.parametrize("change", ["setting", "list", "readers", "damage"])
def test_what_was_remembered_is_not_used_after_a_change(tmp_path, monkeypatch, opened, change):
    source = write(tmp_path / "source", layout("table-csv", TWENTY))
    store = Store.at(tmp_path / "store")
    settings = SourceSettings(splits=(str(write(tmp_path, {"val.txt": "1.jpg"}) / "val.txt"),))
    ingest(Folder.at(source), settings, store)
    opened.clear()
    match change:
        case "setting":
            settings = replace(settings, caption_column="Caption")
        case "list":
            write(tmp_path, {"val.txt": "2.jpg"})
        case "readers":
            monkeypatch.setattr(cache, "reader_version", lambda: "newer")
        case "damage":
            flip_a_byte(tmp_path / "store/cache/captions.parquet")
    assert captions_of(ingest(Folder.at(source), settings, store)) == TWENTY
    assert "My photos.csv" in opened


def test_a_store_inside_the_source_does_not_disturb_another_stores_build(tmp_path, build):
    source = write(tmp_path / "source", layout("sidecar", TWENTY))
    build(source, source / "inner", ["clean"])
    summary = build(source, tmp_path / "store", ["clean"])
    assert (summary.captions, summary.rejects) == (20, 0)


def test_pictures_with_no_captions_go_through_every_stage(tmp_path, scenes, build, rows):
    source = tmp_path / "source"
    source.mkdir()
    for path in sorted(scenes.glob("images/*"))[:4]:
        shutil.copy(path, source)
    Image.new("RGB", (9000, 2), "red").save(source / "wide.png")
    Image.new("L", (1, 1)).save(source / "tiny.png")
    build(source, tmp_path / "store")
    counts = {view: rows(tmp_path / "store", f"SELECT count(*) FROM {view}")[0][0] for view in VIEWS}
    assert counts == VIEWS
