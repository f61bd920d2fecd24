"""Pictures with text files beside them, and pictures alone."""

import os

import pytest

from capmill.storage.errors import DataError
from tests.storage.sources.datasets import captions_of, column, parquet, picture, pictures, read, reasons, write


def test_text_files_pair_with_pictures_however_they_are_named(tmp_path):
    texts = {"a.TXT": "One\n\nTwo\n", "b.png.txt": "Three", "c.caption": "Four", "d.txt": " \n", "f.txt": "Five"}
    write(tmp_path, pictures(["A.JPG", "b.png", "c.webp", "d.jpg", "e.jpg"]) | texts | {"README.txt": "Hello"})
    dataset = read(tmp_path)
    assert captions_of(dataset) == {"A.JPG": ["One", "Two"], "b.png": ["Three"], "c.webp": ["Four"]} | {
        "d.jpg": [],
        "e.jpg": [],
    }
    assert reasons(dataset) == {
        "d.jpg": "its caption file is empty",
        "e.jpg": "there is no .txt file beside it",
        "f.txt": "there is no picture of this name beside it",
    }


def test_img2datasets_loose_files(tmp_path):
    log = {"00000.parquet": parquet(caption=["A"], url=["x"], key=["0"]), "00000_stats.json": "{}"}
    write(tmp_path, log | {"00000/0.jpg": picture(0), "00000/0.txt": "A dog", "00000/0.json": "{}"})
    assert captions_of(read(tmp_path)) == {"0.jpg": ["A dog"]}


def test_pictures_alone_among_a_cameras_clutter(tmp_path):
    clutter = dict.fromkeys(["README.md", "Thumbs.db", ".DS_Store", "a.xmp", "clip.MOV", "__MACOSX/a.jpg"], "x")
    dataset = read(write(tmp_path, pictures(["2024/May/a.jpg"]) | clutter | {"b.HEIC": "ftypheic"}))
    assert list(column(dataset, "path")) == ["2024/May/a.jpg"]
    assert list(reasons(dataset)) == ["b.HEIC"]
    assert dataset.notes[0].startswith("The source has no captions")


def test_folders_name_the_splits(tmp_path):
    splits = {"train/dog/a.jpg": "train", "Validation/a.jpg": "val", "test drive/a.jpg": "unassigned"}
    assert column(read(write(tmp_path, pictures(splits))), "split") == splits


@pytest.mark.parametrize("left", ["annotations/.keep", "Flickr_8k.trainImages.txt", "captions.xls", "labels.txt"])
def test_what_is_left_of_a_captioned_dataset_stops_the_build(tmp_path, left):
    with pytest.raises(DataError, match=f"it does hold {left.partition('/')[0]}"):
        read(write(tmp_path, pictures() | {left: "a.jpg\n"}))


def test_a_name_that_is_not_unicode_is_rejected(tmp_path):
    dataset = read(write(tmp_path, {os.fsdecode(b"caf\xe9.jpg"): picture(0), "a.jpg": picture(1)}))
    assert reasons(dataset) == {"caf\\udce9.jpg": "the name is not valid Unicode"}


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("nowhere", {}, "does not exist"),
        ("empty", {}, "is empty"),
        ("set/a.jpg", {}, "is one picture"),
        ("old.xls", {}, "save it as .xlsx or CSV"),
        ("set", {"format": "csv"}, "The formats are: coco"),
        ("set", {"format": "table"}, "holds no files of the format table"),
        ("set", {"group_column": "album"}, "no picture in .* has one"),
        ("set", {"images": "nowhere"}, "which is not a folder"),
    ],
)
def test_a_wrong_source_gets_a_message(tmp_path, source, settings, message):
    write(tmp_path, pictures(folder="set/") | {"empty/.keep": "", "old.xls": "x"})
    with pytest.raises(DataError, match=message):
        read(tmp_path / source, **settings)
