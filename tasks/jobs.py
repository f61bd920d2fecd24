"""One shard's work: read the inputs, run a step's model on every core, write the shard."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import pyarrow as pa
from PIL.Image import Image

from ..storage.folder import Folder
from ..storage.images import UnreadableError, load_image, read_image
from ..storage.keys import key_of
from ..storage.shards import Shard, to_table, write_shard
from ..storage.store import Store
from .step import ComputeSettings, Step

Item = tuple[str, str]  # a key, and a picture's path or a caption's text
_LIBRARIES = ("capmill", "torch", "open-clip-torch", "transformers", "pillow", "hanta")
_GPU_STREAMS = 8


@dataclass(frozen=True)
class Job:
    step: Step
    items: tuple[Item, ...]
    store: Store
    pictures: Folder
    compute: ComputeSettings


class Done(NamedTuple):
    shard: Shard | None
    failed: dict[str, str]  # the reason, by key


def run_job(job: Job) -> Done:
    step, items, compute = job.step, job.items, job.compute
    model, size = step.load(compute), _batch_size(step, compute)
    failed: dict[str, str] = {}
    if step.reads == "captions":
        items = sorted(items, key=lambda item: len(item[1].split()) + len(item[1]) / 100)

    def run(batch: Sequence[Item]) -> list[pa.Table]:
        nonlocal size
        if len(batch) > size:
            return [table for part in in_batches(batch, size) for table in run(part)]
        # Pictures are decoded as the model asks for them, so that only one is held at its full size.
        pictures = (_picture(job.pictures, *item) for item in batch)
        try:
            columns = model(pictures if step.reads == "images" else [caption for _, caption in batch])
            return [to_table(step.kind, {"key": [key for key, _ in batch], **columns})]
        except UnreadableError as error:
            if len(batch) > 1:
                return [table for item in batch for table in run([item])]
            failed[batch[0][0]] = str(error)
            return []
        except RuntimeError as error:
            if len(batch) == 1 or type(error).__name__ != "OutOfMemoryError":
                raise
        size = min(size, len(batch) // 2)
        return run(batch)

    batches = in_batches(items, size)
    with _streams(step, compute, len(batches)) as each:
        tables = [table for made in each(run, batches) for table in made]
    if not tables:
        return Done(None, failed)
    return Done(write_shard(job.store.root, step.folder, pa.concat_tables(tables), _made_on(step, compute)), failed)


def _picture(folder: Folder, key: str, path: str) -> Image:
    content = read_image(folder, path)
    if key_of(content) != key:
        raise UnreadableError("the file changed during the build; the next build will take it")
    return load_image(content)


def in_batches(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _batch_size(step: Step, compute: ComputeSettings) -> int:
    on_gpu = step.uses_torch and compute.hardware().device.type != "cpu"
    return compute.batch or step.batches[on_gpu]


@contextmanager
def _streams(step: Step, compute: ComputeSettings, batches: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` in which each core decodes and runs whole batches of its own.

    On a CPU that beats sharing each matrix product among the cores, and keeps them busy while others decode.
    On a GPU the threads decode, and queue work for the one device.
    """
    if not step.uses_torch or batches == 1:
        yield map
        return
    import torch

    cores = torch.get_num_threads()
    on_cpu = compute.hardware().device.type == "cpu"
    streams = min(batches, cores if on_cpu else min(os.cpu_count() or 1, _GPU_STREAMS))
    pool = ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(max(1, cores // streams),))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _made_on(step: Step, compute: ComputeSettings) -> str:
    hardware = compute.hardware() if step.uses_torch else "cpu"
    return f"{hardware}, batch {_batch_size(step, compute)}, {_versions()}"


@cache
def _versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
