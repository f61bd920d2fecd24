"""A file for each image, as ImageCaptioning.pytorch keeps them: `ID.npz` with the key `feat`, or `ID.npy`."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..errors import DataError
from .record import ImageFeatures, checked_boxes, checked_features, damaged, image_id

# Other extractors have their own names for the same arrays.
_KEYS = {"features": "feat", "x": "feat", "bbox": "boxes"} | {
    key: key for key in ("feat", "boxes", "image_w", "image_h")
}


def array_files(folder: Path) -> list[Path]:
    """Leaves out hidden files, such as the `._ID.npz` that macOS adds to archives."""
    return sorted(path for path in folder.rglob("*.np[yz]") if not path.name.startswith("."))


def read_array_file(path: Path, folder: Path, width: int) -> ImageFeatures:
    name = path.relative_to(folder).with_suffix("")
    try:
        arrays = _load(path)
        features = checked_features(_a_row_for_each_region(arrays["feat"], width), width)
        boxes = arrays["boxes"] if "boxes" in arrays else _boxes_beside(folder, name)
        boxes = None if boxes is None else checked_boxes(boxes, len(features))
        size = (int(arrays["image_w"]), int(arrays["image_h"])) if {"image_w", "image_h"} <= set(arrays) else None
    except (ValueError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise damaged(str(path), error) from None
    return ImageFeatures(image_id(name.as_posix()), features, boxes, size)


def _a_row_for_each_region(features: np.ndarray, width: int) -> np.ndarray:
    """MCAN's files have a column for each."""
    is_turned = features.ndim == 2 and features.shape[0] == width and features.shape[1] != width
    return np.ascontiguousarray(features.T) if is_turned else features


def _load(path: Path) -> dict[str, np.ndarray]:
    """Only the arrays that are wanted: others may be pickles, which are never opened."""
    with path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"feat": content}
        arrays = {_KEYS[key]: content[key] for key in content if key in _KEYS}
        if "feat" not in arrays:
            raise ValueError(f"it has no array called feat, features or x (found: {', '.join(content)})")
        return arrays


def _boxes_beside(folder: Path, name: Path) -> np.ndarray | None:
    """ImageCaptioning.pytorch keeps the boxes of `cocobu_att/ID.npz` in `cocobu_box/ID.npy`."""
    path = folder.parent / f"{folder.name.removesuffix('_att')}_box" / f"{name}.npy"
    return _load(path)["feat"] if folder.name.endswith("_att") and path.is_file() else None


def write_npz(folder: Path, records: Iterable[ImageFeatures]) -> None:
    for record in records:
        arrays: dict = {"feat": record.features.astype(np.float32)}
        if record.boxes is not None:
            arrays["boxes"] = record.boxes
        if record.size is not None:
            arrays["image_w"], arrays["image_h"] = record.size
        np.savez(_place(folder, record, ".npz"), **arrays)


def write_npy(folder: Path, records: Iterable[ImageFeatures]) -> None:
    for record in records:
        np.save(_place(folder, record, ".npy"), record.features.astype(np.float32))


def _place(folder: Path, record: ImageFeatures, suffix: str) -> Path:
    path = folder / f"{record.image_id}{suffix}"
    if not path.resolve().is_relative_to(folder.resolve()) or path.name.startswith("."):
        raise DataError(f"The image id {record.image_id!r} cannot name a file in the folder. Use tsv or hdf5")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
