"""Pictures whose bytes are in a Parquet column, as Hugging Face datasets writes them."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from .errors import DataError, UnreachableError
from .folder import Folder
from .keys import key_of

_BATCH_ROWS = 32
_BUFFER_BYTES = 8 * 2**20


class Cell(NamedTuple):
    content: bytes | None
    name: str | None  # of the file that it came from, or that holds it


@contextmanager
def open_parquet(folder: Folder, path: str) -> Iterator[pq.ParquetFile]:
    """Columns are read a buffer at a time, so a row group may be larger than memory."""
    try:
        with folder.open(path) as source:
            yield pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except (UnreachableError, FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{folder.path(path)} is not a whole Parquet file ({error}). Was it cut short?") from None


def batches_of(file: pq.ParquetFile, column: str, row_group: int) -> Iterator[list[Cell]]:
    for batch in file.iter_batches(_BATCH_ROWS, row_groups=[row_group], columns=[column], use_threads=False):
        yield [_cell(value) for value in batch.column(0).to_pylist()]


def read_picture(folder: Folder, path: str, column: str, row_group: int, key: str) -> bytes | None:
    """None if the file has changed, and no longer holds those bytes there."""
    spool = _spool(os.getpid())
    with spool.lock:
        if key not in spool.places:
            spool.make_room()
            with open_parquet(folder, path) as file:
                is_there = row_group < file.num_row_groups and column in file.schema_arrow.names
                for cells in batches_of(file, column, row_group) if is_there else ():
                    spool.add([cell.content for cell in cells if cell.content])
        return spool.get(key)


def _cell(value: Any) -> Cell:
    if isinstance(value, list):
        return _cell(value[0] if len(value) == 1 else None)
    if isinstance(value, dict):
        return Cell(value.get("bytes"), value.get("path"))
    return Cell(value if isinstance(value, bytes) else None, None)


class _Spool:
    """The row groups that this process has unpacked, in a temporary file that ends with it.

    Parquet gives a row only with its whole row group, and a build asks for pictures in the order of their hashes.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.places: dict[str, tuple[int, int]] = {}  # by key: start and size

    def make_room(self) -> None:
        """Starts afresh once it holds more than the disk has left."""
        if self.file.seek(0, os.SEEK_END) > shutil.disk_usage(tempfile.gettempdir()).free:
            self.file.truncate(0)
            self.places.clear()

    def add(self, pictures: list[bytes]) -> None:
        try:
            for content in pictures:
                if (key := key_of(content)) not in self.places:
                    start = self.file.seek(0, os.SEEK_END)
                    self.file.write(content)
                    self.file.flush()
                    self.places[key] = (start, len(content))
        except OSError as error:
            raise DataError(
                f"Pictures could not be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room"
            ) from None

    def get(self, key: str) -> bytes | None:
        if key not in self.places:
            return None
        start, size = self.places[key]
        self.file.seek(start)
        return self.file.read(size)


@cache
def _spool(process: int) -> _Spool:
    """A forked process must not share its parent's file."""
    return _Spool()
