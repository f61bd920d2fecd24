"""Reads and encodes the JSON files of the COCO caption task, and reads Karpathy's."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import MetricError

ImageId = int | str
RESULTS_SHAPE = '[{"image_id": 42, "caption": "a dog"}, ...]'


class OtherFormatError(MetricError):
    """The file can be read, but is not laid out as COCO's or Karpathy's are."""


@dataclass(frozen=True)
class References:
    captions: list[tuple[ImageId, str]]
    file_names: dict[ImageId, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was left out, in sentences for the user."""


def read_results(path: str | Path) -> list[tuple[ImageId, str]]:
    """The image and caption of each prediction, in the file's order. An image is an id or a picture's path."""
    content = _load(path)
    if isinstance(content, dict) and "images" in content:
        raise MetricError(f"{path} looks like references, not results. Give the results first: {RESULTS_SHAPE}")
    entries = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(entries, list) or not entries:
        raise MetricError(f"{path} holds no list of predictions. A results file looks like {RESULTS_SHAPE}")
    first = entries[0]
    by_path = isinstance(first, dict) and "image" in first and "image_id" not in first
    return _captions(entries, path, "image" if by_path else "image_id")


def read_references(path: str | Path) -> list[tuple[ImageId, str]]:
    """The image id and text of each reference."""
    return read_reference_file(path).captions


def read_reference_file(path: str | Path) -> References:
    """From a COCO caption file, or one of Karpathy's dataset_*.json."""
    content = _load(path)
    entries, images = content, None
    if isinstance(content, dict):
        images = content.get("images")
        entries = content.get("annotations") or _karpathy_annotations(images)
    if not isinstance(entries, list) or not entries:
        raise OtherFormatError(
            f"{path} holds no reference captions. Give a COCO caption file, such as captions_val2017.json, "
            "or one of Karpathy's, such as dataset_coco.json."
        )
    kept = [entry for entry in entries if not _is_flagged(entry)]
    if not kept:
        raise MetricError(f"Every reference in {path} is flagged is_precanned or is_rejected. Give other references.")
    flagged = len(entries) - len(kept)
    notes = [f"References flagged is_precanned or is_rejected, and left out: {flagged:,}."] if flagged else []
    return References(_captions(kept, path, "image_id"), _file_names(images), notes)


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


def _load(path: str | Path) -> Any:
    try:
        # Given bytes, json reads UTF-8, UTF-16 and UTF-32, with or without a byte-order mark.
        return json.loads(Path(path).read_bytes(), strict=False)
    except OSError as error:
        raise MetricError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise MetricError(f"{path} is not Unicode text (byte {error.start}). Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise OtherFormatError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            "It must be one JSON document, as json.dump writes it."
        ) from error
    except RecursionError:
        raise MetricError(
            f"{path} is nested too deeply to be a caption file. Check that it is the right one."
        ) from None
    except ValueError as error:
        raise MetricError(f"{path} holds a number of thousands of digits. Check that it is the right file.") from error


def _is_flagged(entry: Any) -> bool:
    """VizWiz marks stock answers and spam, and its own tool leaves them out."""
    flag = isinstance(entry, dict) and (entry.get("is_precanned") or entry.get("is_rejected"))
    if flag and flag is not True:
        raise OtherFormatError(f"A reference is flagged with {_quoted(flag)}. Use true or false.")
    return bool(flag)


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


def _file_names(images: Any) -> dict[ImageId, str]:
    names = {}
    for image in images if isinstance(images, list) else ():
        if isinstance(image, dict):
            image_id = image.get("cocoid", image.get("id"))
            name = image.get("file_name", image.get("filename"))
            if isinstance(image_id, ImageId) and isinstance(name, str):
                names[image_id] = name
    return names


def _captions(entries: list[Any], path: str | Path, image_key: str) -> list[tuple[ImageId, str]]:
    pairs = []
    for number, entry in enumerate(entries, 1):
        try:
            pairs.append((_image_id(entry[image_key]), _caption(entry["caption"])))
        except (KeyError, TypeError) as error:
            found = ", ".join(entry)[:200] if isinstance(entry, dict) else _quoted(entry)
            raise OtherFormatError(
                f'Entry {number} of {path} needs the keys "{image_key}" and "caption" (found: {found}).'
            ) from error
        except ValueError as error:
            raise OtherFormatError(f"In entry {number} of {path}, {error}.") from error
    return pairs


def _image_id(value: Any) -> ImageId:
    if type(value) in (int, str):
        return value
    # Data frames turn integer columns into floats. From 2**53 on, that has already lost digits.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise ValueError(f"the image_id is {_quoted(value)}. It must be a whole number or text")


def _caption(value: Any) -> str:
    if isinstance(value, str):
        return value
    raise ValueError(f'the caption is {_quoted(value)}. It must be one string, or "" for an empty one')


def _quoted(value: Any) -> str:
    """A list or an object is only named, since it may be nested too deeply to print."""
    return {list: "a list", dict: "an object"}.get(type(value)) or json.dumps(value)[:60]
