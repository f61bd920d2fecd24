"""Requests to an object store. A failure says nothing of the files there, so it is never taken for bad data."""

import io
import time
from collections.abc import Callable
from typing import Any

from .errors import UnreachableError

# Seconds before each new try. The store's own library has retried a few times within each.
PAUSES = (1.0, 4.0)
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict")


def ask[Answer](path: str, request: Callable[[], Answer]) -> Answer:
    """That a file is there, or is not, is an answer. Anything else is tried again, then raises `UnreachableError`."""
    pauses = list(PAUSES)
    while True:
        try:
            return request()
        except (FileNotFoundError, FileExistsError):
            raise
        except Exception as error:  # each object store's library has errors of its own
            # s3fs makes a FileExistsError only of AWS's own wording of a failed condition.
            response = getattr(error.__cause__, "response", None) or {}
            if response.get("Error", {}).get("Code") in _CONDITION_FAILED:
                raise FileExistsError(path) from error
            if not pauses:
                raise UnreachableError(
                    f"{path} cannot be reached: {error}. Check the credentials and the endpoint"
                ) from error
        time.sleep(pauses.pop(0))


class RemoteFile(io.RawIOBase):
    """Each read is one request for just that range: reading ahead would fetch a whole shard for each row group."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.size = size
        self.fetch = fetch
        self.position = 0
        self.outage: UnreachableError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}[whence]
        if origin + offset < 0:
            raise OSError("the position is before the start of the file")
        self.position = origin + offset
        return self.position

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self.size, self.position + size)
        try:
            content = self.fetch(self.position, end) if self.position < end else b""
        except UnreachableError as error:
            self.outage = error
            raise
        self.position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def __exit__(self, *_: object) -> None:
        """A parser may have turned an outage into a complaint of its own, or into the end of the file."""
        self.close()
        if self.outage:
            raise self.outage
