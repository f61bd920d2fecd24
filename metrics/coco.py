"""Reads and writes the JSON files of the COCO caption task, and reads Karpathy's."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .errors import MetricError

ImageId = int | str
RESULTS_SHAPE = '[{"image_id": 42, "caption": "a dog"}, ...]'


def read_results(path: str | Path) -> list[tuple[ImageId, str]]:
    """The image id and caption of each prediction, in the file's order."""
    content = _load(path)
    if isinstance(content, dict) and "images" in content:
        raise MetricError(f"{path} looks like references, not results. Give the results first: {RESULTS_SHAPE}")
    entries = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(entries, list) or not entries:
        raise MetricError(f"{path} holds no list of predictions. A results file looks like {RESULTS_SHAPE}")
    return _captions(entries, path)


def read_references(path: str | Path) -> list[tuple[ImageId, str]]:
    """The image id and text of each reference, from COCO's caption file or Karpathy's dataset_*.json."""
    content = _load(path)
    if isinstance(content, dict):
        content = content.get("annotations") or _karpathy_annotations(content.get("images"))
    if not isinstance(content, list) or not content:
        raise MetricError(
            f"{path} holds no reference captions. Give a COCO caption file, such as captions_val2017.json, "
            "or one of Karpathy's, such as dataset_coco.json."
        )
    return _captions(content, path)


def encode_results(image_ids: Sequence[str], captions: Sequence[str]) -> bytes:
    """The file that the COCO server takes. Ids that are whole numbers are written as numbers."""
    if len(image_ids) != len(captions):
        raise MetricError(f"Got {len(image_ids)} image ids but {len(captions)} captions. Give one for each.")
    ids = [int(name) if re.fullmatch("0|[1-9][0-9]*", str(name)) else name for name in image_ids]
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise MetricError(f"Image {repeated[0]} has several captions, and the COCO server takes only one.")
    # The official tokeniser would take a line break as the start of the next image's caption.
    rows = [{"image_id": i, "caption": " ".join(c.splitlines())} for i, c in zip(ids, captions, strict=True)]
    return (json.dumps(rows) + "\n").encode("ascii")


def write_results(path: str | Path, image_ids: Sequence[str], captions: Sequence[str]) -> None:
    content = encode_results(image_ids, captions)
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise MetricError(f"Cannot write {path}: {error.strerror}. Name a file in a writable folder.") from error


def _load(path: str | Path) -> Any:
    try:
        return json.loads(Path(path).read_text(encoding="utf-8-sig"), strict=False)
    except OSError as error:
        raise MetricError(f"Cannot read {path}: {error.strerror}. Give the path of a JSON file.") from error
    except UnicodeDecodeError as error:
        raise MetricError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise MetricError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            "It must be one JSON document, as json.dump writes it."
        ) from error


def _karpathy_annotations(images: Any) -> list[dict[str, Any]] | None:
    """Images go by their COCO id where they have one, and otherwise by their file name."""
    try:
        return [
            {"image_id": image.get("cocoid", image["filename"]), "caption": sentence["raw"]}
            for image in images
            for sentence in image["sentences"]
        ]
    except (AttributeError, KeyError, TypeError):
        return None


def _captions(entries: list[Any], path: str | Path) -> list[tuple[ImageId, str]]:
    pairs = []
    for number, entry in enumerate(entries, 1):
        try:
            pairs.append((_image_id(entry["image_id"]), _caption(entry["caption"])))
        except (KeyError, TypeError) as error:
            found = ", ".join(entry) if isinstance(entry, dict) else json.dumps(entry)[:60]
            raise MetricError(
                f'Entry {number} of {path} needs the keys "image_id" and "caption" (found: {found}).'
            ) from error
        except ValueError as error:
            raise MetricError(f"In entry {number} of {path}, {error}.") from error
    return pairs


def _image_id(value: Any) -> ImageId:
    if type(value) in (int, str):
        return value
    # Data frames turn integer columns into floats. From 2**53 on, that has already lost digits.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise ValueError(f"the image_id is {json.dumps(value)[:60]}. It must be a whole number or text")


def _caption(value: Any) -> str:
    if isinstance(value, str):
        return value
    raise ValueError(f'the caption is {json.dumps(value)[:60]}. It must be one string, or "" for an empty one')
