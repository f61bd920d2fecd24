"""The tables of the next snapshot, as a build puts them together, and the account of that work."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...storage.health import Health
from ...storage.shards import Shard
from ...storage.snapshots import Table
from ...storage.store import Store
from ..settings import differences
from .plan import Plan, plan
from .summary import Work

log = logging.getLogger(__name__)


class Draft:
    def __init__(self, store: Store, published: dict[str, Table], verify: bool, dry_run: bool) -> None:
        self.store, self.published, self.dry_run = store, published, dry_run
        self.health = Health(store, thorough=verify)
        self.tables = dict(published)
        self.work: list[Work] = []
        self.notes: list[str] = []

    def plan(self, name: str, folder: str, keys: set[str]) -> Plan:
        return plan(self.store, folder, keys, self.published.get(name), self.health)

    def start(self, name: str, kind: str, folder: str, made_by: dict[str, Any], keys: set[str]) -> set[str]:
        """Starts a table from the shards that can be kept, and returns the keys that they lack."""
        found, before = self.plan(name, folder, keys), self.published.get(name)
        self._discard(found.damaged)
        self.tables[name] = Table(kind, tuple(found.kept), made_by)
        why = _changes(before, made_by) or ("damaged shards" if found.damaged else "new or changed content")
        self.account(Work(name, len(found.missing), len(keys) - len(found.missing), why if found.missing else ""))
        return found.missing

    def extend(self, name: str, written: Iterable[Shard]) -> None:
        """In an order that does not depend on which worker finished first."""
        table = self.tables[name]
        self.tables[name] = replace(table, shards=(*table.shards, *sorted(written, key=lambda shard: shard.path)))

    def account(self, work: Work) -> None:
        """A task that is tried again replaces its earlier line."""
        self.work = [*(earlier for earlier in self.work if earlier.table != work.table), work]

    def damaged(self, names: Iterable[str]) -> list[str]:
        paths = (shard.path for name in names if name in self.published for shard in self.published[name].shards)
        return [path for path in paths if not self.health.is_sound(path)]

    def discard_damaged(self, names: Iterable[str]) -> bool:
        """Clears the way for these tables to be written again. Returns whether any was damaged."""
        self._discard(damaged := self.damaged(names))
        return bool(damaged)

    def warn(self, note: str) -> None:
        self.notes.append(note)
        log.warning(note)

    def _discard(self, damaged: list[str]) -> None:
        for path in damaged:
            self.warn(f"{path} is damaged or missing, and {'would be' if self.dry_run else 'is'} made again.")
            if not self.dry_run:
                self.health.discard(path)


def _changes(before: Table | None, made_by: dict[str, Any]) -> str:
    if before is None:
        return "first build"
    if before.made_by.get("model") != made_by.get("model"):
        return "the model is new"
    return "; ".join(differences(before.made_by, made_by))
