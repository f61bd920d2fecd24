"""COCO, Karpathy's files, Flickr's token files, and split lists."""

import json
from collections import Counter

import pytest

from capmill.storage.errors import DataError
from tests.storage.sources.datasets import (
    CAPTIONS,
    ROWS,
    captions_of,
    coco,
    column,
    delimited,
    karpathy,
    layout,
    picture,
    pictures,
    read,
    reasons,
    tokens,
    write,
)


def old(number, split="val"):
    return f"COCO_{split}2014_{number:012}.jpg"


def new(number):
    return f"{number:012}.jpg"


def coco_part(folder, names):
    text = coco({name: [f"From {folder}"] for name in names}, {name: int(name[-16:-4]) for name in names})
    return pictures(names, f"{folder}/") | {f"annotations/captions_{folder}.json": text}


@pytest.fixture
def coco_2017(tmp_path):
    return write(tmp_path, coco_part("train2017", [new(1), new(2)]) | coco_part("val2017", [new(3), new(4)]))


def test_coco_has_its_own_splits_without_karpathys_lists(coco_2017):
    dataset = read(coco_2017)
    assert column(dataset, "split") == {"1": "train", "2": "train", "3": "val", "4": "val"}
    assert dataset.coco and "not Karpathy's" in dataset.notes[0]


@pytest.mark.parametrize(
    "lists",
    [
        {"coco_val.txt": old(1), "coco_test.txt": f"{old(3)}\n{old(99)}\n"},
        {
            "dataset_coco.json": karpathy(
                {old(1): [], old(3): []}, **{old(1): {"split": "val"}, old(3): {"split": "test"}}
            )
        },
    ],
)
def test_karpathys_2014_names_split_2017_pictures_and_the_rest_are_train(coco_2017, lists):
    assert column(read(write(coco_2017, lists)), "split") == {"1": "val", "2": "train", "3": "test", "4": "train"}


def test_a_picture_of_both_years_is_taken_once(coco_2017):
    dataset = read(write(coco_2017, coco_part("val2014", [old(1), old(5)])))
    assert column(dataset, "path")["5"] == f"val2014/{old(5)}"
    assert dataset.captions["raw"].to_pylist() == [*["From train2017"] * 2, *["From val2017"] * 2, "From val2014"]


def test_annotations_that_cannot_be_used_are_rejected(tmp_path):
    document = json.loads(coco(CAPTIONS))
    document["annotations"] += [{"id": 7, "image_id": 99, "caption": "A"}, {"id": 8, "image_id": "01"}]
    dataset = read(write(tmp_path, pictures() | {"captions.json": json.dumps(document)}))
    assert captions_of(dataset) == CAPTIONS
    assert reasons(dataset) == {
        "captions.json, annotation 7": "its image is not in the list of images: 99",
        "captions.json, annotation 8": "the caption is absent, or is not text",
    }


def test_karpathys_coco_finds_pictures_under_either_years_name(tmp_path):
    more = {old(1): {"split": "restval", "filepath": "val2014"}, old(2): {"split": "test", "filepath": "val2014"}}
    write(tmp_path, pictures([f"train2017/{new(1)}", f"val2014/{old(2)}"]))
    dataset = read(write(tmp_path, {"dataset_coco.json": karpathy({old(1): ["A"], old(2): ["B"]}, **more)}))
    assert column(dataset, "split", by="path") == {f"train2017/{new(1)}": "train", f"val2014/{old(2)}": "test"}
    assert list(column(dataset, "path")) == ["1", "2"]


@pytest.mark.parametrize(
    "text",
    [
        tokens(CAPTIONS).replace("\t", "  "),
        delimited((f"{name}#0", caption) for name, caption in ROWS),
        delimited(((f"{name}#0", caption) for name, caption in ROWS), delimiter=";", quoting=1),
        "My captions\n\nimage\tcaption\n" + tokens(CAPTIONS),
    ],
    ids=["spaces", "commas", "quoted", "title"],
)
def test_token_files_after_an_editor_or_a_spreadsheet(tmp_path, text):
    dataset = read(write(tmp_path, pictures() | {"Flickr8k.token.txt": text, "Flickr8k.lemma.token.txt": "x"}))
    assert (captions_of(dataset), reasons(dataset)) == (CAPTIONS, {})


@pytest.mark.parametrize("separator", [": ", ":", " - ", " ", " = "])
def test_lines_as_people_type_them(tmp_path, separator):
    text = "".join(f"{name}{separator}{caption}\n" for name, caption in ROWS)
    assert captions_of(read(write(tmp_path, pictures() | {"captions.txt": text}))) == CAPTIONS


def test_captions_that_vizwiz_flags_are_left_out_and_counted(tmp_path):
    document = json.loads(coco(CAPTIONS))
    flags = [{"is_precanned": True, "is_rejected": False}, {"is_precanned": False, "is_rejected": True}]
    document["annotations"] += [{"image_id": 0, "caption": "Quality issues are too severe"} | flag for flag in flags]
    withheld = json.dumps({"images": [{"id": 9, "file_name": "x.jpg"}]})
    write(tmp_path, pictures() | {"annotations/train.json": json.dumps(document), "annotations/test.json": withheld})
    dataset = read(tmp_path)
    assert (captions_of(dataset), reasons(dataset)) == (CAPTIONS, {})
    assert "Captions that the source flags as unfit were left out: 2." in dataset.notes


def test_coco_files_that_each_count_from_zero_beside_their_pictures(tmp_path):
    for split in ("train", "valid"):
        write(tmp_path / split, {"_annotations.coco.json": coco({"1.jpg": [split]}), "1.jpg": picture(split)})
    assert column(read(tmp_path), "split", by="path") == {"train/1.jpg": "train", "valid/1.jpg": "val"}


def test_bare_coco_ids_follow_karpathys_lists(tmp_path):
    records = {f"{split}.jsonl": f'{{"image_id": "{n}", "caption": "A"}}' for n, split in ((1, "train"), (2, "val"))}
    write(tmp_path, pictures([new(1), new(2)], "images/") | records | {"coco_val.txt": old(1), "coco_test.txt": old(9)})
    assert column(read(tmp_path), "split") == {"1": "val", "2": "train"}


def test_a_broken_token_line_is_rejected_by_its_number(tmp_path):
    dataset = read(write(tmp_path, pictures() | {"a.token": "a.jpg\tNo number\n" + tokens(CAPTIONS) + "a.j"}))
    assert list(reasons(dataset)) == ["a.token, line 1", "a.token, line 8"]


@pytest.mark.parametrize("listed", ["café b.jpg\n", "\ufeff\r\n CAFE\u0301 B.JPG ,\r\n", "café b", "img\\café b.jpg"])
def test_flickrs_split_lists(tmp_path, listed):
    lists = {"Flickr_8k.trainImages.txt": "a.jpg\nx.jpg\n", "Flickr_8k.devImages.txt": listed}
    dataset = read(write(tmp_path, layout("flickr") | lists))
    assert column(dataset, "split") == {"a.jpg": "train", "café b.jpg": "val", "007.jpg": "unassigned"}
    assert "Names in Flickr_8k.trainImages.txt that are not in the source: 1, as x.jpg." in dataset.notes


def test_split_lists_may_lie_elsewhere(tmp_path):
    write(tmp_path, {"lists/val.txt": "a\n", "lists/test.txt": "007\n"})
    dataset = read(write(tmp_path / "set", layout("table-csv")), splits=(str(tmp_path / "lists"),))
    assert column(dataset, "split") == {"a.jpg": "val", "007.jpg": "test", "café b.jpg": "train"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.txt": "a.jpg", "test.txt": "a.jpg"}, "a.jpg is test in test.txt and train in train.txt"),
        ({"train.txt": "a.jpg", "val.txt": ""}, r"val\.txt is empty"),
        ({"train.txt": "x.jpg"}, "name none of the pictures"),
        ({"b.token": tokens(CAPTIONS)}, "several token files"),
        ({"Flickr8k.token.txt": tokens(CAPTIONS).replace("\n", "\tchecked\n")}, "has a third column"),
        ({"Flickr8k.token.txt": "A dog\ta.jpg#0\n"}, "has no line like"),
        ({"captions.json": coco(CAPTIONS).replace('"id"', '"n"')}, "is not COCO caption JSON"),
        ({"captions.json": coco(CAPTIONS, dict.fromkeys(CAPTIONS, 1))}, "an id of its own"),
        ({"captions.json": '{"images": [],\n,}'}, r"captions\.json, line 2, is not JSON"),
        ({"captions.json": '{"a":' * 100_000}, "nested too deeply"),
    ],
)
def test_mistakes_get_a_message(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, layout("flickr") | files))


def test_the_real_coco_sample(shared_data):
    dataset = read(shared_data / "coco")
    assert Counter(column(dataset, "split").values()) == {"train": 157, "val": 25, "test": 18}
    assert (len(dataset.captions), reasons(dataset)) == (1001, {})


def test_the_real_flickr8k(shared_data):
    dataset = read(shared_data / "flickr8k")
    assert Counter(column(dataset, "split").values()) == {"train": 6000, "val": 1000, "unassigned": 91}
    assert (len(dataset.captions), reasons(dataset)) == (35455, {"2258277193_586949ec62.jpg.1": "the file is missing"})
