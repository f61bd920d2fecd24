"""Finds pretrained weights and names their exact revision, without loading them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .errors import ModelError


class Weights(NamedTuple):
    path: Path
    revision: str  # the hub's commit, or the SHA-256 of a local file


def local_weights(path: Path, revision: str | None = None) -> Weights:
    """A file of the user's. With a revision, it must still be that file."""
    if not path.is_file():
        raise ModelError(f"There are no weights at {path}")
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if revision not in (None, found):
        raise ModelError(f"{path} has changed since these features were made. Put the earlier file back")
    return Weights(path, found)


def hub_weights(name: str, download: Callable[[], str]) -> Weights:
    """Runs a download from the Hugging Face hub, whose cache files each commit under `snapshots/COMMIT/`."""
    try:
        path = Path(download())
    except Exception as error:  # the hub's client raises the errors of several HTTP libraries
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise ModelError(
            f"The weights of {name} could not be downloaded ({cause}). "
            "Check the name and the connection to huggingface.co, or name a local copy"
        ) from error
    return Weights(path, next(p.name for p in (path, *path.parents) if p.parent.name == "snapshots"))
