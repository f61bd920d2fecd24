"""Which column of a table holds what, by its name and by its first values."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from .cells import FLAGS, Captions, as_name, as_text, fold, is_set
from .files import is_address, is_picture, last_part
from .settings import SourceSettings

type Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells
SAMPLE_ROWS = 100

# Patterns over folded names. Of two that match, the earlier wins.
THING = "(image|img|photo|photograph|picture|pic)"
_IMAGE = (f"{THING}?(file)?path", f"{THING}?file(name)?", f"{THING}name", f"{THING}s?", f"{THING}id", "name", "id")
_CAPTION = r"(image|photo)?caption(s|text|str)?\d*"
_MAY_BE_CAPTION = r"(?:image|photo)?(text|description|comment|sentence|alt(?:text)?|prompt|reference)s?\d*"
# These count only if their values read as sentences.
_HINTS_AT_CAPTION = r".*(caption|description|sentence|paragraph).*|txt|desc|title|annotations?|conversations?|messages"
_SPLIT = ("(data)?split", "subset", "partition", "set(name)?")


@dataclass(frozen=True)
class Columns:
    """Places in a row."""

    image: int | None
    captions: tuple[int, ...]
    split: int | None = None
    group: int | None = None
    own_id: int | None = None
    folder: int | None = None  # Karpathy's files give a picture's folder apart from its name
    flags: tuple[int, ...] = ()

    @classmethod
    def among(cls, header: Sequence[Any], settings: SourceSettings, sample: Sequence[Sequence[Any]] = ()) -> "Columns":
        names = tuple(as_text(name) or "" for name in header)
        columns = _by_name(names, settings)
        if not sample or any(map(is_picture, names)):  # a row of data is no header
            return columns
        values = [[row[place] for row in sample if place < len(row)] for place in range(len(names))]
        if not settings.image_column:
            columns = _with_real_names(columns, list(map(fold, names)), values)
        if not settings.caption_column and not columns.captions:
            columns = replace(columns, captions=_hinted_captions(list(map(fold, names)), values))
        return columns

    @property
    def complete(self) -> bool:
        return self.image is not None and bool(self.captions)

    @property
    def used(self) -> set[int]:
        places = {self.image, self.split, self.group, self.own_id, self.folder, *self.captions, *self.flags}
        return {place for place in places if place is not None}

    @staticmethod
    def cell(cells: Sequence[Any], place: int | None) -> str | None:
        return "" if place is None or place >= len(cells) else as_name(cells[place])

    def captions_in(self, cells: Sequence[Any]) -> Captions:
        captions = Captions()
        for place in self.captions:
            if place < len(cells):
                captions.take(cells[place])
        if self.flags and any(is_set(self.cell(cells, place)) for place in self.flags):
            return Captions(flagged=len(captions.texts) or 1)
        return captions


class Sheet(NamedTuple):
    """What every kind of table file is read into."""

    header: Sequence[str]
    rows: Iterable[Row]
    columns: Columns
    unit: str  # what the rows' numbers count: line or row
    title: str = ""  # of a worksheet, or of one of a JSON file's lists
    note: str = ""  # for the summary of the build

    @classmethod
    def of(cls, header: Sequence[str], rows: Iterable[Row], settings: SourceSettings, unit: str) -> "Sheet":
        rows = iter(rows)
        first = list(islice(rows, SAMPLE_ROWS))
        return cls(header, chain(first, rows), Columns.among(header, settings, [cells for _, cells in first]), unit)


def is_picture_name(value: Any) -> bool:
    name = as_name(value) or ""
    return is_picture(name) and (not is_address(name) or "/local-files/" in name)


@lru_cache(maxsize=256)
def _by_name(header: tuple[str, ...], settings: SourceSettings) -> Columns:
    """A field of a nested object, such as `data.caption`, goes by its own name where no other column has that."""
    whole = [fold(name) for name in header]
    own = [fold(name.rpartition(".")[2]) for name in header]

    def first(named: str | None, usual: Sequence[str], names: list[str] = whole) -> int | None:
        patterns = [re.escape(fold(named))] if named else usual
        places = (place for pattern in patterns for place, name in enumerate(names) if re.fullmatch(pattern, name))
        return next(places, first(named, usual, own) if names is whole else None)

    if named := settings.caption_column:
        captions = _named_captions(whole, named) or _named_captions(own, named)
    else:
        captions = _usual_captions(whole) or _usual_captions(own)
    return Columns(
        image=first(settings.image_column, _IMAGE),
        captions=captions,
        split=first(settings.split_column, _SPLIT),
        group=first(settings.group_column, ()),
        own_id=first(None, ("cocoid", "imageid")),
        flags=tuple(place for place, name in enumerate(whole) if name in map(fold, FLAGS)),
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


def _with_real_names(columns: Columns, names: list[str], values: list[list[Any]]) -> Columns:
    """Row numbers, addresses and a bare `id` or `name` give way to a column that holds the names of pictures."""
    real = [place for place, column in enumerate(values) if _mostly(is_picture_name, column)]
    real = [place for place in real if place not in columns.captions]
    chosen = columns.image
    if chosen in real or not real:
        return columns
    if chosen is not None and names[chosen] == "filepath" and "filename" in names:
        return replace(columns, image=names.index("filename"), folder=chosen)
    if chosen is not None and names[chosen] not in ("id", "name") and not _mostly(_is_no_name, values[chosen]):
        return columns
    usual = [place for pattern in _IMAGE for place in real if re.fullmatch(pattern, names[place])]
    files = {tuple(last_part(as_name(value) or "") for value in values[place]) for place in real}
    return replace(columns, image=(usual or real)[0] if usual or len(files) == 1 else None)


def _is_no_name(value: Any) -> bool:
    name = as_name(value)
    return name is None or name.isdecimal() or is_address(name)


def _hinted_captions(names: list[str], values: list[list[Any]]) -> tuple[int, ...]:
    """The one column, such as `blip_caption` or `conversations`, that could hold them."""
    hinted = [
        place
        for place, name in enumerate(names)
        if re.fullmatch(f"{_HINTS_AT_CAPTION}|{_MAY_BE_CAPTION}", name) and _mostly(_holds_sentences, values[place])
    ]
    is_ambiguous = len(hinted) > 1 or any(re.fullmatch(_MAY_BE_CAPTION, name) for name in names)
    return () if is_ambiguous else tuple(hinted)


def _holds_sentences(value: Any) -> bool:
    captions = Captions()
    captions.take(value)
    return "conversation" in captions.fault or any(" " in text and not is_picture(text) for text in captions.texts)


def _mostly(test: Callable[[Any], bool], values: list[Any]) -> bool:
    filled = [value for value in values if as_text(value) != ""]
    return 2 * sum(map(test, filled)) > len(filled)
