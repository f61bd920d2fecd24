"""Finds a spreadsheet's header, which may lie below a title or be absent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .cells import as_text
from .columns import Columns, Row
from .files import is_address, is_picture
from .settings import SourceSettings

HEADER_WITHIN = 50  # rows
_NAMES_BOTH = 3  # the rank of a header that names the picture's column and the caption's


class Header(NamedTuple):
    rank: tuple[int, int]  # to choose among separators or worksheets
    names: list[str]
    skip: int  # how many of the rows come before the data

    @property
    def names_both(self) -> bool:
        return self.rank[0] == _NAMES_BOTH


def find_header(rows: Sequence[Row], settings: SourceSettings) -> Header:
    """The first row that names both needed columns. Failing that, the likeliest, for the message to show."""
    best = Header((0, 0), [], 0)
    for place, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        names = _trimmed(cells)
        columns, filled = Columns.among(names, settings), sum(map(bool, names))
        if columns.complete:
            return Header((_NAMES_BOTH, filled), names, place + 1)
        if any(map(_names_a_picture, names)) and filled > 1:
            # Data has begun. Two columns need no header to be told apart.
            if _is_pair(names) and best.rank[1] < 2:
                pairs = sum(_is_pair(_trimmed(cells)) for _, cells in rows[:HEADER_WITHIN])
                made_up = [name and ("image" if _names_a_picture(name) else "caption") for name in names]
                return Header((2, pairs), made_up, place)
            return best if best.rank[1] > 1 else Header((0, filled), names, place + 1)
        rank = (int(filled > 1 and (columns.image is not None or bool(columns.captions))), filled)
        best = Header(rank, names, place + 1) if rank > best.rank else best
    return best


def _names_a_picture(cell: str) -> bool:
    return is_picture(cell) or is_address(cell)


def _is_pair(cells: list[str]) -> bool:
    return sorted(_names_a_picture(cell) for cell in cells if cell) == [False, True]


def _trimmed(cells: Sequence[Any]) -> list[str]:
    names = [as_text(cell) or "" for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
