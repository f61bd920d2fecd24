"""Finds or fetches the two CoreNLP jars that SPICE needs."""

import hashlib
import os
import shutil
import sys
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

from .errors import MetricError

RELEASE = "stanford-corenlp-full-2015-12-09"
URL = f"https://downloads.cs.stanford.edu/nlp/software/{RELEASE}.zip"
# docs/scoring.md says where these come from.
SHA256 = {
    "stanford-corenlp-3.6.0.jar": "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742",
    "stanford-corenlp-3.6.0-models.jar": "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
}
SILENCE_SECONDS = 60


def corenlp_jars(installed: Path) -> list[Path]:
    """The jars in the folder that the user named, else in `installed`, else in the user's cache."""
    if named := os.environ.get("CAPMILL_SPICE_JARS"):
        folder = Path(named).expanduser()
        if missing := _missing(folder):
            raise MetricError(f"CAPMILL_SPICE_JARS names {folder}, which lacks {' and '.join(missing)}. See {URL}")
    elif not _missing(installed):
        folder = installed
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "capmill", "corenlp")
        if _missing(folder):
            _fetch(folder)
    return [folder / name for name in SHA256]


def _missing(folder: Path) -> list[str]:
    return [name for name in SHA256 if not (folder / name).is_file()]


def _fetch(folder: Path) -> None:
    """A jar appears in `folder` only whole and verified, so an interrupted download leaves no bad one."""
    print(f"Downloading CoreNLP for SPICE, once, from {URL} into {folder}", file=sys.stderr)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            archive = Path(scratch, "corenlp.zip")
            with urlopen(URL, timeout=SILENCE_SECONDS) as response, archive.open("wb") as file:
                shutil.copyfileobj(response, file)
            for jar in [_extract(archive, name) for name in SHA256]:
                jar.replace(folder / jar.name)
    except (OSError, HTTPException, BadZipFile, KeyError, ValueError) as error:
        raise MetricError(
            f"SPICE could not fetch {URL}: {error}. Put {' and '.join(SHA256)} from that archive in a "
            "folder, and name it with CAPMILL_SPICE_JARS."
        ) from error


def _extract(archive: Path, name: str) -> Path:
    with ZipFile(archive) as members:
        jar = Path(members.extract(f"{RELEASE}/{name}", archive.parent))
    with jar.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != SHA256[name]:
            raise ValueError(f"{name} has the wrong SHA-256 checksum")
    return jar
