import json
import shutil

import numpy as np
import pytest

from capmill.api import Captioner, DataError
from capmill.storage.cleanup import collect
from capmill.storage.feature_files import WRITERS, Classes, ImageFeatures, read_features, write_features
from capmill.storage.keys import key_of
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.transfer.exports import export_captions, export_features
from capmill.tasks.transfer.imports import import_features

FEATURES = "SELECT image_id, features FROM {} ORDER BY 1"


def records(ids):
    random = np.random.default_rng(0)
    for image_id in ids:
        count = int(random.integers(2, 6))
        classes = [Classes(random.integers(400, size=count), random.random(count, np.float32)) for _ in range(2)]
        features, boxes = random.random((count, 2048)).astype(np.float16), random.random((count, 4), np.float32)
        yield ImageFeatures(str(image_id), features, boxes, (640, 480), *classes)


@pytest.fixture
def bare(scenes, build, tmp_path):
    """A store built with no picture files at all."""
    (tmp_path / "source").mkdir()
    shutil.copy(scenes / "captions.json", tmp_path / "source")
    build(tmp_path / "source", tmp_path / "bare", settings={"source.captions_only": True})
    return tmp_path / "bare"


@pytest.mark.parametrize("kind", ["tsv", "npz", "npy", "hdf5"])
def test_built_features_survive_a_round_trip(store, rows, tmp_path, kind):
    path = tmp_path / f"features.{kind}"
    export_features(Store.at(store), "regions", path, kind)
    import_features([path], Store.at(store), "back")
    assert rows(store, FEATURES.format("regions_back")) == rows(store, FEATURES.format("regions")) != []
    if kind in ("tsv", "hdf5"):
        boxes = "SELECT boxes FROM {} ORDER BY image_id"
        assert rows(store, boxes.format("regions_back")) == rows(store, boxes.format("regions"))


@pytest.mark.parametrize("kind", WRITERS)
def test_imported_files_are_written_back_the_same(bare, tmp_path, kind):
    first, second = (tmp_path / f"{name}.{kind.removeprefix('lxmert-')}" for name in ("first", "second"))
    write_features(first, records(range(48)), kind)
    import_features([first], Store.at(bare))
    export_features(Store.at(bare), "regions", second, kind)
    np.testing.assert_equal(*({r.image_id: vars(r) for r in read_features(path)} for path in (first, second)))


def test_a_run_on_imported_features_needs_no_pictures_and_refuses_new_ones(bare, scenes, build, train, rows, tmp_path):
    write_features(tmp_path / "all.tsv", records(range(50)), "tsv")
    assert import_features([tmp_path / "all.tsv"], Store.at(bare)).unknown == ["48", "49"]
    imported = rows(bare, FEATURES.format("regions"))
    train(bare, "pos-dat", "run", {"model.sees": "regions"})
    assert evaluate(EvaluateRequest("run", Store.at(bare))).captions
    with pytest.raises(DataError, match="trained on imported features"):
        Captioner("run", bare)(scenes / "images/scene_0001.jpg")
    build(scenes, bare, ["regions"], {"source.captions_only": False}, recipe="portable")
    collect(Store.at(bare), keep=1)
    assert rows(bare, FEATURES.format("regions")) == imported
    with pytest.raises(DataError, match="holds imported features already"):
        import_features([tmp_path / "all.tsv"], Store.at(bare))
    with pytest.raises(DataError, match="run run pins"):
        collect(Store.at(bare), 1, imports=["regions"])
    collect(Store.at(bare), 1, ["run"], ["regions"])
    assert rows(bare, FEATURES.format("regions")) == [] and not list(bare.glob("imports/*/*"))


@pytest.mark.parametrize(
    ("ids", "cut", "message"),
    [
        ([n for n in range(48) if n not in (7, 9)], 0, r"no features for 2 images \(7, 9\)"),
        ([*range(48), 3], 0, "features for 3 a second time"),
        (range(48), 500, "47"),
        (["a", "b"], 0, r"None of the files' ids \(a, b\)"),
    ],
)
def test_a_bad_import_is_named_and_leaves_nothing(bare, tmp_path, ids, cut, message, monkeypatch):
    monkeypatch.setattr("capmill.tasks.transfer.imports._SHARD_ROWS", 10)
    write_features(path := tmp_path / "some.tsv", records(ids), "tsv")
    path.write_bytes(path.read_bytes()[: -cut or None])
    with pytest.raises(DataError, match=message):
        import_features([path], Store.at(bare))
    assert Store.at(bare).numbers() == [1] and not list(bare.glob("imports/*/*"))


def test_what_a_killed_import_left_goes_only_by_name(bare):
    (left := bare / f"imports/regions/{key_of(b'a shard')}.parquet").parent.mkdir(parents=True)
    left.write_bytes(b"a shard")
    collect(Store.at(bare), 1)
    assert left.exists()
    assert collect(Store.at(bare), 1, imports=["regions"]).files == 1 and not left.exists()
    with pytest.raises(DataError, match="It has: none"):
        collect(Store.at(bare), 1, imports=["regions"])


def test_missing_features_are_never_filled_in(bare, train, rows, tmp_path):
    ((absent,),) = rows(bare, "SELECT min(image_id) FROM images WHERE split = 'train'")
    write_features(tmp_path / "some.tsv", records({str(n) for n in range(48)} - {absent}), "tsv")
    assert import_features([tmp_path / "some.tsv"], Store.at(bare), allow_missing=True).missing == [absent]
    with pytest.raises(DataError, match=f"imported files lack them, {absent} for one"):
        train(bare, "transformer", changes={"model.sees": "regions"})


def test_karpathy_json_builds_the_same_dataset(built, scenes, build, rows, tmp_path):
    export_captions(Store.at(built), tmp_path / "dataset_scenes.json")
    build(tmp_path / "dataset_scenes.json", tmp_path / "store", ["clean"], {"source.images": str(scenes)})
    sql = "SELECT key, split, raw, tokens FROM images JOIN captions USING (image_id) ORDER BY ALL"
    assert rows(tmp_path / "store", sql) == rows(built, sql)
    assert json.loads((tmp_path / "dataset_scenes.json").read_text())["images"][0]["sentences"][0]["tokens"]


def test_malformed_rows_are_listed_as_rejects_and_the_rest_are_imported(bare, rows, tmp_path):
    write_features(path := tmp_path / "test2014.tsv", records(range(48)), "tsv")
    lines = path.read_text().splitlines()
    path.write_text("".join(f"{line[:-9] if number == 7 else line}\n" for number, line in enumerate(lines)))
    done = import_features([path], Store.at(bare))
    assert (done.images, done.missing) == (47, ["7"])
    assert rows(bare, "SELECT item, stage FROM rejects") == [("test2014.tsv, line 8 (image '7')", "import")]
