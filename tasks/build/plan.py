"""What a step has left to do. The store's files decide it, so work that was never published still counts."""

from dataclasses import dataclass, field

from ...storage import shards
from ...storage.health import Health
from ...storage.shards import Shard
from ...storage.snapshots import Table
from ...storage.store import Store


@dataclass
class Plan:
    missing: set[str]  # keys
    kept: list[Shard] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


def plan(store: Store, folder: str, keys: set[str], published: Table | None, health: Health) -> Plan:
    """Chooses shards that hold the wanted keys and never the same key twice, the published ones first."""
    listed = [shard.path for shard in published.shards if shard.path.startswith(folder)] if published else []
    others = sorted({f"{folder}/{name}" for name in store.root.names(folder)} - set(listed))
    result, taken = Plan(set(keys)), set[str]()
    for path in listed + others:
        if not result.missing:
            break
        if not health.is_sound(path):
            result.damaged.append(path)
            continue
        shard, held = shards.inspect(store.root, path)
        if not result.missing.isdisjoint(held) and taken.isdisjoint(held):
            result.kept.append(shard)
            result.missing.difference_update(held)
            taken.update(held)
    return result
