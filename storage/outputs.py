"""The guard that every output path passes: capmill overwrites only what it can show that it wrote."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from .errors import DataError
from .folder import Folder
from .keys import key_of

type Location = str | os.PathLike[str]
# For formats that carry a mark of capmill's: whether these bytes have it.
type Recognise = Callable[[bytes], bool]
_LARGEST = 2**30


def check_new(location: Location) -> Folder:
    """For a folder, or a file too large to be recognised later. Nothing may be there but an empty folder."""
    place = Folder.at(location)
    if place.is_file() or (any(Path(place.url).glob("*")) if place.local else place.names()):
        raise DataError(f"{place} exists and is not empty, and capmill does not overwrite it. Name a new one")
    return place


def check_output(location: Location, recognise: Recognise | None = None) -> None:
    """Call it before long work, so that a refusal comes first. `write_output` checks again."""
    if _is_stream(location) or not (place := Folder.at(location)).exists():
        return
    if not place.is_file():
        raise DataError(f"{place} is a folder. Name a file")
    if place.size("") <= _LARGEST:
        content = place.read("")
        if not content or _receipt(place, content).exists() or (recognise and recognise(content)):
            return
    raise DataError(
        f"{place} exists, and capmill did not write it as it is now, so it is not overwritten. "
        "Name another file, or delete this one"
    )


def write_output(location: Location, content: bytes, recognise: Recognise | None = None) -> str:
    """Writes a whole file, or none of it. Returns where it is."""
    if _is_stream(location):
        Path(location).write_bytes(content)
        return os.fspath(location)
    place = Folder.at(location)
    if not (place.is_file() and place.size("") == len(content) and place.read("") == content):
        check_output(location, recognise)
        place.parent.write(place.name, content)
        with suppress(OSError):  # then the next write is refused, which loses nothing
            receipt = _receipt(place, content)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()
    return place.url


def _receipt(place: Folder, content: bytes) -> Path:
    """An empty file, whose name says that capmill wrote these bytes at that path."""
    return user_state_path("capmill") / "outputs" / key_of(f"{place.url} {key_of(content)}")


def _is_stream(location: Location) -> bool:
    return Path(location).is_char_device() or Path(location).is_fifo()
