import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from capmill import api
from capmill.api import DataError, collate, open_store
from capmill.models.text import TAGS
from tests.small import Source

FEATURES = ["embedding", "concepts", "grid", "regions", "boxes", "tags"]


def test_every_name_loads_and_queries_need_no_torch(built):
    assert all(getattr(api, name).__name__ == name.replace("CaptionModel", "Captioner") for name in api.__all__)
    code = f"""import sys; from capmill.api import open_store
open_store({str(built)!r}).pandas('FROM images'); sys.exit('torch' in sys.modules or 'prefect' in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_reader_stays_on_its_snapshot(store):
    reader = open_store(store)
    fewer = reader.store.write_table("images", reader.query("FROM images LIMIT 3"))
    reader.store.publish(replace(reader.snapshot, tables=reader.snapshot.tables | {"images": fewer}), reader.snapshot)
    assert [len(each.pandas("FROM images")) for each in (reader, open_store(store), open_store(store, 1))] == [
        48,
        3,
        48,
    ]


def test_items_hold_what_sql_shows(built):
    reader = open_store(built)
    dataset = reader.dataset("val", FEATURES, min_count=1)
    assert len(dataset) == len(reader.query("FROM images WHERE split = 'val'"))
    assert dataset.words == reader.dataset("train", min_count=1).words
    for item in (dataset[0], pickle.loads(pickle.dumps(dataset))[-1]):
        sql = "FROM clip JOIN regions USING (image_id) JOIN image_concepts USING (image_id) WHERE image_id = ?"
        (row,) = reader.query(sql, [item["image_id"]]).to_pylist()
        for name, column in (("embedding", "embedding"), ("concepts", "vector"), ("boxes", "boxes")):
            assert item[name].tolist() == row[column]
        for name, column, count in (("grid", "grid", "patches"), ("regions", "features", "count")):
            np.testing.assert_array_equal(item[name], np.frombuffer(row[column], "<f2").reshape(row[count], -1))
        said = reader.query("FROM captions WHERE image_id = ? ORDER BY caption_id", [item["image_id"]]).to_pydict()
        assert item["captions"] == said["raw"]
        assert [[dataset.words[n] for n in ids] for ids in item["words"]] == [[*t, "<end>"] for t in said["tokens"]]
        assert [[TAGS[n] for n in ids] for ids in item["tags"]] == [[*tags, "."] for tags in said["tags"]]


def test_a_shuffled_loader_gives_each_image_once_with_its_own_features(built):
    dataset = open_store(built).dataset("train", ["regions"])
    items = {item["image_id"]: item for item in dataset}
    assert len(items) == len(dataset)
    for batch in DataLoader(dataset, 7, shuffle=True, collate_fn=collate):
        for row, image_id in enumerate(batch["image_id"]):
            item = items.pop(image_id)
            assert torch.equal(batch["regions"][row], item["regions"])
            words = [ids[ids >= 0].tolist() for ids in batch["words"][batch["owners"] == row]]
            assert words == [ids.tolist() for ids in item["words"]]
    assert not items


def test_collate_marks_the_regions_that_are_padding():
    batch = collate([{"captions": ["a"] * count, "regions": torch.ones(count, 2)} for count in (1, 3)])
    assert batch["present"].tolist() == [[True, False, False], [True, True, True]]
    assert torch.equal(batch["regions"].any(-1), batch["present"]) and batch["owners"].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["pixels"]}, "any of: embedding, grid"),
        ({"features": "grid"}, "Give a list"),
        ({"split": "dev"}, "split called 'dev'"),
        ({"feature_set": "big"}, "no feature set big"),
    ],
)
def test_mistakes_are_named(built, options, message):
    with pytest.raises(DataError, match=message):
        open_store(built).dataset(**options)


def test_a_dataset_gives_the_pictures_themselves(tmp_path, build):
    source = Source(tmp_path / "source", 6)
    build(source, tmp_path / "store", ["clean"])
    store = api.open_store(tmp_path / "store")
    item = store.dataset("train", ["picture"], min_count=1)[0]
    assert item["picture"].tobytes() == Image.open(source.folder / item["image_id"]).tobytes()
    small = store.dataset("train", ["picture"], transform=lambda image: torch.tensor(np.array(image.resize((8, 4)))))
    assert api.collate([small[0], small[1]])["picture"].shape == (2, 4, 8, 3)
    source.draw(item["image_id"], 99)
    with pytest.raises(api.DataError, match="has changed since this snapshot"):
        small[0]


def test_a_loaders_worker_that_is_not_forked_gives_the_same_items():
    """From Python 3.14 on, a worker gets the dataset as a pickle on Linux too."""
    store = api.open_store(Path(__file__).parents[1] / "storage" / "format_1" / "store")
    dataset = store.dataset("train", ["embedding", "grid", "regions", "boxes"], min_count=1)
    here = api.collate([dataset[index] for index in range(len(dataset))])
    loader = DataLoader(dataset, len(dataset), num_workers=1, multiprocessing_context="spawn", collate_fn=api.collate)
    (there,) = loader
    for name in ("words", "embedding", "grid", "regions", "boxes"):
        assert torch.equal(there[name], here[name]), name
