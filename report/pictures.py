"""The pictures that a page shows. Each is embedded once, however often it appears."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from PIL import Image

from ..storage.folder import Folder
from ..storage.images import UnreadableError, load_image, read_image
from ..storage.keys import key_of
from ..storage.snapshots import Snapshot
from ..storage.store import Store

SMALL, MEDIUM, LARGE, LARGEST = 160, 288, 480, 640  # the longer side, in pixels
_READERS = 4


@dataclass
class Picture:
    number: int
    name: str
    key: str
    path: str | None
    folder: Folder
    width: int | None  # of the original, which boxes are measured in
    height: int | None
    side: int = 0
    url: str | None = None  # none where there is no file, or no longer the same one


class Gallery:
    """Collects what the sections ask for, then reads it all at once."""

    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self.snapshot, self.images = snapshot, store.read(snapshot.tables["images"])
        self.pictures: dict[tuple[str, str], Picture] = {}

    def row(self, image_id: str) -> dict[str, Any]:
        return self.images.slice(self.images["image_id"].index(image_id).as_py(), 1).to_pylist()[0]

    def add(self, image: dict[str, Any], side: int, of: Snapshot | None = None) -> Picture:
        """`image` is a row of `images`, in an earlier snapshot if it is `of` one."""
        identity = image["key"], image["file_name"]
        if identity not in self.pictures:
            # The dataset may have moved since a run's snapshot, so the page's own is asked first.
            place = self.images["key"].index(image["key"]).as_py() if of else -1
            path = self.images["path"][place].as_py() if place >= 0 else image["path"]
            folder = Folder((of if of and place < 0 else self.snapshot).images_root)
            size = image["width"], image["height"]
            self.pictures[identity] = Picture(len(self.pictures), image["file_name"], image["key"], path, folder, *size)
        picture = self.pictures[identity]
        picture.side = max(picture.side, side)
        return picture

    def load(self) -> int:
        """Returns how many have gone or changed since they were built."""
        with_files = [picture for picture in self.pictures.values() if picture.path]
        with ThreadPoolExecutor(_READERS) as pool:
            for picture, url in zip(with_files, pool.map(_thumbnail, with_files), strict=True):
                picture.url = url
        return sum(picture.url is None for picture in with_files)


def _thumbnail(picture: Picture) -> str | None:
    try:
        content = read_image(picture.folder, str(picture.path))
        if key_of(content) != picture.key:
            return None
        image = load_image(content)
    except UnreadableError:
        return None
    image.thumbnail((picture.side, picture.side))
    return data_url(image, "webp", quality=70, method=1)


def data_url(image: Image.Image, format: str, **options: int) -> str:
    encoded = io.BytesIO()
    image.save(encoded, format, **options)
    return f"data:image/{format};base64,{base64.b64encode(encoded.getvalue()).decode()}"
