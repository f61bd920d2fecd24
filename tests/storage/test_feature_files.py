import base64
import json
import sys
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest

from capmill.storage.errors import DataError
from capmill.storage.feature_files import (
    WRITERS,
    CaptionedImage,
    Classes,
    ImageFeatures,
    read_features,
    write_features,
    write_karpathy,
)

NAMES = {"tsv": "out.tsv", "lxmert-tsv": "out.tsv", "hdf5": "out.hdf5", "npz": "out", "npy": "out"}
FEATURES = np.arange(2 * 2048, dtype=np.float32).reshape(2, 2048) / 4096
BOXES = np.array([[0, 1.5, 30, 40], [5, 6, 639, 479]], dtype=np.float32)


def record(image_id, regions=3):
    random = np.random.default_rng(regions)
    classes = [Classes(random.integers(1, 400, regions), random.random(regions, np.float32)) for _ in range(2)]
    features, boxes = (
        random.random((regions, 2048)).astype(np.float16),
        random.random((regions, 4), np.float32),
    )
    return ImageFeatures(image_id, features, boxes, (640, 480), *classes)


def encoded(values):
    return base64.b64encode(np.asarray(values).tobytes()).decode()


def original_row(image_id="9", features=FEATURES):
    return f"{image_id}\t640\t480\t2\t{encoded(BOXES)}\t{encoded(features)}"


def read_text(folder, text):
    (folder / "features.tsv").write_text(text, encoding="utf-8", newline="")
    return list(read_features(folder / "features.tsv"))


def assert_is_the_sample(found, image_id="9", size=(640, 480)):
    assert (found.image_id, found.size) == (image_id, size)
    np.testing.assert_array_equal(found.features, FEATURES.astype(np.float16), strict=True)
    np.testing.assert_array_equal(found.boxes, BOXES, strict=True)


@pytest.mark.parametrize("kind", WRITERS)
def test_every_finite_float16_survives_a_round_trip(tmp_path, kind):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    everything = replace(record("391895", 31), features=values[np.isfinite(values)].reshape(31, 2048))
    records = [everything, record("a trip/été 1.jpg"), record("x_features.png", 100)]
    write_features(tmp_path / NAMES[kind], iter(records), kind)
    for given, found in zip(records, read_features(tmp_path / NAMES[kind]), strict=True):
        assert (found.image_id, found.features.tobytes()) == (given.image_id, given.features.tobytes())
        np.testing.assert_equal(found.boxes, None if kind == "npy" else given.boxes)
        assert found.size == (None if kind in ("npy", "hdf5") else (640, 480))
        classes = (given.objects, given.attributes) if kind == "lxmert-tsv" else (None, None)
        np.testing.assert_equal((found.objects, found.attributes), classes)


@pytest.mark.parametrize("kind", WRITERS)
def test_memory_does_not_grow_with_the_file(tmp_path, kind):
    def peak(count):
        path = tmp_path / str(count) / NAMES[kind]
        tracemalloc.start()
        write_features(path, (record(str(n), 20) for n in range(count)), kind)
        assert sum(1 for _ in read_features(path)) == count
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    assert peak(100) < 2 * peak(5)


def test_exports_are_what_other_toolkits_read(tmp_path):
    sample = ImageFeatures("9", FEATURES.astype(np.float16), BOXES, (640, 480))
    widened = sample.features.astype(np.float32)
    for kind, name in [("tsv", "a.tsv"), ("lxmert-tsv", "b.tsv"), ("npz", "att"), ("hdf5", "c.hdf5")]:
        write_features(tmp_path / name, [sample], kind)
    assert (tmp_path / "a.tsv").read_text() == original_row(features=widened) + "\n"
    no_classes = [encoded(np.zeros(2, dtype)) for dtype in (np.int64, np.float32)] * 2
    columns = ["9", "480", "640", *no_classes, "2", encoded(BOXES), encoded(widened)]
    assert (tmp_path / "b.tsv").read_text().split() == columns
    assert next(read_features(tmp_path / "b.tsv")).objects is None
    np.testing.assert_array_equal(np.load(tmp_path / "att/9.npz")["feat"], widened, strict=True)
    with h5py.File(tmp_path / "c.hdf5") as file:
        assert list(file) == ["9_boxes", "9_features"]
        np.testing.assert_array_equal(file["9_features"][()], widened, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        original_row(),
        "\ufeff" + original_row("COCO_val2014_000000000009") + "\r\n\r\n",
        "features\tboxes\tnum_boxes\timg_h\timg_w\timg_id\n" + "\t".join(original_row().split()[::-1]),
        f"9\t640\t480\t2\tb'{encoded(BOXES)}'\tb'{encoded(FEATURES)}'\n",
    ],
    ids=["plain", "windows", "header", "python3"],
)
def test_tsv_as_extractors_write_it(tmp_path, text):
    (found,) = read_text(tmp_path, text)
    assert_is_the_sample(found)


def test_a_folder_of_tsv_parts(tmp_path):
    for number, name in enumerate(["test.tsv", "train.tsv.0", "train.tsv.1", "._test.tsv", "README.txt"]):
        (tmp_path / name).write_text(original_row(str(number)))
    assert [found.image_id for found in read_features(tmp_path)] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (original_row("77")[:-9], "features column is cut off"),
        (original_row("77", FEATURES[:1]), "1024 values for each of 2 regions, not 2048"),
        (original_row("77", FEATURES[:, :512]), "512 values for each of 2 regions, not 2048"),
        (original_row("77")[:30], "5 of 6 tab-separated columns"),
        (original_row("77").replace("\t2\t", "\t0\t"), "num_boxes is '0'"),
        (original_row("77", FEATURES * 1e6), "beyond float16"),
        (original_row("77", FEATURES * np.nan), "NaN"),
    ],
    ids=["mid-value", "whole-region", "width", "columns", "no-regions", "overflow", "nan"],
)
def test_a_bad_row_is_named(tmp_path, row, complaint):
    with pytest.raises(DataError, match=rf"features.tsv, line 2 \(image '77'\).*{complaint}"):
        read_text(tmp_path, f"{original_row()}\n{row}")


def test_only_a_few_malformed_rows_are_passed_over(tmp_path):
    path, good, bad = tmp_path / "test2014.tsv.1", original_row() + "\n", original_row("300104")[:-9] + "\n"
    path.write_text(bad + good + good)
    assert len(list(read_features(path, malformed=(malformed := [])))) == 2
    assert [row[:2] for row in malformed] == [("300104", "test2014.tsv.1, line 1 (image '300104')")]
    for text in (bad, good * 12 + bad * 11):
        path.write_text(text)
        with pytest.raises(DataError, match="features column is cut off"):
            list(read_features(path, malformed=[]))


def test_mcans_npz_has_a_column_for_each_region(tmp_path):
    arrays = {"x": FEATURES.T, "bbox": BOXES, "num_bbox": 2, "image_w": 640, "image_h": 480}
    np.savez(tmp_path / "COCO_val2014_000000000009.jpg.npz", **arrays)
    (found,) = read_features(tmp_path)
    assert_is_the_sample(found)


def test_image_captioning_pytorchs_folders(tmp_path):
    for name in ("cocobu_att", "cocobu_box"):
        (tmp_path / name).mkdir()
    np.savez_compressed(tmp_path / "cocobu_att/9.npz", feat=FEATURES)
    np.save(tmp_path / "cocobu_box/9.npy", BOXES)
    (tmp_path / "cocobu_att/._9.npz").write_bytes(b"macOS")
    (found,) = read_features(tmp_path / "cocobu_att")
    assert_is_the_sample(found, size=None)


def test_other_npz_keys_and_grids(tmp_path):
    np.savez(tmp_path / "000000000009.npz", x=FEATURES, bbox=BOXES, image_w=640, image_h=480, info={"a": 1})
    np.save(tmp_path / "grid.npy", np.ones((7, 7, 2048)))
    sample, grid = read_features(tmp_path)
    assert_is_the_sample(sample)
    assert (grid.features.shape, grid.boxes) == ((49, 2048), None)


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"feat": FEATURES[:, :768]}, "768 wide, not 2048"),
        ({"feat": FEATURES[0]}, r"\(2048,\), not floats"),
        ({"feat": FEATURES, "boxes": BOXES[:1]}, r"boxes are \(1, 4\), for 2 regions"),
        ({"arr_0": FEATURES}, "found: arr_0"),
        ({"feat": np.array([{}])}, "allow_pickle"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, arrays, complaint):
    np.savez(tmp_path / "77.npz", **arrays)
    with pytest.raises(DataError, match=f"77.npz.*{complaint}"):
        list(read_features(tmp_path))


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_cut_off_file_is_named(tmp_path, kind, share):
    write_features(tmp_path / NAMES[kind], [record("77")], kind)
    (path,) = (path for path in tmp_path.rglob("*") if path.is_file())
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(DataError, match=path.name):
        list(read_features(tmp_path / NAMES[kind]))


def test_meshed_memorys_file(tmp_path, monkeypatch):
    monkeypatch.setattr("capmill.storage.feature_files.hdf5._IMAGES_AN_OPENING", 1)
    with h5py.File(tmp_path / "coco_detections.hdf5", "w") as file:
        file.update({"9_features": FEATURES, "9_boxes": BOXES, "9_cls_prob": np.ones((2, 1601))})
        file["x_features"] = FEATURES[:, :1024]
    records = read_features(tmp_path / "coco_detections.hdf5")
    assert_is_the_sample(next(records), size=None)
    with pytest.raises(DataError, match=r"image 'x'.*1024 wide"):
        next(records)


def test_paths_that_hold_no_features(tmp_path):
    (tmp_path / "trainval.zip").touch()
    for name, complaint in [
        ("typo", "cannot be read"),
        ("", "no features"),
        ("trainval.zip", "not a feature"),
    ]:
        with pytest.raises(DataError, match=complaint):
            list(read_features(tmp_path / name))


def test_without_h5py_the_remedy_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(DataError, match="pip install h5py"):
        write_features(tmp_path / "out.hdf5", [record("1")], "hdf5")


@pytest.mark.parametrize(
    ("kind", "records", "complaint"),
    [
        ("tsv", [record("1"), replace(record("2"), boxes=None)], "Image 2 has no boxes"),
        ("tsv", [record("a\tb.jpg")], "cannot go in a TSV"),
        ("npz", [record("1"), record("../../outside")], "cannot name a file"),
        ("npy", [], "no features to export"),
        ("parquet", [record("1")], "Use one of: tsv"),
    ],
)
def test_a_failed_export_leaves_nothing(tmp_path, kind, records, complaint):
    with pytest.raises(DataError, match=complaint):
        write_features(tmp_path / "out", records, kind)
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_nothing(tmp_path):
    (tmp_path / "out.tsv").write_text("mine")
    with pytest.raises(DataError, match="exists and is not empty"):
        write_features(tmp_path / "out.tsv", [record("1")], "tsv")
    assert (tmp_path / "out.tsv").read_text() == "mine"


def test_karpathys_json(tmp_path):
    images = [
        CaptionedImage("9", "val2014/9.jpg", "test", [("A café.", ["a", "café"]), ("Tea", ["tea"])]),
        CaptionedImage("007", "b.jpg", "train", [("Hi", ["hi"])]),
    ]
    write_karpathy(tmp_path / "dataset_coco.json", iter(images), "coco")
    document = json.loads((tmp_path / "dataset_coco.json").read_text(encoding="ascii"))
    first, second = document["images"]
    assert (document["dataset"], first["cocoid"], first["filepath"]) == ("coco", 9, "val2014")
    assert first["sentences"][0] == {"tokens": ["a", "café"], "raw": "A café.", "imgid": 0, "sentid": 0}
    assert second == {
        "filepath": "",
        "filename": "b.jpg",
        "imgid": 1,
        "cocoid": "007",
        "split": "train",
        "sentids": [2],
        "sentences": [{"tokens": ["hi"], "raw": "Hi", "imgid": 1, "sentid": 2}],
    }
