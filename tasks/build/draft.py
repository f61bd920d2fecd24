"""What passes along the graph's edges: the tables made so far on one branch, and the account of that work."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...storage.shards import Shard
from ...storage.snapshots import Table
from ..settings import differences
from .dataset import Dataset
from .plan import plan
from .summary import Summary, Work

if TYPE_CHECKING:
    from .build import Build

log = logging.getLogger(__name__)


class Draft:
    """Each stage gets its own, joined from those of the stages just before it, which it leaves as they are."""

    ingested: Dataset  # set by the first stage
    summary: Summary  # and by the last

    def __init__(self, build: "Build", parents: Sequence["Draft"]) -> None:
        self.build = build
        self.tables: dict[str, Table] = {}
        self.work: dict[str, Work] = {}  # by table
        self.failed: dict[str, dict[str, str]] = {}  # by stage: the reason for each key that it could not use
        self.notes = list(dict.fromkeys(note for parent in parents for note in parent.notes))
        for parent in parents:
            self.ingested = parent.ingested
            self.tables |= parent.tables
            self.work |= parent.work
            self.failed |= parent.failed

    @cached_property
    def dataset(self) -> Dataset:
        """What was ingested, less what the stages on this branch have rejected."""
        dataset = self.ingested
        for stage, reasons in self.failed.items():
            dataset = dataset.without(reasons, stage)
        return dataset

    def reject(self, stage: str, reasons: dict[str, str]) -> None:
        if reasons:
            self.failed[stage] = self.failed.get(stage, {}) | reasons
            self.dataset = self.dataset.without(reasons, stage)
            self.dataset.check_rejects(self.build.request.recipe.source.max_rejected)

    def start(self, name: str, kind: str, folder: str, made_by: dict[str, Any], keys: pa.ChunkedArray) -> set[str]:
        """Starts a table from the shards that can be kept, and returns the keys that they lack."""
        before = self.build.published.get(name)
        found = plan(self.build.health, folder, keys, before)
        self._discard(found.damaged)
        self.tables[name] = Table(kind, tuple(found.kept), made_by)
        why = _changes(before, made_by) or ("damaged shards" if found.damaged else "new or changed content")
        self.work[name] = Work(name, len(found.missing), found.reused, why if found.missing else "")
        return found.missing

    def extend(self, name: str, written: Iterable[Shard]) -> None:
        """In an order that does not depend on which worker finished first."""
        table = self.tables[name]
        self.tables[name] = replace(table, shards=(*table.shards, *sorted(written, key=lambda shard: shard.path)))

    def discard_damaged(self, names: Iterable[str]) -> bool:
        """Clears the way for these tables to be written again. Returns whether any was damaged."""
        damaged = self.build.damaged(names)
        self._discard(damaged)
        return bool(damaged)

    def warn(self, note: str) -> None:
        self.notes.append(note)
        log.warning(note)

    def _discard(self, damaged: list[str]) -> None:
        dry_run = self.build.request.dry_run
        for path in damaged:
            self.warn(f"{path} is damaged or missing, and {'would be' if dry_run else 'is'} made again.")
            if not dry_run:
                self.build.health.discard(path)


def _changes(before: Table | None, made_by: dict[str, Any]) -> str:
    if before is None:
        return "first build"
    if before.made_by.get("model") != made_by.get("model"):
        return "the model is new"
    return "; ".join(differences(before.made_by, made_by))
