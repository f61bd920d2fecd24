"""Writes a store's descriptions as CSV, COCO JSON or sidecar text files, each marked as a model's work."""

import csv
import io
import json
import re
from collections import Counter, defaultdict
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ...storage.errors import DataError
from ...storage.examples import table_of
from ...storage.folder import Folder
from ...storage.model_written import mark
from ...storage.outputs import check_output, write_output
from ...storage.shards import among, lookup
from ...storage.snapshots import Snapshot
from ...storage.spreadsheet import as_text
from ...storage.store import Store

FORMATS = ("csv", "coco", "sidecar")
_FORMAT_OF_SUFFIX = {".csv": "csv", ".json": "coco"}


class Description(NamedTuple):
    image_id: str
    file_name: str
    path: str  # from the folder of pictures
    width: int
    height: int
    caption: str
    model: str


def export_descriptions(store: Store, destination: str, format: str | None) -> list[str]:
    """Returns notes on what was left out."""
    format = format or _FORMAT_OF_SUFFIX.get(PurePosixPath(destination).suffix.lower())
    if format not in FORMATS:
        raise DataError("Say how to write the descriptions: --format csv, coco or sidecar")
    snapshot = store.snapshot()
    descriptions, lacking = _read(store, snapshot)
    notes = [f"{lacking:,} pictures have no description yet. Build again with --stages describe."] if lacking else []
    place = Folder.at(destination)
    if format == "sidecar":
        return notes + _write_sidecars(place, descriptions)
    content = _csv(descriptions) if format == "csv" else _coco(descriptions)
    check_output(destination)
    if _is_in_source(place, snapshot):
        mark(place.parent, {place.name: content}, descriptions[0].model)
    write_output(destination, content)
    return notes


def _read(store: Store, snapshot: Snapshot) -> tuple[list[Description], int]:
    """Also counts the pictures that have none."""
    written = store.read(table_of(snapshot, "descriptions"))
    images = store.read(snapshot.tables["images"]).sort_by("image_id")
    described = images.filter(among("key", written["key"]))
    if not len(described):
        raise DataError(f"No picture in {store} has a description. Run: capmill build --store DIR --stages describe")
    rows = zip(described.to_pylist(), lookup(written, described["key"]).to_pylist(), strict=True)
    found = [Description(*((image | row)[name] for name in Description._fields)) for image, row in rows]
    return found, len(images) - len(described)


def _csv(descriptions: list[Description]) -> bytes:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["image_id", "file_name", "caption", "model"])
    table.writerows(map(as_text, (each.image_id, each.file_name, each.caption, each.model)) for each in descriptions)
    return text.getvalue().encode()


def _coco(descriptions: list[Description]) -> bytes:
    """COCO's ids are integers. A store whose ids are not gets new ones, and `file_name` tells the pictures apart."""
    keeps_ids = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", each.image_id) for each in descriptions)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, each in enumerate(descriptions, 1):
        image_id = int(each.image_id) if keeps_ids else number
        images.append({"id": image_id, "file_name": each.file_name, "width": each.width, "height": each.height})
        annotations.append({"id": number, "image_id": image_id, "caption": each.caption, "model": each.model})
    info = {"description": f"Model-written captions, by {descriptions[0].model}"}
    return json.dumps({"info": info, "licenses": [], "images": images, "annotations": annotations}).encode()


def _write_sidecars(root: Folder, descriptions: list[Description]) -> list[str]:
    """`dog.txt` for `dog.jpg`, in the pictures' own layout. A file that is there already and is not ours is kept."""
    if root.is_file():
        raise DataError(f"{root} is a file. Sidecars go into a folder, such as that of the pictures")
    by_folder: dict[PurePosixPath, dict[str, bytes]] = defaultdict(dict)
    kept = []
    for path, each in zip(_sidecar_paths(descriptions), descriptions, strict=True):
        try:
            check_output(root.path(str(path)))
            by_folder[path.parent][path.name] = f"{each.caption}\n".encode()
        except DataError:
            kept.append(path)
    if not by_folder:
        raise DataError(f"Every picture has a text file in {root} already, which is not overwritten. Name a new folder")
    for parent, files in by_folder.items():
        folder = root / str(parent) if parent.parts else root
        mark(folder, files, descriptions[0].model)  # first, so that no build ever finds them unmarked
        for name, content in files.items():
            write_output(folder.path(name), content)
    return [f"{len(kept):,} text files of yours were left as they are, such as {kept[0]}."] if kept else []


def _sidecar_paths(descriptions: list[Description]) -> list[PurePosixPath]:
    """Pictures that differ only in their suffix keep it: `dog.jpg.txt` and `dog.png.txt`."""
    pictures = [_picture_path(each) for each in descriptions]
    stems = Counter(str(path.with_suffix("")).casefold() for path in pictures)
    return [
        path.with_suffix(".txt")
        if stems[str(path.with_suffix("")).casefold()] == 1
        else path.with_name(f"{path.name}.txt")
        for path in pictures
    ]


def _picture_path(description: Description) -> PurePosixPath:
    """A picture in a tar has no place of its own, so it goes by its id. No name leads out of the destination."""
    name = description.image_id if ".tar/" in description.path.lower() else description.path
    return PurePosixPath(*(part for part in name.split("/") if part not in ("", ".", "..")))


def _is_in_source(place: Folder, snapshot: Snapshot) -> bool:
    source = Folder.at(snapshot.source)
    roots = (source.parent if source.is_file() else source, Folder.at(snapshot.images_root))
    return any(place.url.startswith(f"{root.url}/") for root in roots)
