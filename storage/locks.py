"""Locks that end with their process: the system's on a disk, a renewed lease in an object store."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from .errors import DataError

LEASE_SECONDS = 60


class Terms(Protocol):
    """The folder in an object store that holds a lease's files."""

    def names(self) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, content: bytes, *, replace: bool = True) -> None: ...
    def remove(self, name: str) -> None: ...


def is_file_locked(path: Path) -> bool:
    if sys.platform == "win32":
        with file_lock(path, 0) as free:
            return not free
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        pass
    return False


def is_leased(terms: Terms) -> bool:
    try:
        return _is_running(terms, terms.names())
    except FileNotFoundError:  # the next holder has just cleared it away
        return True


@contextmanager
def file_lock(path: Path, seconds: float) -> Iterator[bool]:
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=-1 if math.isinf(seconds) else seconds)
    except Timeout:
        pass
    except OSError as error:
        raise DataError(f"{path.parent} cannot be written to: {error.strerror}") from error
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def lease(terms: Terms, seconds: float) -> Iterator[bool]:
    """Each holder has a numbered file with the time of its last renewal, and only the highest number counts.

    Creating the next one if it is absent is the only way in, so two that find a lease expired cannot both take it.
    """
    deadline = time.monotonic() + seconds
    while not (term := _take(terms)):
        if time.monotonic() >= deadline:
            yield False
            return
        time.sleep(1)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                terms.write(term, str(time.time()).encode())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):  # then it expires
            terms.write(term, b"0")


def _is_running(terms: Terms, names: list[str]) -> bool:
    return bool(names) and time.time() - float(terms.read(names[-1])) < LEASE_SECONDS


def _take(terms: Terms) -> str | None:
    earlier = terms.names()
    term = f"{int(earlier[-1]) + 1 if earlier else 1:012}"
    try:
        if _is_running(terms, earlier):
            return None
        terms.write(term, str(time.time()).encode(), replace=False)
    except (FileNotFoundError, FileExistsError):
        return None
    # Had we been slow, that number could have come, gone and been cleared away since we looked.
    if terms.names()[-1] != term:
        return None
    for name in earlier:
        terms.remove(name)
    return term
