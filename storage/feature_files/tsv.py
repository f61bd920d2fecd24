"""The two tab-separated layouts, whose arrays are base64: Anderson's six columns and LXMERT's ten."""

import base64
import binascii
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..errors import DataError
from .record import Classes, ImageFeatures, Malformed, checked_boxes, checked_features, damaged, image_id

ORIGINAL = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
LXMERT = (
    *("image_id", "image_h", "image_w"),
    *("objects_id", "objects_conf", "attrs_id", "attrs_conf"),
    *("num_boxes", "boxes", "features"),
)
MAX_MALFORMED = 10  # rows of one file
_LAYOUTS = {len(layout): layout for layout in (ORIGINAL, LXMERT)}
# Some extractors name the columns in a first row, with LXMERT's own spellings.
_SPELLINGS = {"img_id": "image_id", "img_h": "image_h", "img_w": "image_w"}


def read_tsv(path: Path, width: int, malformed: list[Malformed] | None = None) -> Iterator[ImageFeatures]:
    """A few bad rows among good ones go into `malformed`, if it is given. Anderson's test2014 files have three."""
    layout: tuple[str, ...] | None = None
    faults: list[DataError] = []
    good = 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            cells = [cell.strip().strip('"') for cell in line.rstrip().split("\t")]
            if layout is None and (layout := _header(cells)):
                continue
            layout = layout or _LAYOUTS.get(len(cells))
            try:
                record = _record(cells, layout, width)
            except ValueError as error:
                place = f"line {number} (image {cells[0][:60]!r})"
                faults.append(damaged(f"{path}, {place}", error))
                if malformed is None or len(faults) > MAX_MALFORMED:
                    raise faults[0] from None
                is_cut_short = not line.endswith("\n")
                malformed.append(Malformed(image_id(cells[0]), f"{path.name}, {place}", str(error), is_cut_short))
            else:
                good += 1
                yield record
    if len(faults) > good:
        raise faults[0]


def _header(cells: list[str]) -> tuple[str, ...] | None:
    names = tuple(_SPELLINGS.get(cell.lower(), cell.lower()) for cell in cells)
    return names if set(ORIGINAL) <= set(names) else None


def _record(cells: list[str], layout: tuple[str, ...] | None, width: int) -> ImageFeatures:
    if layout is None or len(cells) != len(layout):
        expected = len(layout) if layout else "6 or 10"
        raise ValueError(f"it is cut off or in another layout, with {len(cells)} of {expected} tab-separated columns")
    row = dict(zip(layout, cells, strict=True))
    if not row["image_id"]:
        raise ValueError("its image id is empty")
    regions, *size = (_count(row, column) for column in ("num_boxes", "image_w", "image_h"))
    return ImageFeatures(
        image_id(row["image_id"]),
        checked_features(_array(row, "features", "<f4", (regions, width)), width),
        checked_boxes(_array(row, "boxes", "<f4", (regions, 4)), regions),
        (size[0], size[1]),
        _classes(row, "objects", regions),
        _classes(row, "attrs", regions),
    )


def _count(row: dict[str, str], column: str) -> int:
    if not row[column].isdecimal() or int(row[column]) == 0:
        raise ValueError(f"its {column} is {row[column][:20]!r}, not a positive whole number")
    return int(row[column])


def _array(row: dict[str, str], column: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    # The original script, run under Python 3, writes b'...' around each array.
    text = row[column].removeprefix("b'").removesuffix("'")
    try:
        values = np.frombuffer(binascii.a2b_base64(text, strict_mode=True), dtype)
    except ValueError:
        raise ValueError(f"its {column} column is cut off, or is not base64") from None
    if values.size != np.prod(shape):
        raise ValueError(
            f"its {column} column is cut off or has another width: {values.size / shape[0]:g} values "
            f"for each of {shape[0]} regions, not {np.prod(shape) // shape[0]}"
        )
    return values.reshape(shape)


def _classes(row: dict[str, str], kind: str, regions: int) -> Classes | None:
    """Extractors with no such head write zeros, which would otherwise read as the first class."""
    if f"{kind}_id" not in row or f"{kind}_conf" not in row:
        return None
    found = Classes(_array(row, f"{kind}_id", "<i8", (regions,)), _array(row, f"{kind}_conf", "<f4", (regions,)))
    return found if found.ids.any() or found.scores.any() else None


def write_tsv(path: Path, records: Iterable[ImageFeatures], layout: tuple[str, ...]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for record in records:
            row = _row(record)
            print(*(row[column] for column in layout), sep="\t", file=file)


def _row(record: ImageFeatures) -> dict[str, str | int]:
    if record.boxes is None or record.size is None:
        raise DataError(f"Image {record.image_id} has no boxes or no size, which a TSV needs. Use npz or hdf5")
    if any(character in record.image_id for character in '\t\r\n"'):
        raise DataError(f"The image id {record.image_id!r} cannot go in a TSV. Rename the file, or use hdf5")
    regions = len(record.features)
    row: dict[str, str | int] = {"image_id": record.image_id, "num_boxes": regions}
    row |= {"image_w": record.size[0], "image_h": record.size[1]}
    row |= {"boxes": _text(record.boxes, "<f4"), "features": _text(record.features, "<f4")}
    for kind, classes in (("objects", record.objects), ("attrs", record.attributes)):
        ids, scores = classes or np.zeros((2, regions))
        row |= {f"{kind}_id": _text(ids, "<i8"), f"{kind}_conf": _text(scores, "<f4")}
    return row


def _text(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
