"""Finds the image that a prediction means, by its id or by the path of its picture."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from unicodedata import normalize

from .coco import ImageId

_COCO_FILE = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_)?([0-9]{12})\.jpg")
type Parts = tuple[str, ...]


class ImageNames:
    """The images that have references, under every name that they go by."""

    def __init__(self, image_ids: Collection[ImageId], file_names: Mapping[ImageId, str]) -> None:
        self.image_ids = image_ids
        self.file_names = file_names
        self._exact = {str(image): image for image in image_ids}

    def by_id(self, name: ImageId) -> ImageId | None:
        """An id typed as text matches the same number: "000042" is 42."""
        found = self._exact.get(str(name))
        return self._unpadded.get(_without_padding(name)) if found is None else found

    def by_path(self, name: ImageId) -> ImageId | None:
        """The one image whose file name is the end of this path, or ends in it. The longest such name wins."""
        parts = _parts(str(name))
        whole, tails = self._paths
        ends = (whole[parts[start:]] for start in range(len(parts)) if parts[start:] in whole)
        images = next(ends, tails.get(parts, set()))
        if len(images) == 1:
            return next(iter(images))
        coco = _COCO_FILE.fullmatch(parts[-1])
        return self.by_id(coco[1]) if coco and not images else None

    @cached_property
    def _unpadded(self) -> dict[str, ImageId]:
        return {_without_padding(image): image for image in self.image_ids}

    @cached_property
    def _paths(self) -> tuple[dict[Parts, set[ImageId]], dict[Parts, set[ImageId]]]:
        """The images by their whole file names, and by those names less their first folders."""
        whole, tails = defaultdict(set), defaultdict(set)
        file_names = {str(image): name for image, name in self.file_names.items()}
        for text, image in self._exact.items():
            for parts in {_parts(text), _parts(file_names.get(text, text))}:
                whole[parts].add(image)
                for start in range(1, len(parts)):
                    tails[parts[start:]].add(image)
        return whole, tails


def _without_padding(image_id: ImageId) -> str:
    text = str(image_id).strip()
    return (text.lstrip("0") or "0") if text.isdecimal() else str(image_id)


def _parts(path: str) -> Parts:
    """macOS gives names with their accents decomposed, and Windows with backslashes."""
    return tuple(normalize("NFC", path).replace("\\", "/").removeprefix("./").split("/"))
