"""What is slow to work out and can always be worked out again, kept between processes. It is safe to delete."""

import hashlib
import inspect
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any


def cache_path(make: Callable[..., Any], arguments: tuple[Any, ...], libraries: Sequence[str]) -> Path:
    """Where the result of `make(*arguments)` is kept.

    It depends on the `repr` of the arguments, the source file of `make`, and the versions of the `libraries`.
    """
    source = Path(inspect.getfile(make)).read_bytes()
    versions = [version(name) for name in libraries]
    digest = hashlib.sha256(repr((arguments, source, versions)).encode()).hexdigest()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's may raise)
    root = Path(os.environ.get("CAPMILL_CACHE") or Path(caches, "capmill"))
    return root / "networks" / f"{make.__name__.strip('_')}-{digest[:24]}"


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
