"""Draws the val and test splits that a source lacks, and leaves in place the pictures that a store knows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..keys import fraction, key_of
from .listing import Listing, Split
from .settings import SourceSettings

ENOUGH_TO_DRAW = 20  # pictures
_FEWEST = 2  # put into a split that the hash left empty: CIDEr is 0 on one picture


@dataclass(frozen=True)
class History:
    splits: Mapping[str, Split] = field(default_factory=dict)  # by the image_id that each known picture has now
    shares: Mapping[Split, float] = field(default_factory=dict)  # as they were set when those were drawn


@dataclass
class _Unit:
    """Pictures that stay together: copies of one, or a group."""

    name: str
    image_ids: list[str] = field(default_factory=list)
    split: Split = "train"
    known: bool = False
    marked_train: bool = False
    captioned: bool = False

    @cached_property
    def place(self) -> float:
        # Salted, because shards are ordered by the key itself.
        return fraction(key_of(f"split {self.name}"))


def draw_splits(
    listing: Listing, keys: Mapping[str, str], history: History, settings: SourceSettings
) -> dict[str, Split]:
    """The split of each usable picture. `keys` holds their content keys."""
    _forget_a_lone_val(listing)
    marked = {item.split for item in listing.items.values()} & {"train", "val", "test"}
    shares = {"val": settings.val_share, "test": settings.test_share}
    shares = {split: share for split, share in shares.items() if split not in marked}
    if listing.exact_train and {"train", "val"} <= marked:
        shares = {}
    splits, units = _settled_and_open(listing, keys, history, marked)
    count = sum(len(unit.image_ids) for unit in units)
    # A few pictures that a source marks train, beside its own val or test, are left as it marks them.
    too_few = count < ENOUGH_TO_DRAW and len(marked) > 1
    for unit in units:
        before = {history.splits.get(image_id) for image_id in unit.image_ids} & {"train", "val", "test"}
        unit.known = bool(before)
        if unit.known:
            split = "train" if "train" in before else min(map(str, before))
        else:
            split = "train" if too_few and unit.marked_train else _by_hash(unit, settings)
        unit.split = split if split in shares or (unit.known and not unit.marked_train) else "train"
    for split, share in shares.items():
        if history.splits and history.shares.get(split, share) != share:
            _resize(units, split, round(share * count))
        if share and count >= ENOUGH_TO_DRAW:
            _fill_if_empty(units, split)
    _explain(listing, marked, shares, units, settings)
    return splits | {image_id: unit.split for unit in units for image_id in unit.image_ids}


def _forget_a_lone_val(listing: Listing) -> None:
    """People try a dataset by its small val part alone, and mean to train on it."""
    if all(item.mark and item.split == "val" and not item.mark.stated for item in listing.items.values()):
        for item in listing.items.values():
            item.mark = None


def _settled_and_open(
    listing: Listing, keys: Mapping[str, str], history: History, marked: set[Split | None]
) -> tuple[dict[str, Split], list[_Unit]]:
    """The splits that the source's marks settle, and the units into which the other pictures fall."""
    items = {image_id: listing.items[image_id] for image_id in keys}
    # An unmarked copy of a held-out picture, or a member of its group, is held out with it.
    held_out = {
        name: item.split
        for image_id, item in items.items()
        if item.split in ("val", "test")
        for name in (item.group, keys[image_id])
        if name
    }
    splits: dict[str, Split] = {}
    units: dict[str, _Unit] = {}
    for image_id, item in items.items():
        name = item.group or keys[image_id]
        split = item.split
        if split is None:
            stays_out = len(marked) == 3 or ("train" in marked and history.splits.get(image_id) == "unassigned")
            split = "unassigned" if stays_out else held_out.get(keys[image_id]) or held_out.get(name)
        if split and (split != "train" or name in held_out):
            splits[image_id] = split
            continue
        unit = units.get(name) or units.setdefault(name, _Unit(name))
        unit.image_ids.append(image_id)
        unit.marked_train |= split == "train"
        unit.captioned |= bool(item.captions)
    return splits, list(units.values())


def _by_hash(unit: _Unit, settings: SourceSettings) -> Split:
    if unit.place < settings.val_share:
        return "val"
    return "test" if unit.place < settings.val_share + settings.test_share else "train"


def _resize(units: list[_Unit], split: Split, wanted: int) -> None:
    """For a share that was changed. As few pictures move as can, and only between this split and train."""
    inside = sorted((unit for unit in units if unit.split == split), key=lambda unit: unit.place)
    size = sum(len(unit.image_ids) for unit in inside)
    while inside and size - len(inside[-1].image_ids) >= wanted:
        size -= len(inside[-1].image_ids)
        inside.pop().split = "train"
    _move(_spare(units), split, wanted - size)


def _fill_if_empty(units: list[_Unit], split: Split) -> None:
    """New pictures are taken first. One that may have been trained on moves only to val, which training needs."""
    has_captions = any(unit.captioned for unit in units)
    useful = [unit for unit in units if unit.captioned or not has_captions]
    if not any(unit.split == split for unit in useful):
        spare = _spare(useful)
        new = [unit for unit in spare if not unit.known]
        _move(new or [unit for unit in spare if split == "val" and not unit.marked_train], split, _FEWEST)


def _spare(units: list[_Unit]) -> list[_Unit]:
    """What train can give, in order. It keeps one unit."""
    train = [unit for unit in units if unit.split == "train"]
    return sorted(train, key=lambda unit: (unit.known, unit.place))[:-1]


def _move(units: list[_Unit], split: Split, count: int) -> None:
    for unit in units:
        if count <= 0:
            return
        unit.split = split
        count -= len(unit.image_ids)


def _explain(
    listing: Listing,
    marked: set[Split | None],
    shares: dict[Split, float],
    units: list[_Unit],
    settings: SourceSettings,
) -> None:
    drawn = {split: share for split, share in shares.items() if any(unit.split == split for unit in units)}
    if drawn:
        lack = f"no {' or '.join(drawn)} split" if marked else "no splits"
        chosen = " and ".join(f"{share:.0%} for {split}" for split, share in drawn.items())
        unit = "group" if settings.group_column else "picture"
        listing.notes.append(f"The source has {lack}, so a hash of each {unit} chose {chosen}.")
    for split in (split for split, share in shares.items() if share and split not in drawn):
        few = sum(len(unit.image_ids) for unit in units) < ENOUGH_TO_DRAW or len(units) < ENOUGH_TO_DRAW
        why = "there are too few pictures to draw from" if few else "pictures in train stay there"
        listing.notes.append(f"There is no {split} split: the source marks none, and {why}.")
    if settings.group_column and not shares:
        listing.notes.append("The source has splits of its own, so source.group_column had no effect.")
