"""Which column of a table holds what, and what its cells say."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from .listing import SourceSettings

Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells

# Patterns over folded names. Of two that match, the earlier wins.
_THING = "(image|img|photo|photograph|picture|pic)"
_IMAGE = (
    f"{_THING}?(file)?path",
    f"{_THING}?file(name)?",
    f"{_THING}name",
    f"{_THING}s?",
    f"{_THING}id",
    "name",
    "id",
)
_CAPTION = r"(image|photo)?caption(s|text)?\d*"
_MAY_BE_CAPTION = r"(?:image|photo)?(text|description|comment|sentence|alt(?:text)?|prompt|reference)s?\d*"
_SPLIT = ("(data)?split", "subset", "partition", "set")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING})[\s,]*)*\]")


class Sheet(NamedTuple):
    """What every kind of table file is read into."""

    header: Sequence[str]
    rows: Iterable[Row]
    unit: str  # what the rows' numbers count: line or row
    title: str = ""  # of a worksheet
    note: str = ""  # for the summary of the build


@dataclass(frozen=True)
class Columns:
    """Places in a row."""

    image: int | None
    captions: tuple[int, ...]
    split: int | None
    group: int | None

    @classmethod
    def among(cls, header: Sequence[Any], settings: SourceSettings) -> "Columns":
        return _columns(tuple(as_text(name) or "" for name in header), settings)

    @property
    def complete(self) -> bool:
        return self.image is not None and bool(self.captions)

    @staticmethod
    def cell(cells: Sequence[Any], place: int | None) -> str | None:
        return "" if place is None or place >= len(cells) else as_text(cells[place])

    def captions_in(self, cells: Sequence[Any]) -> tuple[list[str], int]:
        """A row's captions, and how many values in their place are not text."""
        texts = [as_text(value) for place in self.captions if place < len(cells) for value in _listed(cells[place])]
        return [text for text in texts if text], texts.count(None)


def fold(name: str) -> str:
    """`File Name`, `file_name` and `FileName` are one."""
    return re.sub(r"[\W_]", "", name.casefold())


def as_text(value: Any) -> str | None:
    """Empty for an empty cell, and None for a date, an error or a structure."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).removesuffix(".0") if isinstance(value, int | float) else None


@lru_cache(maxsize=256)
def _columns(header: tuple[str, ...], settings: SourceSettings) -> Columns:
    names = [fold(name) for name in header]

    def first(named: str | None, usual: Sequence[str]) -> int | None:
        patterns = [re.escape(fold(named))] if named else usual
        return next((i for pattern in patterns for i, name in enumerate(names) if re.fullmatch(pattern, name)), None)

    return Columns(
        first(settings.image_column, _IMAGE),
        _named_captions(names, settings.caption_column) if settings.caption_column else _usual_captions(names),
        first(settings.split_column, _SPLIT),
        first(settings.group_column, ()),
    )


def _named_captions(names: list[str], named: str) -> tuple[int, ...]:
    wanted = {fold(named)} if fold(named) in names else {fold(name) for name in named.split(",")}
    return tuple(place for place, name in enumerate(names) if name in wanted) if wanted <= set(names) else ()


def _usual_captions(names: list[str]) -> tuple[int, ...]:
    """Of `description` and `comment`, neither is taken: the user must choose."""
    places = [place for place, name in enumerate(names) if re.fullmatch(_CAPTION, name)]
    kinds = {place: match[1] for place, name in enumerate(names) if (match := re.fullmatch(_MAY_BE_CAPTION, name))}
    if not places and len(set(kinds.values())) == 1:
        places = list(kinds)
    return tuple(sorted(places, key=lambda place: int(re.sub(r"\D", "", names[place]) or 0)))


def _listed(value: Any) -> Sequence[Any]:
    """A list, or one that JSON, Python or NumPy wrote into a cell as text."""
    if isinstance(value, str) and "[" in value[:4] and _LIST.fullmatch(value.strip()):
        with suppress(ValueError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(string) for string in re.findall(_STRING, value)]
    return value if isinstance(value, list) else (value,)
