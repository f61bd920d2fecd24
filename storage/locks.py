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
    return _file_lock(Path(folder.path(name)), seconds) if folder.local else _lease(folder, name, seconds)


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
def _lease(folder: Folder, name: str, seconds: float) -> Iterator[bool]:
    deadline = time.monotonic() + seconds
    while not _take(folder, name):
        if time.monotonic() >= deadline:
            yield False
            return
        time.sleep(1)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                folder.write(name, str(time.time()).encode())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        folder.remove(name)


def _take(folder: Folder, name: str) -> bool:
    with suppress(FileNotFoundError):
        if time.time() - float(folder.read(name)) < LEASE_SECONDS:
            return False
        folder.remove(name)
    try:
        folder.write(name, str(time.time()).encode(), replace=False)
    except FileExistsError:
        return False
    return True
