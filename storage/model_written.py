"""Marks exported descriptions where they lie, so that no build takes a model's words for a person's captions."""

import json
import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress

from .errors import DataError
from .folder import Folder
from .keys import key_of
from .outputs import write_output

MARKER = "MODEL-WRITTEN.capmill"
_NOTE = (
    "A model wrote the files listed here. capmill does not read one as a caption until you edit it, "
    "or delete this list."
)


def mark(folder: Folder, files: Mapping[str, bytes], model: str) -> None:
    """Adds files of this very folder, by name and content, to its marker."""
    listed = _listed(folder) | {name: {"model": model, "hash": key_of(content)} for name, content in files.items()}
    content = json.dumps({"note": _NOTE, "files": listed}, indent=1, ensure_ascii=False).encode()
    write_output(folder.path(MARKER), content, recognise=lambda found: _NOTE.encode() in found)


def unedited(folder: Folder, names: Iterable[str]) -> set[str]:
    """Those files of this very folder that its marker lists, and that are still as the model wrote them."""
    listed, found = _listed(folder), set()
    for name in listed.keys() & set(names):
        with suppress(FileNotFoundError):
            found |= {name} if key_of(folder.read(name)) == listed[name]["hash"] else set()
    return found


def model_written(root: Folder, paths: Iterable[str]) -> set[str]:
    """Of all the paths under `root`, the markers and the unedited files that they list."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(posixpath.dirname(path), []).append(posixpath.basename(path))
    return {
        posixpath.join(folder, name)
        for folder, names in by_folder.items()
        if MARKER in names
        for name in (MARKER, *unedited(root / folder if folder else root, names))
    }


def _listed(folder: Folder) -> dict[str, dict[str, str]]:
    if not folder.exists(MARKER):
        return {}
    try:
        files = json.loads(folder.read(MARKER))["files"]
        return {name: {"model": entry["model"], "hash": entry["hash"]} for name, entry in files.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(
            f"{folder.path(MARKER)} is damaged, so it no longer says which files a model wrote. "
            "Restore it, or delete it together with those files"
        ) from None
