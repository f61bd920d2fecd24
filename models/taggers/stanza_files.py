"""Stanza's models in the file format that today's PyTorch loads. Stanza itself still writes the one before."""

import json
import shutil
from pathlib import Path

import torch

from ..cache import cache_path, drafting
from ..legacy_torch import is_legacy, read_legacy

_RESOURCES = Path("resources.json")
_TAGGER_PARTS = ("pos", "pretrain", "forward_charlm", "backward_charlm")


def converted_copy(folder: Path, language: str) -> Path:
    """A folder like this one, with what the language's tagger needs. It is made once, in the cache."""
    files = [_RESOURCES, *_tagger_files(folder, language)]
    stats = {file: (folder / file).stat() for file in files}
    stamps = [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats.items()]
    copy = cache_path(converted_copy, (folder.resolve(), stamps), libraries=())
    try:
        if not copy.exists():
            with drafting(copy) as draft:
                for file in files:
                    _convert(folder / file, draft / file)
    except OSError:
        if not copy.exists():  # or else another process made it first
            raise
    return copy


def _tagger_files(folder: Path, language: str) -> list[Path]:
    resources = json.loads((folder / _RESOURCES).read_bytes())
    language = language.strip().lower()
    language = resources.get(language, {}).get("alias", language)
    files = (file for part in _TAGGER_PARTS for file in (folder / language / part).glob("*.pt"))
    return sorted(file.relative_to(folder) for file in files)


def _convert(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if is_legacy(file):
        torch.save(read_legacy(file), target)
    else:
        shutil.copyfile(file, target)
