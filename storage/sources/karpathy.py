"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

from typing import Any

from ..errors import DataError
from .files import Files, coco_id, normal_name
from .listing import Item, Listing, SourceSettings
from .splits import KARPATHY_FILE, split_called
from .text import expecting

_NEEDS = "`images`, each with filename, split and sentences"


def find(files: Files) -> list[str]:
    found = files.matching(KARPATHY_FILE)
    if len(found) > 1:
        raise DataError(f"{files.root} holds several datasets ({', '.join(found)}). Give one of them as the source")
    return found


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    for path in paths:
        with expecting(files.root.path(path), "in Karpathy's format", _NEEDS):
            for image in files.json(path)["images"]:
                _add(listing, image, path)
    return listing


def _add(listing: Listing, image: Any, path: str) -> None:
    name, folder = image["filename"].strip(), image.get("filepath") or ""
    number = coco_id(name)
    image_id = number or normal_name(f"{folder}/{name}" if folder else name)
    split = split_called(image["split"], f"{path}, {name}") if image.get("split") else None
    item = listing.items.setdefault(image_id, Item(name, split=split, folder=folder))
    if item.split != split:
        raise DataError(f"{path} has {name} in both {item.split} and {split}. Keep it in one")
    item.captions += [str(s.get("raw") or " ".join(s.get("tokens", []))) for s in image["sentences"]]
    listing.coco |= number is not None
