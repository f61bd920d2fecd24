"""Pictures with text files beside them, and pictures alone."""

import os

import pytest

from capmill.storage.errors import DataError
from tests.storage.sources.datasets import captions_of, column, parquet, picture, pictures, read, reasons, write


def test_text_files_pair_with_pictures_however_they_are_named(tmp_path):
    texts = {"a.TXT": "One\nTwo\n\n", "b.png.txt": "Three", "c.caption": "Four", "d.txt": " \n", "f.txt": "Five"}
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


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("A dog runs.\nA dog is running.", 2),
        ("a dog runs\na dog is running\n", 2),
        ("A dog runs.\n\nIt is late in the day.", 1),
        ("A dog runs along\nthe beach.", 1),
        ("A dog runs.\n- brown\n- wet", 1),
    ],
)
def test_a_line_break_inside_a_caption_is_not_a_second_caption(tmp_path, text, count):
    write(tmp_path, pictures(["a.jpg"]) | {"a.txt": text})
    assert len(read(tmp_path).captions) == count
    assert captions_of(read(tmp_path, caption_per="file")) == {"a.jpg": [text.strip()]}
    assert len(read(tmp_path, caption_per="line").captions) == len([line for line in text.split("\n") if line])


def test_a_linked_folder_of_pictures_brings_its_captions_but_no_other_folder_does(tmp_path):
    write(
        tmp_path, {"shots/a.jpg": picture(0), "shots/a.txt": "A dog", "private/test.txt": "A secret", "set/README": ""}
    )
    (tmp_path / "set/shots").symlink_to(tmp_path / "shots")
    assert captions_of(read(tmp_path / "set")) == {"a.jpg": ["A dog"]}
    (tmp_path / "set/lists").symlink_to(tmp_path / "private")
    with pytest.raises(DataError, match=r"test\.txt is reached by a link"):
        read(tmp_path / "set")


def test_a_dataset_in_the_hugging_face_cache_is_all_links(tmp_path):
    write(tmp_path, {"blobs/1": "file_name,text\na.jpg,A dog\n", "blobs/2": picture(0)})
    snapshot = tmp_path / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "metadata.csv").symlink_to("../../blobs/1")
    (snapshot / "a.jpg").symlink_to("../../blobs/2")
    assert captions_of(read(snapshot)) == {"a.jpg": ["A dog"]}


def test_a_folder_of_trains_does_not_make_the_others_unassigned(tmp_path):
    assert "unassigned" not in column(read(write(tmp_path, pictures(["train/a.jpg", "bus/a.jpg"]))), "split").values()


def test_text_files_in_a_folder_beside_that_of_the_pictures(tmp_path):
    files = {"Images/dogs/a.jpg": picture(0), "captions/dogs/a.txt": "A dog", "captions/cats/a.txt": "A cat"}
    assert captions_of(read(write(tmp_path, files))) == {"a.jpg": ["A dog"]}
