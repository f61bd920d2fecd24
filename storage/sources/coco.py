"""COCO's caption JSON, of 2014 and 2017, and other datasets saved in its format."""

import re
from typing import Any

from ..errors import DataError
from .files import Files, coco_id, folder_of, last_part, normal_name
from .listing import Item, Listing, SourceSettings
from .splits import split_in_name
from .text import expecting

_NEEDS = "`images` with id and file_name, and `annotations` with image_id and caption"


def find(files: Files) -> list[str]:
    return [path for path in files.matching(r"captions(_\w+)?\.json") if not files.opening(path).startswith("[")]


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    # The two years hold the same pictures and captions, so each picture is taken once, from the later.
    for path in sorted(paths, key=lambda path: (re.findall(r"20\d\d", path)[-1:] != ["2017"], path)):
        with expecting(files.root.path(path), "COCO caption JSON", _NEEDS):
            _add(listing, files.json(path), path)
    listing.coco = any(coco_id(item.file_name) for item in listing.items.values())
    return listing


def _add(listing: Listing, document: Any, path: str) -> None:
    name = last_part(path)
    split, folder = split_in_name(name), name.rpartition(".")[0].rpartition("_")[2]
    items: dict[str, Item] = {}
    for image in document["images"]:
        image_id = _id(image["id"])
        file_name = image["file_name"].strip()
        item = Item(file_name, split=split, folder=folder_of(path) if file_name.startswith("..") else folder)
        earlier = items.setdefault(image_id, item), listing.items.setdefault(image_id, item)
        for other in earlier:
            if _picture(other) != _picture(item):
                raise DataError(
                    f"{path} gives the id {image_id} to {item.file_name}, but it already belongs to "
                    f"{other.file_name}. Give every picture an id of its own"
                )
        if not coco_id(item.file_name) and earlier[1].split != split:
            raise DataError(f"{path} has image {image_id} in {split}, but it is already in {earlier[1].split}")
    for number, annotation in enumerate(document["annotations"]):
        item, caption = items.get(_id(annotation["image_id"])), annotation.get("caption")
        if item and isinstance(caption, str):
            item.captions.append(caption)
        else:
            unlisted = f"its image is not in the list of images: {annotation['image_id']}"
            where = f"{path}, annotation {annotation.get('id', number)}"
            listing.reject(where, "the caption is absent, or is not text" if item else unlisted)


def _id(value: Any) -> str:
    text = str(value).strip().removesuffix(".0")
    return str(int(text)) if text.isdecimal() else text


def _picture(item: Item) -> str:
    return coco_id(item.file_name) or normal_name(item.file_name)
