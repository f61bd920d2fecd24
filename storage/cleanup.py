"""Merges small shards, and deletes what nothing needs."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from . import shards
from .errors import DataError
from .health import Health
from .runs import Run
from .shards import Shard
from .snapshots import Snapshot, Table
from .store import Store

SHARD_BYTES = 32 * 2**20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collected:
    merged: int
    snapshots: int
    files: int
    size: int
    runs: Sequence[str]
    dry_run: bool

    def __str__(self) -> str:
        runs = f", and the runs {', '.join(self.runs)}" if self.runs else ""
        merge, delete = ("Would merge", "delete") if self.dry_run else ("Merged", "deleted")
        return (
            f"{merge} {self.merged:,} shards; {delete} {self.snapshots:,} snapshots and {self.files:,} files "
            f"({self.size / 1e6:,.1f} MB){runs}."
        )


def collect(
    store: Store, keep: int, runs: Sequence[str] = (), imports: Sequence[str] = (), dry_run: bool = False
) -> Collected:
    """Keeps the last snapshots, the named ones, and those that runs pin. Imported features go only by name."""
    store.snapshot()
    for run in map(store.run, runs):
        if run.is_live():
            raise DataError(f"{run.name} is being trained, so it cannot be deleted")
    with store.build_lock():
        # Counted before merging publishes another, so that what was the latest a moment ago is always kept.
        kept = set(store.numbers()[-keep:]) | set(store.names().values()) | _pinned(store, runs)
        doomed = {path for name in imports for path in _release_import(store, name, runs, dry_run)}
        merged = _merge(store, store.snapshot(), dry_run)
        for run in map(store.run, () if dry_run else runs):
            run.folder.remove("run.json")
            store.refresh_views()
            if left := run.delete():
                log.warning("%s also holds files that capmill did not write, which stay: %s", run.folder, left[0])
        # Merging takes a while, and training may have started meanwhile.
        kept |= _pinned(store, runs) | {store.numbers()[-1]}
        kept |= {fuller.number for fuller in store.fuller_than(store.snapshot())}
        listed = {number: _shards(store, number) for number in store.numbers()}
        old = [number for number, paths in listed.items() if number not in kept or not paths.isdisjoint(doomed)]
        needed = listed[max(listed)].union(*(listed[number] for number in listed.keys() - old))
        unused = _unused(store, needed, set().union(*listed.values()), doomed)
        if not dry_run:
            store.refresh_views()
            # Manifests go first, so that no snapshot is ever listed without its shards.
            for path in [*(f"snapshots/{number:06}.json" for number in old), *unused]:
                store.root.remove(path)
    return Collected(merged, len(old), len(unused), sum(unused.values()), runs, dry_run)


def _pinned(store: Store, deleted_runs: Sequence[str]) -> set[int]:
    """A run that is just starting has not yet said which snapshot it reads, so it pins them all."""
    runs = [Run(store.root / "runs" / name) for name in store.root.names("runs") if name not in deleted_runs]
    if any(not run.exists() and run.is_live() for run in runs if not run.folder.is_file()):
        return set(store.numbers())
    return {run.record().snapshot for run in runs if run.exists()}


def _unused(store: Store, needed: set[str], listed: set[str], doomed: set[str]) -> dict[str, int]:
    """A file is ours if a manifest lists it, or if it is named by the hash of its bytes. Any other stays."""
    sizes = {f"shards/{path}": stat.size for path, stat in (store.root / "shards").walk().items()}
    unused = {path: size for path, size in sizes.items() if path not in needed and shards.is_shard(path)}
    unused = {path: size for path, size in unused.items() if path in listed or shards.is_intact(store.root, path)}
    return unused | {path: store.root.size(path) for path in doomed} | store.abandoned()


def _shards(store: Store, number: int) -> set[str]:
    return {shard.path for table in store.snapshot(number).tables.values() for shard in table.shards}


def _release_import(store: Store, name: str, deleted_runs: Sequence[str], dry_run: bool) -> list[str]:
    """Publishes a snapshot without these features, and returns their files."""
    latest = store.snapshot()
    imported = [view for view, table in latest.tables.items() if table.imported]
    # A killed import leaves a folder that no snapshot lists.
    if name not in (
        known := sorted({*imported, *(path.partition("/")[0] for path in (store.root / "imports").walk())})
    ):
        raise DataError(f"{store} has no imported features called {name}. It has: {', '.join(known) or 'none'}")
    files = list(filter(shards.is_shard, (f"imports/{name}/{file}" for file in store.root.names(f"imports/{name}"))))
    pins = {f"run {r.name}": r.record().snapshot for r in store.runs() if r.name not in deleted_runs}
    for holder, number in (pins | {f"snapshot name {n}": number for n, number in store.names().items()}).items():
        if not _shards(store, number).isdisjoint(files):
            raise DataError(f"The {holder} pins a snapshot that holds {name}. Remove that first")
    if name in imported and not dry_run:
        store.publish(replace(latest, tables={n: t for n, t in latest.tables.items() if n != name}), latest)
    return files


def _merge(store: Store, snapshot: Snapshot, dry_run: bool) -> int:
    tables, count, health = dict(snapshot.tables), 0, Health(store)
    keys = {name: store.read(snapshot.tables[name], ["key"])["key"] for name in ("images", "captions")}
    for name, table in snapshot.tables.items():
        if not table.rows_of or table.imported:
            continue
        live = shards.among("key", keys[table.rows_of])
        groups = list(_groups(store, table, live))
        count += sum(map(len, groups))
        if not dry_run:
            rest = [shard for shard in table.shards if not any(shard in group for group in groups)]
            tables[name] = replace(table, shards=(*rest, *filter(None, (_joined(store, g, live) for g in groups))))
    if count and not dry_run:
        store.publish(replace(snapshot, tables=tables), snapshot)
        health.remember(shard.path for table in tables.values() for shard in table.shards)
    return count


def _groups(store: Store, table: Table, live: pc.Expression) -> Iterator[list[Shard]]:
    """Shards worth writing again as one: small ones together, and any that is mostly rows that nothing uses."""
    groups: list[list[tuple[Shard, float]]] = [[]]
    for shard in table.shards:
        share = len(shards.read(store.root, shard.path, ["key"]).filter(live)) / shard.rows
        if shard.size < SHARD_BYTES / 4 or share < 0.5:
            if sum(other.size * used for other, used in groups[-1]) >= SHARD_BYTES:
                groups.append([])
            groups[-1].append((shard, share))
    for group in groups:
        if len(group) > 1 or any(share < 0.5 for _, share in group):
            yield [shard for shard, _ in group]


def _joined(store: Store, group: list[Shard], live: pc.Expression) -> Shard | None:
    rows = pa.concat_tables(shards.read(store.root, shard.path).filter(live) for shard in group).sort_by("key")
    made_on = "; ".join(sorted({part for shard in group for part in shard.made_on.split("; ")}))
    return shards.write_shard(store.root, group[0].path.rpartition("/")[0], rows, made_on) if len(rows) else None
