"""Samples as img2dataset writes them, loose or in a tar: a picture, a `.txt` and a `.json` under one key."""

from typing import Any

from .columns import Columns
from .listing import Item, Listing
from .settings import SourceSettings
from .split_names import stated_mark

_HELD_OUT_FIRST = ("test", "val", "train", "unassigned", None)


def describe(item: Item, text: str | None, record: Any, where: str, listing: Listing, settings: SourceSettings) -> None:
    """The `.txt` is one caption, however many lines it has. The `.json` has the rest, or the captions too."""
    if isinstance(record, dict):
        columns = Columns.among(list(record), settings)
        cells = list(record.values())
        item.captions = columns.captions_in(cells).texts
        item.group = columns.cell(cells, columns.group) or None
        item.mark = stated_mark(columns.cell(cells, columns.split), where, listing)
    if text and text.strip() and not (settings.caption_column and record):
        item.captions = [text.strip()]


def join_repeats(listing: Listing, keys: dict[str, str]) -> None:
    """The same bytes under several keys are one picture with several captions. `keys` loses the repeats."""
    first: dict[str, Item] = {}
    straddling = set()
    for image_id, key in list(keys.items()):
        item = listing.items[image_id]
        if item.sample and (kept := first.setdefault(key, item)) is not item:
            if kept.split != item.split:
                straddling |= {key} if kept.mark and item.mark else set()
                kept.mark = min(kept, item, key=lambda each: _HELD_OUT_FIRST.index(each.split)).mark
            kept.captions += item.captions
            del keys[image_id], listing.items[image_id]
    if straddling:
        listing.notes.append(
            f"Pictures whose samples are in two splits, and are kept out of train: {len(straddling):,}."
        )
