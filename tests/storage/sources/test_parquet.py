"""Parquet that holds its pictures' bytes."""

import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from capmill.storage import parquet_pictures
from capmill.storage.images import UnreadableError, read_image
from capmill.storage.keys import key_of
from tests.storage.sources.datasets import captions_of, column, parquet, picture, pictures, read, reasons, write


def cell(seed, path=None):
    return {"bytes": picture(seed), "path": path}


@pytest.mark.parametrize(
    "columns",
    [
        {"image": [cell(0, "a.jpg")], "text": ["A dog"]},
        {"image": [cell(0)], "filename": ["a.jpg"], "img_id": ["7"], "caption": [["A dog"]]},
        {"jpg": [picture(0)], "hash": [b"\0"], "file": ["a.jpg"], "txt": ["A dog"]},
        {"conditioning": [cell(1)], "images": [[cell(0, "a.jpg")]], "sentences": [{"raw": "A dog", "tokens": ["a"]}]},
    ],
    ids=["datasets", "named-apart", "webdataset", "lists"],
)
def test_as_the_hub_has_them(tmp_path, columns):
    dataset = read(write(tmp_path, {"data/train-00000-of-00001.parquet": parquet(**columns)}))
    assert captions_of(dataset) == {"a.jpg": ["A dog"]}
    assert read_image(dataset.pictures, column(dataset, "path")["a.jpg"]) == picture(0)


def test_pictures_are_told_apart_by_their_bytes_and_not_their_names(tmp_path):
    cells = [
        cell(0, "1.jpg"),
        cell(1, "1.jpg"),
        cell(0, "2.jpg"),
        cell(2),
        cell(2),
        {"bytes": b"x", "path": None},
        None,
    ]
    dataset = read(write(tmp_path, {"c.parquet": parquet(image=cells, text=list("abcdefg"))}))
    keys = column(dataset, "key")
    found = {(keys[row["image_id"]], row["raw"]) for row in dataset.captions.to_pylist()}
    assert found == {(key_of(picture(seed)), text) for seed, text in zip((0, 1, 0, 2, 2), "abcde", strict=True)}
    assert len(keys) == 3 and set(reasons(dataset)) == {"c.parquet, row 6", "c.parquet, row 7"}


def test_a_row_with_no_bytes_names_a_file(tmp_path):
    cells = [cell(0), {"bytes": None, "path": "a.jpg"}]
    dataset = read(write(tmp_path, pictures(["a.jpg"]) | {"c.parquet": parquet(image=cells, text=["A", "B"])}))
    assert column(dataset, "path")["a.jpg"] == "a.jpg"


def test_a_split_column_speaks_for_files_that_are_all_named_test(tmp_path):
    content = parquet(image=[cell(0, "a.jpg"), cell(1, "b.jpg")], caption=["A", "B"], split=["train", "val"])
    dataset = read(write(tmp_path, {"TEST/test/0000.parquet": content}))
    assert column(dataset, "split") == {"a.jpg": "train", "b.jpg": "val"}


def test_each_row_group_is_read_once_in_whatever_order_pictures_are_asked_for(tmp_path, monkeypatch):
    content = io.BytesIO()
    table = pa.table({"image": [cell((tmp_path, seed)) for seed in range(30)], "text": ["A dog"] * 30})
    pq.write_table(table, content, row_group_size=10)
    keys = column(dataset := read(write(tmp_path, {"c.parquet": content.getvalue()})), "key", by="path")
    batches_of, groups = parquet_pictures.batches_of, []
    monkeypatch.setattr(parquet_pictures, "batches_of", lambda *each: groups.append(each[2]) or batches_of(*each))
    for path in random.Random(0).sample(sorted(keys), 30):
        assert key_of(read_image(dataset.pictures, path)) == keys[path]
    assert sorted(groups) == [0, 1, 2]


def test_a_picture_that_has_left_the_file_is_not_mistaken_for_its_successor(tmp_path):
    dataset = read(write(tmp_path, {"c.parquet": parquet(image=[cell(tmp_path)], text=["A"])}))
    write(tmp_path, {"c.parquet": parquet(image=[cell(1)], text=["A"])})
    with pytest.raises(UnreadableError, match="no longer holds"):
        read_image(dataset.pictures, dataset.images["path"][0].as_py())


def test_img2datasets_own_parquet(tmp_path):
    content = parquet(caption=["A dog"], url=["https://x/a.jpg"], key=["000"], status=["success"], jpg=[picture(0)])
    dataset = read(write(tmp_path, {"00000.parquet": content, "00000_stats.json": "{}"}))
    assert dataset.images["key"].to_pylist() == [key_of(picture(0))]
