"""The splits that a source declares apart from its caption files: in lists, and by its pictures' folders."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import DataError
from ..folder import Folder
from .files import Files, coco_id, folder_of, last_part, normal_name, stem_of
from .listing import Item, Listing, Mark
from .settings import SourceSettings
from .split_names import KARPATHY_FILE, LIST_FILE, split_in_name, split_of_folder, stated_mark, unknown_mark
from .text import decode, numbered_lines, parse_json


class SplitList(NamedTuple):
    name: str
    where: str
    text: str


def named_lists(root: Folder, settings: SourceSettings) -> list[SplitList]:
    """Those of `source.splits`, which may lie anywhere."""
    lists = []
    for location in settings.splits:
        place = Folder.at(location)
        place = place if place.exists() else root / location
        inside = [place / name for name in place.names() if re.fullmatch(LIST_FILE, name, re.IGNORECASE)]
        if not inside and not place.is_file():
            raise DataError(f"source.splits names {location}, which is neither a split list nor a folder of them")
        for file in inside or [place]:
            try:
                lists.append(SplitList(file.name, file.url, decode(file.read(""), file.url, settings.encoding)))
            except PermissionError as error:
                raise DataError(f"{file} cannot be read: {error.strerror}") from None
    return lists


def declare_splits(listing: Listing, files: Files, named: list[SplitList]) -> None:
    """Adds what lists and folders say to what the caption files said."""
    listing.coco = listing.coco or any(map(_is_cocos, listing.items.values()))
    if lists := named or _found_lists(listing, files):
        _apply_lists(listing, lists)
        return
    _apply_folders(listing, has_lists=False)
    if listing.coco:
        listing.exact_train = True
        if "karpathy" not in "".join(listing.caption_files).lower() and not _reads_karpathy(listing):
            listing.notes.append("No Karpathy split lists were found, so the splits are not Karpathy's.")


def _is_cocos(item: Item) -> bool:
    """Datasets made from COCO may name a picture by its bare id, or in a folder of their own."""
    file = last_part(item.path or item.file_name).lower()
    return bool(coco_id(file)) and (
        file.startswith("coco_") or (item.file_name.isdecimal() and file.startswith("0" * 6))
    )


def _apply_lists(listing: Listing, lists: list[SplitList]) -> None:
    listed = _listed(listing, lists)
    names = ", ".join(each.name for each in lists)
    if not listed and not listing.coco:
        raise DataError(f"The split lists ({names}) name none of the pictures. Mend them, or set source.splits")
    kinds = {mark.split for mark in listed.values()} | {split_in_name(each.name) for each in lists}
    for image_id, item in listing.items.items():
        # Karpathy's splits are cut from COCO's own train and val.
        if listing.coco and item.mark and not item.mark.stated and item.split != "test":
            item.mark = None
        item.declare(listed.get(image_id))
    if not listing.coco:
        _apply_folders(listing, has_lists=True)
    listing.exact_train = listing.coco or "train" in kinds
    if listing.coco or ({"val", "test"} <= kinds and "train" not in kinds):
        rest = Mark("train", names)
    else:
        rest = Mark("unassigned", names) if "train" in kinds else None
    for item in listing.items.values():
        if item.mark is None or (rest and item.split == "train" and not item.mark.stated):
            item.mark = rest
    listing.notes.append(f"Splits are from {names}{f'; pictures not listed there are {rest.split}' if rest else ''}.")


def _apply_folders(listing: Listing, has_lists: bool) -> None:
    items = list(listing.items.values())
    places = [_place(item) for item in items]
    splits = [split_of_folder(place) for place in places]
    # One folder for everything says nothing of pictures that are divided in another way.
    if len(set(splits)) == 1 and any(item.mark for item in items):
        return
    # Beside `train/` and `test/`, another folder is a split that we do not know. A lone `train/` may hold trains.
    is_divided = "train" in splits and len(set(splits) - {None}) > 1 and not has_lists
    for item, place, split in zip(items, places, splits, strict=True):
        # COCO's folders are where a picture was published, and datasets made from it divide them anew.
        if split and not (item.mark and (listing.coco or re.search(r"[a-z]201[47]/", place))):
            item.declare(Mark(split, f"the folder {folder_of(place)}"))
        elif not item.mark and is_divided and "/" in place:
            item.mark = unknown_mark(f"{folder_of(place)}/", listing)


def _place(item: Item) -> str:
    """The tar or Parquet file that holds a sample has spoken already."""
    return item.path if item.path and not (item.sample and item.examined) else normal_name(item.file_name)


def _listed(listing: Listing, lists: list[SplitList]) -> dict[str, Mark]:
    known = _by_alias(listing)
    listed: dict[str, Mark] = {}
    for each in lists:
        strangers = []
        for name, mark in _entries(each, listing):
            name = normal_name(name).lower()
            aliases = (listing.coco and coco_id(name), name, stem_of(name))
            image_ids = next((known[alias] for alias in aliases if alias in known), [])
            strangers += [] if image_ids else [name]
            for image_id in image_ids:
                other = listed.setdefault(image_id, mark)
                if other.split != mark.split:
                    raise DataError(
                        f"{name} is {other.split} in {other.where} and {mark.split} in {mark.where}. "
                        "Keep it in one split"
                    )
        # Karpathy's lists are often used with a part of COCO.
        if strangers and not listing.coco:
            listing.notes.append(
                f"Names in {each.name} that are not in the source: {len(strangers):,}, as {strangers[0]}."
            )
    return listed


def _by_alias(listing: Listing) -> dict[str, list[str]]:
    known: dict[str, list[str]] = {}
    for image_id, item in listing.items.items():
        name = normal_name(item.file_name).lower()
        for alias in {image_id.lower(), name, stem_of(name), (listing.coco and coco_id(name)) or name}:
            known.setdefault(alias, []).append(image_id)
    return known


def _reads_karpathy(listing: Listing) -> bool:
    return any(re.fullmatch(KARPATHY_FILE, last_part(path), re.IGNORECASE) for path in listing.caption_files)


def _found_lists(listing: Listing, files: Files) -> list[SplitList]:
    if _reads_karpathy(listing):
        return []
    dataset = "coco" if listing.coco else "flickr8k" if "8k" in "".join(listing.caption_files).lower() else "flickr30k"
    found = files.matching(LIST_FILE) or files.matching(rf"dataset_{dataset}\.json")
    found = [path for path in found if path not in listing.caption_files]
    return [SplitList(path, files.root.path(path), files.text(path)) for path in found]


def _entries(each: SplitList, listing: Listing) -> Iterator[tuple[str, Mark]]:
    if not each.text.strip():
        raise DataError(f"The split list {each.where} is empty. Was it cut short? If not, delete it")
    if each.name.lower().endswith(".json"):
        try:
            for image in parse_json(each.text, each.where)["images"]:
                if mark := stated_mark(image["split"], each.name, listing):
                    yield image["filename"], mark
        except (KeyError, TypeError):
            raise DataError(f"{each.where} needs `images`, each with a filename and a split") from None
    elif split := split_in_name(last_part(each.name)):
        mark = Mark(split, each.name, stated=True)
        yield from ((line.strip(' \t,;"\xa0'), mark) for _, line in numbered_lines(each.text))
    else:
        raise DataError(f"The name of {each.where} does not say which split it lists: train, val or test")
