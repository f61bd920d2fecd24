"""What a source marks stays so, and what was drawn stays drawn."""

import random
import shutil
from collections import Counter

import pytest

from capmill.storage.errors import DataError
from capmill.storage.folder import Folder
from capmill.storage.snapshots import Snapshot
from capmill.storage.sources.settings import SourceSettings
from capmill.storage.store import Store
from capmill.tasks.settings import to_dict
from capmill.tasks.stages.ingest import ingest
from tests.small import flip_a_byte
from tests.storage.sources.datasets import CAPTION_FILES, column, delimited, picture, pictures, read, tar, write

NAMES = [f"{number}.jpg" for number in range(100)]


def table(splits):
    return delimited([("image", "caption", "split"), *((name, "A dog", split) for name, split in splits.items())])


def plain(names):
    return delimited([("image", "caption"), *((name, "A dog") for name in names)])


def named(splits, split):
    return {name for name in splits if splits[name] == split}


@pytest.fixture
def publish(tmp_path):
    """Ingests `source` and publishes just that, or the `images` that `change` makes of it."""
    store = Store.at(tmp_path / "store")

    def publish(change=lambda images: images, **settings):
        settings = SourceSettings(**settings)
        dataset = ingest(Folder.at(tmp_path / "source"), settings, store)
        tables = {"images": store.write_table("images", change(dataset.images))}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Store, "refresh_views", lambda store: None)
            store.publish(Snapshot("", "", {"source": to_dict(settings)}, tables), store.latest())
        return column(dataset, "split")

    return publish


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("way", ["column", "folder", "bare names in a folder", "list", "table of names", "table"])
def test_a_lone_held_out_split_stays_and_the_other_is_drawn_from_the_rest(tmp_path, split, way):
    marked, rest = NAMES[:20], NAMES[20:]
    files = {
        "column": pictures(NAMES) | {"c.csv": table(dict.fromkeys(marked, split) | dict.fromkeys(rest, ""))},
        "folder": pictures(marked, f"{split}/") | pictures(rest),
        "bare names in a folder": pictures(marked, f"{split}/") | pictures(rest, "all/") | {"c.csv": plain(NAMES)},
        "list": pictures(NAMES) | {"c.csv": plain(NAMES), f"{split}.txt": "\n".join(marked)},
        "table of names": pictures(NAMES) | {"c.csv": plain(NAMES), f"{split}.csv": "\n".join(["image", *marked])},
        "table": pictures(NAMES) | {"c.csv": plain(rest), f"{split}.csv": plain(marked)},
    }[way]
    splits = {name.rpartition("/")[2]: s for name, s in column(read(write(tmp_path, files)), "split").items()}
    assert named(splits, split) == set(marked)
    assert set(splits.values()) == {"train", "val", "test"}


def test_a_source_that_is_all_test_stays_so_and_one_that_is_all_val_by_name_is_drawn(tmp_path):
    assert set(column(read(write(tmp_path / "a", pictures(NAMES, "test/"))), "split").values()) == {"test"}
    assert set(column(read(write(tmp_path / "b", pictures(NAMES, "val/"))), "split").values()) == {
        "train",
        "val",
        "test",
    }


def test_an_unmarked_copy_of_a_test_picture_is_test(tmp_path):
    write(tmp_path, pictures(NAMES) | {"test/copy.jpg": picture("3.jpg")})
    assert named(column(read(tmp_path), "split"), "test") == {"3.jpg", "test/copy.jpg"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c.csv": table({"0.jpg": "train"}), "val.txt": "0.jpg"}, "train in c.csv, line 2 and val in val.txt"),
        ({"c.csv": table({"0.jpg": "test"}), "val.txt": "0.jpg"}, "test in c.csv, line 2 and val in val.txt"),
        ({"train.csv": plain(["1.jpg"]), "test.csv": table({"0.jpg": "train"})}, "train in test.csv, line 2 and test"),
        ({"train.csv": plain(["0.jpg"]), "test.csv": plain(["0.jpg"])}, "test in test.csv and train in train.csv"),
        ({"c.csv": table({"0.jpg": "train", "x.jpg": "train"}), "test/x.jpg": picture(0)}, "test in the folder test"),
    ],
)
def test_two_declarations_that_disagree_are_an_error(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path, pictures(NAMES[:2]) | files))


def test_a_lone_list_leaves_a_split_column_as_it_is(tmp_path):
    marks = {"0.jpg": "train", "1.jpg": "test", "2.jpg": ""}
    write(tmp_path, pictures(marks) | {"c.csv": table(marks), "val.txt": "2.jpg"})
    assert column(read(tmp_path), "split") == marks | {"2.jpg": "val"}


def test_files_named_for_splits_are_joined_and_unknown_splits_are_counted(tmp_path):
    files = {
        "pets_train_2023.csv": plain(["0.jpg"]),
        "Train (more).tsv": plain(["1.jpg"]),
        "myValSet.csv": plain(["2.jpg"]),
    }
    files |= {"holdout.csv": plain(["3.jpg"]), "extra.csv": table({"4.jpg": "qual_dev"}), "test.csv": "image\n5.jpg\n"}
    dataset = read(write(tmp_path, pictures(NAMES[:6]) | files))
    assert list(column(dataset, "split").values()) == ["train", "train", "val", "unassigned", "unassigned"]
    assert dataset.notes[-1].startswith("2 rows are unassigned") and "'qual_dev' (1)" in dataset.notes[-1]
    with pytest.raises(DataError, match=r"which both have 0\.jpg"):
        read(write(tmp_path, {"train_copy.csv": plain(["0.jpg"])}))


@pytest.mark.parametrize("layout", ["coco", "karpathy", "flickr-renamed", "table-json", "table-kaggle", "table-xlsx"])
def test_files_of_any_layout_are_joined_whatever_else_is_in_their_names(tmp_path, layout):
    for name, file in (("0.jpg", "captions_train"), ("1.jpg", "My val captions (final)")):
        [(usual, content)] = CAPTION_FILES[layout]({name: ["A dog"]}).items()
        write(tmp_path, pictures([name]) | {f"{file}.{usual.rpartition('.')[2]}": content})
    assert column(read(tmp_path), "split", by="path") == {"0.jpg": "train", "1.jpg": "val"}


@pytest.mark.parametrize("seed", range(20))
def test_twenty_pictures_give_a_val_and_a_test_split(tmp_path, seed):
    write(tmp_path, {"c.csv": plain(f"{seed}-{number}.jpg" for number in range(20))})
    splits = column(read(tmp_path, captions_only=True, val_share=0.02, test_share=0.02), "split")
    assert set(splits.values()) == {"train", "val", "test"}


@pytest.mark.parametrize("seed", range(3))
def test_no_edit_of_files_moves_a_picture(tmp_path, publish, seed):
    chance, source = random.Random(seed), write(tmp_path / "source", pictures(NAMES[:40]))
    splits = publish(val_share=0.3, test_share=0.3)
    away = {}
    for turn in range(6):
        for name in list(away):
            splits[name], content = away.pop(name)
            write(source, {name: content})
        for number, name in enumerate(chance.sample(sorted(splits), 12)):
            path, new = source / name, f"{turn}-{number}.jpg"
            match chance.choice(["save again", "rename", "copy", "add", "take away for a while"]):
                case "save again":
                    path.write_bytes(path.read_bytes() + new.encode())
                case "rename":
                    splits[path.rename(source / new).name] = splits.pop(name)
                case "copy":
                    splits[shutil.copy(path, source / new).name] = splits[name]
                case "add":
                    write(source, pictures([new]))
                case _:
                    away[name] = splits.pop(name), path.read_bytes()
                    path.unlink()
        before, splits = splits, publish(val_share=0.3, test_share=0.3)
        assert before.items() <= splits.items()


def test_splits_outlive_damage_to_the_table_that_holds_them(tmp_path, publish):
    source = write(tmp_path / "source", pictures(NAMES))
    before = publish()
    write(source, {name: picture(name) + b"again" for name in NAMES})
    flip_a_byte(next(tmp_path.glob("store/shards/images/*.parquet")))
    assert publish() == before


def test_train_is_not_split_again_when_val_goes_missing(tmp_path, publish):
    source = write(tmp_path / "source", pictures(NAMES[:80], "train/") | pictures(NAMES[80:], "val/"))
    before = publish()
    shutil.rmtree(source / "val")
    assert publish() == {name: split for name, split in before.items() if split != "val"}


def test_a_store_from_before_test_was_drawn_keeps_its_train_and_its_ids(tmp_path, publish):
    def shard(names):
        return tar(pictures(names) | {name.replace("jpg", "txt"): "A dog" for name in names})

    def as_format_1(images):
        ids = [path.rpartition("@")[0] for path in images["path"].to_pylist()]
        return images.set_column(0, "image_id", [ids]).set_column(
            2, "split", [[each.partition(".")[0] for each in ids]]
        )

    write(tmp_path / "source", {"train.tar": shard(NAMES[:80]), "val.tar": shard(NAMES[80:])})
    assert "test" in publish(as_format_1).values()
    splits = publish()
    assert named(splits, "train") == {f"train.tar/{name}" for name in NAMES[:80]}


def test_a_changed_share_moves_as_few_as_it_can_and_leaves_the_other_split(tmp_path, publish):
    write(tmp_path / "source", pictures(NAMES))
    first, larger, smaller = publish(), publish(val_share=0.3), publish(val_share=0.05)
    assert named(first, "test") == named(larger, "test") == named(smaller, "test")
    assert named(first, "val") < named(larger, "val") > named(smaller, "val")
    assert [Counter(splits.values())["val"] for splits in (larger, smaller)] == [30, 5]
    assert publish(val_share=0.05) == smaller
