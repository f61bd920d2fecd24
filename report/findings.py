"""What an audit found, with the pictures that let a reader judge it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .pictures import MEDIUM, Gallery, Picture

SHOWN = 6


class Duplicate(NamedTuple):
    kind: str
    sides: list[tuple[Picture, str]]  # each picture with its split


class Misfit(NamedTuple):
    picture: Picture
    split: str
    caption: str
    fit: float


@dataclass(frozen=True)
class Findings:
    """The surest few of each kind, and how many were found."""

    duplicates: list[Duplicate]
    duplicate_count: int
    misfits: list[Misfit]
    misfit_count: int
    notes: list[str]  # what was not checked


class Audited(NamedTuple):
    """The rows that `capmill audit` lists, surest first."""

    duplicates: Sequence[Any]
    misfits: Sequence[Any]
    notes: Sequence[str]


def describe_findings(found: Audited, gallery: Gallery) -> Findings:
    def picture(image_id: str) -> Picture:
        return gallery.add(gallery.row(image_id), MEDIUM)

    duplicates = [
        Duplicate(each.kind, [(picture(each.image_id), each.split), (picture(each.other_id), each.other_split)])
        for each in found.duplicates[:SHOWN]
    ]
    misfits = [Misfit(picture(each.image_id), each.split, each.caption, each.fit) for each in found.misfits[:SHOWN]]
    return Findings(duplicates, len(found.duplicates), misfits, len(found.misfits), list(found.notes))
