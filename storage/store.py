"""A store: immutable shards, the numbered manifests that list them, and runs."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from . import shards
from .errors import DataError
from .folder import PARTIAL, Folder
from .runs import Run
from .schemas import SCHEMAS
from .snapshots import MAX_SHRINK, Snapshot, Table
from .views import views_sql

_MANIFEST = re.compile(r"(\d+)\.json")
_OWN_NAMES = {"snapshots", "shards", "runs", "imports", "names", "cache", "views.sql", "report.html"}
_CACHE = re.compile(r"cache/\w+\.(parquet|json)")
_SECONDS_TO_WRITE = 3600


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Store:
    root: Folder

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Store":
        return cls(Folder.at(location))

    def __str__(self) -> str:
        return str(self.root)

    def check_is_ours(self) -> None:
        """A store has a folder to itself, so that a slip of `--store` cannot write into other files."""
        if self.root.is_file() or not (self.latest() or self._is_unused()):
            raise DataError(f"{self} holds other files and is not a capmill store. Name a new or empty folder")

    def _is_unused(self) -> bool:
        """It holds nothing, or just what a first build wrote before it was stopped."""
        if not set(self.root.names()) - {"lost+found"} <= _OWN_NAMES:
            return False
        return all(shards.is_shard(path) or _CACHE.fullmatch(path) for path in self.root.walk())

    @contextmanager
    def build_lock(self) -> Iterator[None]:
        """Builds and `gc` take turns. Training and queries never wait."""
        with self.root.lock("build", 0) as held:
            if held:
                yield
                return
        logging.getLogger(__name__).info("Waiting for another build of %s", self)
        with self.root.lock("build"):
            yield

    def numbers(self) -> list[int]:
        return sorted(int(m[1]) for name in self.root.names("snapshots") if (m := _MANIFEST.fullmatch(name)))

    def latest(self) -> Snapshot | None:
        numbers = self.numbers()
        return self.snapshot(numbers[-1]) if numbers else None

    def snapshot(self, which: int | str | None = None) -> Snapshot:
        """The latest, or one by its number or by a name that it was given."""
        numbers = self.numbers()
        if not numbers:
            raise DataError(f"{self} holds no build. Make one with: capmill build SOURCE --store {self}")
        names = self.names() if isinstance(which, str) else {}
        number = numbers[-1] if which is None else int(which) if str(which).isdecimal() else names.get(str(which))
        if number not in numbers:
            raise DataError(f"{self} has no snapshot {which}. List them with: capmill snapshots --store {self}")
        path = f"snapshots/{number:06}.json"
        return Snapshot.from_json(self.root.read(path), self.root.path(path))

    def fuller_than(self, snapshot: Snapshot) -> list[Snapshot]:
        """The earlier snapshots, besides this one, that the next build's losses are measured against."""
        numbers = self.numbers()
        if snapshot.fuller is not None:
            return [self.snapshot(number) for number in snapshot.fuller if number in numbers]
        # In format 1, a fall of more than the limit from one snapshot to the next shows that it was allowed.
        since, names = [snapshot], ("images", "captions")
        for earlier in map(self.snapshot, reversed([number for number in numbers if number < snapshot.number])):
            if any(since[-1].count(name) < (1 - MAX_SHRINK) * earlier.count(name) for name in names):
                break
            since.append(earlier)
        fullest = {max(since, key=lambda each: each.count(name)).number for name in names}
        return [each for each in since[1:] if each.number in fullest]

    def names(self) -> dict[str, int]:
        texts = {name: self.root.read(f"names/{name}").strip() for name in self.root.names("names")}
        if damaged := [self.root.path(f"names/{name}") for name, text in texts.items() if not text.isdigit()]:
            raise DataError(f"{damaged[0]} is damaged. Write a snapshot's number in it, or delete it")
        return {name: int(text) for name, text in texts.items()}

    def name_snapshot(self, name: str, which: int | str | None = None) -> None:
        if checked_name(name).isdecimal():
            raise DataError(f"{name} would be taken for a snapshot's number. Put a letter in the name")
        try:
            with self.build_lock():
                self.root.write(f"names/{name}", str(self.snapshot(which).number).encode(), replace=False)
        except FileExistsError:
            raise DataError(f"Snapshot {self.names()[name]} is called {name}. Free the name with --forget") from None

    def forget_name(self, name: str) -> None:
        if name not in self.names():
            raise DataError(f"No snapshot is called {name}")
        self.root.remove(f"names/{name}")

    def publish(self, snapshot: Snapshot, after: Snapshot | None) -> Snapshot:
        """Creating the manifest is the one step that makes a build visible."""
        snapshot = replace(snapshot, number=after.number + 1 if after else 1, created=now())
        paths = {shard.path for table in snapshot.tables.values() for shard in table.shards}
        paths -= {shard.path for table in after.tables.values() for shard in table.shards} if after else set()
        if gone := sorted(paths - self._files_beside(paths)):
            raise DataError(f"{self.root.path(gone[0])} was deleted during the build. Build again to remake it")
        try:
            if max(self.numbers(), default=0) >= snapshot.number:
                raise FileExistsError
            self.root.write(f"snapshots/{snapshot.number:06}.json", snapshot.to_json(), replace=False)
        except FileExistsError:
            raise DataError(f"Another build published to {self} first. Build again; no work is lost") from None
        self.refresh_views()
        return snapshot

    def refresh_views(self) -> None:
        """Writers can race, so each one checks that what it wrote is still the truth."""
        while snapshot := self.latest():
            wanted = views_sql(snapshot, self.runs()).encode()
            if self.root.exists("views.sql") and self.root.read("views.sql") == wanted:
                return
            self.root.write("views.sql", wanted)

    def write_table(self, kind: str, table: pa.Table) -> Table:
        """A table that is small enough to write anew whenever it changes."""
        return Table(kind, (shards.write_shard(self.root, f"shards/{kind}", table),))

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        parts = self.with_repairs(table, lambda table: [shards.read(self.root, s.path, columns) for s in table.shards])
        if parts:
            return pa.concat_tables(parts)
        empty = SCHEMAS[table.kind].empty_table()
        return empty.select(columns or empty.column_names)

    def with_repairs[Result](self, table: Table, read: Callable[[Table], Result]) -> Result:
        """A shard that was made again may have a new name, which the snapshots that runs pin do not know.

        Rows are keyed by content, so the latest table that was made in the same way serves as well.
        """
        try:
            return read(table)
        except shards.DamagedError:
            alike = (t for t in self.snapshot().tables.values() if (t.kind, t.made_by) == (table.kind, table.made_by))
            repaired = next(alike, table) if "revision" in table.made_by and not table.imported else table
            if repaired == table:
                raise
        return read(repaired)

    def abandoned(self) -> dict[str, int]:
        """The half-written files of killed processes, and their sizes. Ask while holding the build lock."""
        root, found = Path(self.root.url), {}
        for path in root.rglob(f".{'[0-9a-f]' * 32}{PARTIAL}") if self.root.local else ():
            with suppress(FileNotFoundError):
                relative, stat = path.relative_to(root), path.stat()
                # Training writes beside a build, in its own folder and to `views.sql`.
                beside = relative.parts[0] in ("runs", path.name)
                if not beside or time.time() - stat.st_mtime > _SECONDS_TO_WRITE:
                    found[relative.as_posix()] = stat.st_size
        return found

    def _files_beside(self, paths: set[str]) -> set[str]:
        folders = {path.rpartition("/")[0] for path in paths}
        return {f"{folder}/{name}" for folder in folders for name in self.root.names(folder)}

    def runs(self) -> list[Run]:
        found = (Run(self.root / "runs" / name) for name in self.root.names("runs"))
        return [run for run in found if run.exists()]

    def run(self, name: str) -> Run:
        """A run that exists."""
        run = self.place_for_run(name)
        if not run.exists():
            known = ", ".join(run.name for run in self.runs()) or "none"
            raise DataError(f"{self} has no run {name!r}. Its runs: {known}")
        return run

    def place_for_run(self, name: str) -> Run:
        return Run(self.root / "runs" / checked_name(name))


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[^\W_][\w.+-]{0,119}", name):
        raise DataError(f"{name!r} cannot be a name. Use up to 120 letters, digits, dots, dashes and underscores")
    return name
