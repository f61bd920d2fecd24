"""JSON that lists pictures and captions apart, joined by id: COCO's own, VizWiz's, nocaps' and others like them."""

import re
from typing import Any, NamedTuple

from ..errors import DataError
from .cells import FLAGS, is_set
from .columns import SAMPLE_ROWS, Columns
from .files import QUERY_REMEDY, Files, coco_id, folder_of, last_part, normal_name, without_suffix
from .listing import Item, Listing
from .settings import SourceSettings
from .split_names import caption_files_of_splits, mark_of_file, split_of_folder, stated_mark

NAME = r"captions(_\w+)?\.json"
# COCO's other annotations, which are large and hold no captions.
NOT_CAPTIONS = re.compile(r"(instances|person_keypoints|stuff|panoptic|image_info)_.*\.json")


class _Document(NamedTuple):
    images: list[Any]
    annotations: list[Any]
    caption_key: str


def find(files: Files) -> list[str]:
    found = files.matching(NAME)
    return sorted({*found, *caption_files_of_splits(files, "json")}) if any(map(mark_of_file, found)) else found


def fits(files: Files, path: str, settings: SourceSettings) -> bool:
    return path.lower().endswith(".json") and _document(files, path, settings) is not None


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    # The two years hold the same pictures and captions, so each picture is taken once, from the later.
    for path in sorted(paths, key=lambda path: (re.findall(r"20\d\d", path)[-1:] != ["2017"], path)):
        document = _document(files, path, settings)
        assert document is not None
        try:
            _add_captions(listing, document, _add_images(listing, document.images, path, settings), path)
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{files.root.path(path)} is not COCO caption JSON ({type(error).__name__}: {error}). It needs "
                f"`images` with id and file_name, and `annotations` with image_id and caption. {QUERY_REMEDY}"
            ) from None
    listing.coco = any(coco_id(item.file_name) for item in listing.items.values())
    return listing


def _document(files: Files, path: str, settings: SourceSettings) -> _Document | None:
    values = files.json_values(path)
    whole = values[0][1] if len(values) == 1 else None
    if not isinstance(whole, dict) or not (isinstance(whole.get("images"), list) and whole["images"]):
        return None
    for name, entries in whole.items():
        if name != "images" and isinstance(entries, list):
            keys = _keys(entries)
            captions = Columns.among(keys, settings).captions
            if "image_id" in keys and captions:
                return _Document(whole["images"], entries, keys[captions[0]])
    return None


def _keys(entries: list[Any]) -> list[str]:
    return list(dict.fromkeys(key for entry in entries[:SAMPLE_ROWS] if isinstance(entry, dict) for key in entry))


def _add_images(listing: Listing, images: list[Any], path: str, settings: SourceSettings) -> dict[str, Item]:
    """Returns this file's pictures by its own ids."""
    keys = _keys(images)
    columns = Columns.among(keys, settings, [list(map(image.get, keys)) for image in images[:SAMPLE_ROWS]])
    name_key = "file_name" if "file_name" in keys and not settings.image_column else keys[columns.image or 0]
    id_key = "image_id" if "image_id" in keys and "id" not in keys else "id"
    folder = without_suffix(last_part(path)).rpartition("_")[2]
    file_mark = mark_of_file(path)
    items: dict[str, Item] = {}
    for image in images:
        own_id = _id(image[id_key])
        file_name = str(image[name_key]).strip()
        item = Item(file_name, folder=folder)
        if file_name.startswith("..") or split_of_folder(path):
            item.folder = folder_of(path)
        if columns.split is not None:
            item.mark = stated_mark(str(image.get(keys[columns.split]) or ""), path, listing)
        if columns.group is not None:
            item.group = str(image.get(keys[columns.group]) or "") or None
        item.mark = item.mark or file_mark
        if _picture(items.setdefault(own_id, item)) != _picture(item):
            raise DataError(
                f"{path} gives the id {own_id} to {file_name}, but it already belongs to "
                f"{items[own_id].file_name}. Give every picture an id of its own"
            )
    # Files that were exported one by one each count their pictures from 0 or 1.
    restarts = any(_picture(listing.items.get(own_id, item)) != _picture(item) for own_id, item in items.items())
    for own_id, item in items.items():
        earlier = listing.items.setdefault(f"{without_suffix(path)}/{own_id}" if restarts else own_id, item)
        if earlier is not item and not coco_id(item.file_name):
            earlier.agree(item, path)  # it has no captions yet, so this only compares their splits
    return items


def _add_captions(listing: Listing, document: _Document, items: dict[str, Item], path: str) -> None:
    for number, annotation in enumerate(document.annotations):
        item = items.get(_id(annotation["image_id"]))
        caption = annotation.get(document.caption_key)
        if not annotation.keys().isdisjoint(FLAGS) and any(is_set(annotation.get(flag)) for flag in FLAGS):
            listing.flagged += 1
        elif item and isinstance(caption, str):
            item.captions.append(caption)
        elif item and isinstance(caption, list) and all(isinstance(text, str) for text in caption):
            item.captions += caption
        else:
            unlisted = f"its image is not in the list of images: {annotation['image_id']}"
            where = f"{path}, annotation {annotation.get('id', number)}"
            listing.reject(where, "the caption is absent, or is not text" if item else unlisted)


def _id(value: Any) -> str:
    text = str(value).strip().removesuffix(".0")
    return str(int(text)) if text.isdecimal() else text


def _picture(item: Item) -> str:
    """Files that lie beside their pictures may each have a `1.jpg` of their own."""
    beside = item.folder if item.mark and item.mark.where.startswith(f"{item.folder}/") else ""
    return coco_id(item.file_name) or normal_name(f"{beside}/{item.file_name}")
