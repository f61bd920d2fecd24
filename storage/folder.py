"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from .errors import DataError

PARTIAL = ".partial"
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict")


class UnreachableError(ConnectionError):
    """An object store did not answer, or refused. That says nothing of its files, and is worth another try."""


class Stat(NamedTuple):
    size: int
    stamp: str  # changes whenever the content may have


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
        return Path(self.path(name)).exists() if self.local else self._ask("exists", name)

    def is_file(self, name: str = "") -> bool:
        return Path(self.path(name)).is_file() if self.local else self._ask("isfile", name)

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
        """Every file below, by relative path. Links are followed, and hidden files are left out."""
        if self.local:
            return dict(_walk(self.url, "", {skip.url} if skip else set()))
        start = len(self.url.partition("://")[2]) + 1
        return {
            path[start:]: Stat(info["size"], str(info.get("ETag") or info.get("mtime")))
            for path, info in self._ask("find", "", detail=True).items()
            if path[start:] and not path.endswith("/") and "/." not in path[start - 1 :]
            if not (skip and path.startswith(skip.url.partition("://")[2] + "/"))
        }

    def open(self, name: str) -> IO[bytes]:
        # Reading ahead would fetch a whole shard for each row group.
        return Path(self.path(name)).open("rb") if self.local else self._ask("open", name, cache_type="none")

    def read(self, name: str) -> bytes:
        return Path(self.path(name)).read_bytes() if self.local else self._ask("cat_file", name)

    def write(self, name: str, content: bytes | memoryview, *, replace: bool = True) -> None:
        """Without `replace`, raises FileExistsError if the file is there, however many processes try at once."""
        if not self.local:
            self._ask("pipe_file", name, bytes(content), mode="overwrite" if replace else "create")
            return
        target = Path(self.path(name))
        partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if replace:
                partial.replace(target)
            else:
                self._rename_if_absent(partial, target)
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
                partial.unlink()

    def remove(self, name: str = "") -> None:
        """A file, or a folder with all it holds. fsspec's `rm` would take brackets in the path for a pattern."""
        path = Path(self.path(name))
        with suppress(FileNotFoundError):
            if not self.local:
                for file in self._ask("find", name):
                    self.filesystem.rm_file(file)
            elif path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    @contextmanager
    def lock(self, name: str, seconds: float = math.inf) -> Iterator[bool]:
        """Yields whether the lock was had in that time. It is let go when its process ends, however that happens."""
        from .locks import hold

        with hold(self, f".{name}.lock", seconds) as held:
            yield held

    def _ask(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        call = getattr(self.filesystem, method)
        try:
            return call(self.path(name), *arguments, **options)
        except FileNotFoundError as error:
            if method != "pipe_file":
                raise
            raise DataError(f"{self} cannot be written to: {error}. Create the bucket first") from error
        except FileExistsError:
            raise
        except Exception as error:  # each object store's library has errors of its own
            # s3fs makes a FileExistsError only of AWS's own wording of a failed condition.
            answer = getattr(error.__cause__, "response", None) or {}
            if options.get("mode") == "create" and answer.get("Error", {}).get("Code") in _CONDITION_FAILED:
                raise FileExistsError(self.path(name)) from error
            raise UnreachableError(
                f"{self.path(name)} cannot be reached: {error}. Check the credentials and the endpoint"
            ) from error

    @staticmethod
    def _rename_if_absent(partial: Path, target: Path) -> None:
        # A hard link would do this in one step, but exFAT and many network mounts have none.
        with Folder(str(target.parent)).lock("create"):
            if target.exists():
                raise FileExistsError(target)
            partial.replace(target)


def _sync_names(folder: Path) -> None:
    """So that after a power cut, no manifest is there without the shards that were written before it."""
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _walk(path: str, prefix: str, seen: set[str]) -> Iterator[tuple[str, Stat]]:
    real = os.path.realpath(path)
    if real in seen or not os.access(path, os.R_OK):
        return
    for entry in list(os.scandir(path)):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", seen | {real})
        elif entry.is_file():
            # ctime also catches a file replaced by one of the same size whose mtime was preserved.
            stat = entry.stat()
            yield (
                prefix + entry.name,
                Stat(stat.st_size, f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"),
            )
