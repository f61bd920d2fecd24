"""Writes captions and splits as Karpathy's `dataset_coco.json`, which most captioning toolkits start from."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .staging import staged


class CaptionedImage(NamedTuple):
    image_id: str
    file_name: str  # relative to the dataset's folder
    split: str
    captions: list[tuple[str, list[str]]]  # each one's raw text and tokens


def write_karpathy(path: Path, images: Iterable[CaptionedImage], dataset: str) -> None:
    """Toolkits find an image's features by its `cocoid`, so that is the image id, a number or not."""
    sentence_ids = itertools.count()
    with staged(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f'{{"dataset": {json.dumps(dataset)}, "images": [')
        for number, image in enumerate(images):
            file.write(("," if number else "") + "\n" + json.dumps(_entry(image, number, sentence_ids)))
        file.write("\n]}\n")


def _entry(image: CaptionedImage, number: int, sentence_ids: Iterator[int]) -> dict[str, Any]:
    folder, _, name = image.file_name.rpartition("/")
    sentences = [
        {"tokens": tokens, "raw": raw, "imgid": number, "sentid": next(sentence_ids)} for raw, tokens in image.captions
    ]
    is_number = image.image_id.isdecimal() and str(int(image.image_id)) == image.image_id
    return {
        "filepath": folder,
        "filename": name,
        "imgid": number,
        "cocoid": int(image.image_id) if is_number else image.image_id,
        "split": image.split,
        "sentids": [sentence["sentid"] for sentence in sentences],
        "sentences": sentences,
    }
