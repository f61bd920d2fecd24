"""What is slow to work out and can always be worked out again, kept between processes. It is safe to delete."""

import hashlib
import inspect
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

_KEPT_UNUSED = 30 * 24 * 3600  # seconds
_ENTRY = re.compile(r"\w+-[0-9a-f]{24}")


def _code_on_disk() -> bytes:
    """A digest of this package, since a network is put together from several of its files."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).digest()


_CODE_AT_IMPORT = _code_on_disk()


def cache_path(make: Callable[..., Any], arguments: tuple[Any, ...], libraries: Sequence[str]) -> Path:
    """Where the result of `make(*arguments)` is kept.

    It depends on the `repr` of the arguments, on the code, and on the versions of the `libraries`.
    """
    # A process that outlives an upgrade runs a mix of both versions, so neither may read what it makes.
    code = (_CODE_AT_IMPORT, _code_on_disk(), Path(inspect.getfile(make)).read_bytes())
    versions = [version(name) for name in libraries]
    digest = hashlib.sha256(repr((arguments, code, versions)).encode()).hexdigest()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's may raise)
    root = Path(os.environ.get("CAPMILL_CACHE") or Path(caches, "capmill"))
    return root / "networks" / f"{make.__name__.strip('_')}-{digest[:24]}"


def mark_used(path: Path) -> None:
    with suppress(OSError):  # the cache may be read-only
        os.utime(path)


def delete_unused(folder: Path, marker: str) -> None:
    """Deletes the entries that hold a file called `marker`, and have long gone unused. Each upgrade leaves some."""
    for entry in (file.parent for file in list(folder.glob(f"*/{marker}"))):
        with suppress(OSError):  # another process may be deleting it too
            if _ENTRY.fullmatch(entry.name) and time.time() - entry.stat().st_mtime > _KEPT_UNUSED:
                shutil.rmtree(entry)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a path to write a file or folder at, which then appears at `path` whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix="unfinished-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.replace(path)


def remembered(make: Callable[..., Any], *arguments: Any, libraries: Sequence[str]) -> Any:
    """`make(*arguments)` as JSON gives it back. This spares later processes the import of a slow library."""
    path = cache_path(make, arguments, libraries).with_suffix(".json")
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(make(*arguments))
    with suppress(OSError), drafting(path) as draft:
        draft.write_text(text)
    return json.loads(text)
