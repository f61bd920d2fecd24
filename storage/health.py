"""Finds damaged shards. A shard is named by the hash of its bytes, and is hashed again only once touched."""

import json
from collections.abc import Iterable
from contextlib import suppress

from .shards import is_intact
from .snapshots import Snapshot
from .store import Store

_STAMPS = "cache/shards.json"


class Health:
    def __init__(self, store: Store, thorough: bool = False) -> None:
        self.store = store
        self.checked: dict[str, str] = {}
        if not thorough:
            with suppress(FileNotFoundError, ValueError, TypeError):
                self.checked = dict(json.loads(store.root.read(_STAMPS)))
        self.stamps = self._stamps()
        self.saved = dict(self.checked)

    def is_sound(self, path: str) -> bool:
        """Files that appeared after this object was made are the running build's own, and are sound."""
        if path not in self.stamps:
            return self.store.root.exists(path)
        if self.checked.get(path) != self.stamps[path] and is_intact(self.store.root, path):
            self.checked[path] = self.stamps[path]
        return self.checked.get(path) == self.stamps[path]

    def discard(self, path: str) -> None:
        self.store.root.remove(path)
        self.stamps.pop(path, None)

    def remember(self, written: Iterable[str]) -> None:
        """Saves what was found sound, with the files that were just written."""
        stamps = self._stamps()
        self.checked |= {path: stamps[path] for path in written if path not in self.stamps and path in stamps}
        self.checked = {path: stamp for path, stamp in self.checked.items() if path in stamps}
        if self.checked != self.saved:
            self.store.root.write(_STAMPS, json.dumps(self.checked).encode())

    def _stamps(self) -> dict[str, str]:
        return {
            f"{top}/{path}": stat.stamp
            for top in ("shards", "imports")
            for path, stat in (self.store.root / top).walk().items()
        }


def damage(store: Store, snapshot: Snapshot, thorough: bool) -> dict[str, str]:
    """Each damaged or missing file of a snapshot and of the runs, with what can be done about it."""
    health, lost = Health(store, thorough), "it cannot be remade; restore it from a copy"
    paths = [shard.path for table in snapshot.tables.values() for shard in table.shards]
    rebuild = f"`capmill build{' --verify' * thorough}` makes it again"
    found = {path: rebuild if path.startswith("shards/") else lost for path in paths if not health.is_sound(path)}
    return found | {f"runs/{run.name}/{file}": lost for run in store.runs() for file in run.damaged_files(thorough)}
