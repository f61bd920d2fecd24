"""The Meshed-Memory Transformer's file: the datasets `ID_features` and `ID_boxes` for each image."""

from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from .record import ImageFeatures, checked_boxes, checked_features, damaged, image_id

_FEATURES, _BOXES = "_features", "_boxes"
# HDF5 keeps several kilobytes for every dataset that it has opened, until the file is closed.
_IMAGES_AN_OPENING = 1000


def read_hdf5(path: Path, width: int) -> Iterator[ImageFeatures]:
    try:
        with _h5py().File(path, "r") as file:
            names = list(_image_names(file))
    except (OSError, RuntimeError) as error:
        raise damaged(str(path), error) from None
    for batch in batched(names, _IMAGES_AN_OPENING):
        with _h5py().File(path, "r") as file:
            for name in batch:
                yield _record(file, name, width)


def _image_names(group: Any) -> Iterator[str]:
    """Ids that are relative paths lie in groups. Datasets with a known ending are not opened."""
    for key in group:
        if key.endswith(_FEATURES):
            yield key.removesuffix(_FEATURES)
        elif not key.endswith((_BOXES, "_cls_prob")) and isinstance(group.get(key), _h5py().Group):
            yield from (f"{key}/{name}" for name in _image_names(group[key]))


def _record(file: Any, name: str, width: int) -> ImageFeatures:
    try:
        features = checked_features(np.asarray(file[name + _FEATURES]), width)
        boxes = file.get(name + _BOXES)
        boxes = None if boxes is None else checked_boxes(np.asarray(boxes), len(features))
    except (ValueError, KeyError, OSError) as error:
        raise damaged(f"{file.filename}, image {name!r}", error) from None
    return ImageFeatures(image_id(name), features, boxes)


def write_hdf5(path: Path, records: Iterable[ImageFeatures]) -> None:
    with _h5py().File(path, "w") as file:
        for record in records:
            file[record.image_id + _FEATURES] = record.features.astype(np.float32)
            if record.boxes is not None:
                file[record.image_id + _BOXES] = record.boxes


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise DataError("HDF5 files need h5py, which is not installed. Run: pip install h5py") from None
    return h5py
