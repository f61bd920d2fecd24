"""An export appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import DataError
from ..outputs import check_new


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` if the block finishes."""
    check_new(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            partial = Path(folder, "partial")
            yield partial
            partial.replace(path)
    except OSError as error:
        raise DataError(f"{path} could not be written ({error}). Export to another place") from error
