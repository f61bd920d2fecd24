"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import math
import os
import shutil
import uuid
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from . import locks
from .errors import DataError
from .errors import UnreachableError as UnreachableError
from .remote import RemoteFile, ask
from .walk import Stat as Stat
from .walk import is_store, walk_disk

PARTIAL = ".partial"


@dataclass(frozen=True)
class Folder:
    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path(name))

    @property
    def local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return os.path.basename(self.url)  # noqa: PTH119

    @property
    def parent(self) -> "Folder":
        return Folder(os.path.dirname(self.url))  # noqa: PTH120

    @property
    def filesystem(self) -> Any:
        import fsspec

        protocol = "file" if self.local else self.url.partition("://")[0]
        try:
            # Others write here too, so neither listings nor answers may be remembered.
            return fsspec.filesystem(protocol, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise DataError(f"{self} cannot be opened: {error}. For S3, install capmill's s3 extra") from None

    def path(self, name: str) -> str:
        return f"{self.url}/{name}" if name and self.url else self.url or name

    def exists(self, name: str = "") -> bool:
        return Path(self.path(name)).exists() if self.local else self._type(name) is not None

    def is_file(self, name: str = "") -> bool:
        return Path(self.path(name)).is_file() if self.local else self._type(name) == "file"

    def size(self, name: str) -> int:
        return Path(self.path(name)).stat().st_size if self.local else self._ask("size", name)

    def names(self, name: str = "") -> list[str]:
        """What is directly inside, in order, less hidden and half-written files."""
        try:
            found = os.listdir(self.path(name)) if self.local else self._ask("ls", name, detail=False)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(last for path in found if (last := path.rpartition("/")[2]) and not last.startswith("."))

    def walk(self, skip: "Folder | None" = None) -> dict[str, Stat]:
        """Every file below, by relative path. Links are followed. Hidden files, and stores inside, are left out."""
        if self.local:
            return dict(walk_disk(self.url, skip.url if skip else None))
        start = len(self.url.partition("://")[2]) + 1
        found = {path[start:]: info for path, info in self._ask("find", "", detail=True).items() if path[start:]}
        inside: dict[str, set[str]] = {}
        for parts in (path.split("/") for path in found):
            for depth in range(1, len(parts)):
                inside.setdefault("/".join(parts[:depth]), set()).add(parts[depth])
        stores = tuple(f"{folder}/" for folder, names in inside.items() if is_store(names) or self / folder == skip)
        return {
            path: Stat(info["size"], str(info.get("ETag") or info.get("mtime")))
            for path, info in found.items()
            if not path.endswith("/") and "/." not in f"/{path}" and not path.startswith(stores)
        }

    def open(self, name: str) -> IO[bytes]:
        """Use it in a `with`. In an object store each read is a request, so buffer small ones."""
        if self.local:
            return Path(self.path(name)).open("rb")
        return cast("IO[bytes]", RemoteFile(self.size(name), lambda start, end: self.read(name, start, end)))

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        if end is not None and end <= start:
            return b""
        if not self.local:
            return self._ask("cat_file", name, start=start or None, end=end)
        with self.open(name) as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def write(self, name: str, content: bytes | memoryview, *, replace: bool = True) -> None:
        """Without `replace`, raises FileExistsError if the file is there, however many processes try at once."""
        if not self.local:
            try:
                self._ask("pipe_file", name, bytes(content), mode="overwrite" if replace else "create")
            except FileNotFoundError as error:
                raise DataError(f"{self} cannot be written to: {error}. Create the bucket first") from error
            return
        target = Path(self.path(name))
        temporary = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if replace:
                temporary.replace(target)
            else:
                self._rename_if_absent(temporary, target)
            _sync_names(target.parent)
        except OSError as error:
            if isinstance(error, FileExistsError) and not replace:
                raise
            raise DataError(
                f"{target} could not be written: {error.strerror}. What was stored is intact; "
                "mend that and run the command again"
            ) from error
        finally:
            with suppress(OSError):
                temporary.unlink()

    def remove(self, name: str = "") -> None:
        """A file, or a folder with all it holds. fsspec's `rm` would take brackets in the path for a pattern."""
        path = Path(self.path(name))
        with suppress(FileNotFoundError):
            if not self.local:
                for file in self._ask("find", name):
                    ask(file, partial(self.filesystem.rm_file, file))
            elif path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def lock(self, name: str, seconds: float = math.inf) -> AbstractContextManager[bool]:
        """Yields whether the lock was had in that time. It is let go when its process ends, however that happens."""
        place = self / f".{name}.lock"
        return locks.file_lock(Path(place.url), seconds) if self.local else locks.lease(place, seconds)

    def is_locked(self, name: str) -> bool:
        """Writes nothing, so it works where we may only read."""
        place = self / f".{name}.lock"
        return locks.is_file_locked(Path(place.url)) if self.local else locks.is_leased(place)

    def _type(self, name: str) -> str | None:
        """fsspec's own `isfile` answers no to any error."""
        with suppress(FileNotFoundError):
            return self._ask("info", name)["type"]
        return None

    def _ask(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        path = self.path(name)
        return ask(path, partial(getattr(self.filesystem, method), path, *arguments, **options))

    @staticmethod
    def _rename_if_absent(temporary: Path, target: Path) -> None:
        # A hard link would do this in one step, but exFAT and many network mounts have none.
        with Folder(str(target.parent)).lock("create"):
            if target.exists():
                raise FileExistsError(target)
            temporary.replace(target)


def _sync_names(folder: Path) -> None:
    """So that after a power cut, no manifest is there without the shards that were written before it."""
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
