"""What a step has left to do. The store's files decide it, so work that was never published still counts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...storage import shards
from ...storage.health import Health
from ...storage.shards import Shard
from ...storage.snapshots import Table


@dataclass
class Plan:
    missing: set[str]  # keys
    reused: int
    kept: list[Shard]
    damaged: list[str]


def plan(health: Health, folder: str, keys: pa.ChunkedArray, published: Table | None) -> Plan:
    """Chooses shards that hold the wanted keys and never the same key twice, the published ones first."""
    root = health.store.root
    listed = [shard for shard in published.shards if shard.path.startswith(folder)] if published else []
    sound = [shard for shard in listed if health.is_sound(shard.path)]
    columns = [shards.read(root, shard.path, ["key"])["key"] for shard in sound]
    held = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    rows = pc.index_in(keys, held)  # pyright: ignore[reportAttributeAccessIssue]
    is_wanted = np.zeros(len(held), bool)
    is_wanted[rows.drop_null().to_numpy()] = True
    by_shard = np.split(is_wanted, np.cumsum([shard.rows for shard in sound], dtype=int))
    kept = [shard for shard, wanted in zip(sound, by_shard, strict=False) if wanted.any()]
    result = Plan(set(keys.filter(rows.is_null()).to_pylist()), int(is_wanted.sum()), kept, [])
    if not result.missing:
        return result

    result.damaged = [shard.path for shard in listed if not health.is_sound(shard.path)]
    present = {f"{folder}/{name}" for name in root.names(folder)}
    unpublished = sorted(filter(shards.is_shard, present - {shard.path for shard in listed}))
    taken = set(held.to_pylist()) if unpublished else set()
    for path in unpublished:
        if not result.missing:
            break
        if not health.is_sound(path):
            result.damaged.append(path)
            continue
        shard, its_keys = shards.inspect(root, path)
        useful = result.missing.intersection(its_keys)
        if useful and taken.isdisjoint(its_keys):
            result.kept.append(shard)
            result.missing -= useful
            result.reused += len(useful)
            taken.update(its_keys)
    return result
