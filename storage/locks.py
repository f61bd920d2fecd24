"""Locks that end with their process: the system's on a disk, a renewed lease in an object store."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import DataError
from .folder import Folder

LEASE_SECONDS = 60


def hold(folder: Folder, name: str, seconds: float) -> AbstractContextManager[bool]:
    return _file_lock(Path(folder.path(name)), seconds) if folder.local else _lease(folder / name, seconds)


@contextmanager
def _file_lock(path: Path, seconds: float) -> Iterator[bool]:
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
def _lease(terms: Folder, seconds: float) -> Iterator[bool]:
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


def _take(terms: Folder) -> str | None:
    earlier = terms.names()
    term = f"{int(earlier[-1]) + 1 if earlier else 1:012}"
    try:
        if earlier and time.time() - float(terms.read(earlier[-1])) < LEASE_SECONDS:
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
