"""Finds pretrained weights and names their exact revision, without loading them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .errors import ModelError

# For `from_pretrained`, which would otherwise fetch compiled kernels from the hub and run them, at no fixed revision.
TRANSFORMERS_OPTIONS: dict[str, Any] = {"use_kernels": False, "output_loading_info": True}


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
        raise ModelError(
            f"The weights of {name} could not be downloaded ({cause_of(error)}). "
            "Check the name and the connection to huggingface.co, or name a local copy"
        ) from error
    return Weights(path, next(p.name for p in (path, *path.parents) if p.parent.name == "snapshots"))


def hub_file(repository: str, *files: str, revision: str | None) -> Weights:
    """The first of these files that a repository on the hub has."""
    from huggingface_hub import hf_hub_download

    def download() -> str:
        for file in files[:-1]:
            with suppress(Exception):
                return hf_hub_download(repository, file, revision=revision)
        return hf_hub_download(repository, files[-1], revision=revision)

    return hub_weights(repository, download)


def cause_of(error: Exception) -> str:
    """One line of a library's error, for a message of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
