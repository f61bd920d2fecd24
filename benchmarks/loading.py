"""The training loader, shuffling, against a compressed npz per image, for each size of row group."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from capmill.models.device import keep_freed_memory
from capmill.storage import shards
from capmill.storage.snapshots import Table
from capmill.storage.store import Store
from capmill.training.inputs import InputLoader

from .generated import grids
from .harness import table

BATCH, IMAGES, SHARD_ROWS, NPZ_FILES = 50, 8192, 512, 1000


def forget(files: Iterable[Path]) -> None:
    """Drops these files, and no others, from the page cache."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def epoch(loader: InputLoader) -> int:
    batches = np.array_split(loader.shuffled(np.random.default_rng(0)), loader.count // BATCH)
    for _ in loader.stream(batches, torch.device("cpu")):
        pass
    return loader.count


def npz_epoch(files: list[Path]) -> int:
    for batch in np.array_split(np.random.default_rng(0).permutation(len(files)), len(files) // BATCH):
        torch.from_numpy(np.stack([np.load(files[index])["feat"] for index in batch]))
    return len(files)


def rates(read: Callable[[], int], files: list[Path]) -> list[int]:
    """Images a second, from the disk and then from the page cache."""
    keep_freed_memory()  # as the training loop does
    forget(files)
    found = []
    for _ in ("cold", "warm"):
        start = time.perf_counter()
        found.append(round(read() / (time.perf_counter() - start)))
    return found


def npz_rates(folder: Path) -> list[int]:
    files = [folder / f"{number}.npz" for number in range(NPZ_FILES)]
    for path, grid in zip(files, grids(NPZ_FILES), strict=True):
        np.savez_compressed(path, feat=grid)
    return rates(lambda: npz_epoch(files), files)


def shard_rates(folder: Path, group_rows: int, grid: np.ndarray) -> list[int]:
    shards.TENSOR_GROUP_ROWS = group_rows
    store, keys = Store.at(folder), [f"{number:032}" for number in range(IMAGES)]
    parts = (
        shards.to_table("clip", {"key": keys[n : n + SHARD_ROWS], "grid": grid}) for n in range(0, IMAGES, SHARD_ROWS)
    )
    clip = Table("clip", tuple(shards.write_shard(store.root, "shards", part) for part in parts))
    loader = InputLoader(store, {"clip": clip}, ["grid"], pa.table({"key": keys, "image_id": keys}))
    found = rates(lambda: epoch(loader), list(folder.rglob("*.parquet")))
    store.root.remove("shards")
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        grid, usual = grids(SHARD_ROWS), npz_rates(Path(folder))
        found = {"compressed npz": usual}
        found |= {f"{rows} rows a group": shard_rates(Path(folder), rows, grid) for rows in (1, 4, 8, 16, 32, 64)}
    rows = [
        [name, f"{cold:,}", f"{warm:,}", f"{cold / usual[0]:.1f}", f"{warm / usual[1]:.1f}"]
        for name, (cold, warm) in found.items()
    ]
    table(["49x768 float16", "images/s, cold", "warm", "times npz, cold", "warm"], rows)


if __name__ == "__main__":
    main()
