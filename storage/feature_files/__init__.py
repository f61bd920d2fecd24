"""Bottom-up features in the files that the field passes around, read and written one image at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from ..errors import DataError
from .folders import array_files, read_array_file, write_npy, write_npz
from .hdf5 import read_hdf5, write_hdf5
from .karpathy import CaptionedImage, write_karpathy
from .record import WIDTH, Classes, ImageFeatures, Malformed
from .staging import staged
from .tsv import LXMERT, ORIGINAL, read_tsv, write_tsv

__all__ = [
    "WRITERS",
    "CaptionedImage",
    "Classes",
    "ImageFeatures",
    "Malformed",
    "read_features",
    "write_features",
    "write_karpathy",
]

_SUFFIXES = (".tsv", ".h5", ".hdf5")
WRITERS: dict[str, Callable[[Path, Iterable[ImageFeatures]], None]] = {
    "tsv": partial(write_tsv, layout=ORIGINAL),
    "lxmert-tsv": partial(write_tsv, layout=LXMERT),
    "npz": write_npz,
    "npy": write_npy,
    "hdf5": write_hdf5,
}


def read_features(path: Path, width: int = WIDTH, malformed: list[Malformed] | None = None) -> Iterator[ImageFeatures]:
    """From a TSV or HDF5 file, a folder of those, or a folder of npz or npy.

    It stops at a bad record, but for a few rows of a TSV if there is a list `malformed` to add them to.
    """
    try:
        records = _read_folder(path, width, malformed) if path.is_dir() else _read_file(path, width, malformed)
        yield from _at_least_one(records, f"{path} holds no features. Give a TSV, an HDF5 or a folder of npz")
    except OSError as error:
        raise DataError(f"{error.filename or path} cannot be read ({error.strerror}). Check the path") from error


def write_features(path: Path, records: Iterable[ImageFeatures], kind: str) -> None:
    """`kind` is a key of `WRITERS`. Features are widened to float32, which is what other toolkits read."""
    if kind not in WRITERS:
        raise DataError(f"There is no feature format called {kind!r}. Use one of: {', '.join(WRITERS)}")
    with staged(path) as place:
        WRITERS[kind](place, _at_least_one(records, "There are no features to export. Build the regions first"))


def _suffix(path: Path) -> str:
    """The published training set comes in parts, named `.tsv.0` and `.tsv.1`."""
    return (path.with_suffix("") if path.suffix[1:].isdecimal() else path).suffix.lower()


def _read_file(path: Path, width: int, malformed: list[Malformed] | None) -> Iterator[ImageFeatures]:
    path.stat()
    if _suffix(path) not in _SUFFIXES:
        raise DataError(f"{path} is not a feature file. Give a .tsv, a .hdf5, or a whole folder of npz or npy")
    return read_tsv(path, width, malformed) if _suffix(path) == ".tsv" else read_hdf5(path, width)


def _read_folder(folder: Path, width: int, malformed: list[Malformed] | None) -> Iterator[ImageFeatures]:
    for path in sorted(folder.glob("[!.]*")):
        if _suffix(path) in _SUFFIXES:
            yield from _read_file(path, width, malformed)
    for path in array_files(folder):
        yield read_array_file(path, folder, width)


def _at_least_one(records: Iterable[ImageFeatures], complaint: str) -> Iterator[ImageFeatures]:
    records = iter(records)
    if (first := next(records, None)) is None:
        raise DataError(complaint)
    return itertools.chain([first], records)
