"""One shard's work: read the inputs, run a step's model on every core, write the shard."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import pyarrow as pa
from PIL.Image import Image

from ...models import user_code
from ...models.errors import ModelError
from ...storage.folder import Folder
from ...storage.images import UnreadableError, load_image, read_image
from ...storage.keys import key_of
from ...storage.shards import Shard, to_table, write_shard
from ...storage.store import Store
from .step import ComputeSettings, Model, Report, Step, no_report

type Item = tuple[str, str]  # a key, and a picture's path, a caption's text, or the key again
type Advance = Callable[[int], None]  # is told of each batch's number of rows, from any thread
_LIBRARIES = ("capmill", "torch", "open-clip-torch", "transformers", "openvino", "pillow", "hanta")
_GPU_STREAMS = 8
# PyTorch's allocator, CUDA itself, cuBLAS and cuDNN each say it in their own way.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|ALLOCATION_FAILED")


@dataclass(frozen=True)
class Job:
    step: Step
    items: tuple[Item, ...]
    store: Store
    pictures: Folder
    compute: ComputeSettings
    code: tuple[str, ...] = field(default_factory=lambda: tuple(user_code.permitted()))  # for a Dask worker


class Done(NamedTuple):
    shard: Shard | None
    failed: dict[str, str]  # the reason, by key


def run_here(jobs: list[Job], advance: Advance) -> Iterable[Done]:
    return (run_job(job, advance) for job in jobs)


class Workers(NamedTuple):
    """Where a build's shards run, and who hears of their progress."""

    run: Callable[[list[Job], Advance], Iterable[Done]] = run_here
    report: Report = no_report


def run_job(job: Job, advance: Advance = lambda rows: None) -> Done:
    rows, failed = compute_rows(job, advance)
    shard = None if rows is None else write_shard(job.store.root, job.step.folder, rows, _made_on(job))
    return Done(shard, failed)


def compute_rows(job: Job, advance: Advance = lambda rows: None) -> tuple[pa.Table | None, dict[str, str]]:
    """The step's rows for the items that it can use, if there are any, and the reason for each of the others."""
    user_code.permit(job.code)
    step, items, compute = job.step, job.items, job.compute
    if step.reads == "captions":
        # CLIP computes a beginning that several captions of a batch share only once.
        items = sorted(items, key=lambda item: item[1].lower())
    runner = _Batches(job, step.load(compute), _batch_size(step, compute), advance)
    batches = in_batches(items, runner.size)
    with _streams(step, compute, len(batches)) as (each, streams):
        if lacking := -len(batches) % streams:  # smaller ones, so that the streams finish together
            batches = in_batches(items, -(-len(items) // (len(batches) + lacking)))
        made = list(each(runner.try_to_run, batches))
    # What did not fit beside the other streams' batches may fit alone.
    tables = [t for batch, done in zip(batches, made, strict=True) for t in (done or runner.run(batch))]
    return pa.concat_tables(tables) if tables else None, runner.failed


class _NoRoomError(ModelError):
    pass


@dataclass
class _Batches:
    """Runs a model on batches. It sets unreadable pictures aside, and halves the batch when memory runs out."""

    job: Job
    model: Model
    size: int
    advance: Advance
    failed: dict[str, str] = field(default_factory=dict)

    def try_to_run(self, batch: Sequence[Item]) -> list[pa.Table] | None:
        with suppress(_NoRoomError):
            return self.run(batch)

    def run(self, batch: Sequence[Item]) -> list[pa.Table]:
        step, batch = self.job.step, [item for item in batch if item[0] not in self.failed]
        if len(batch) > self.size or not batch:
            return [table for part in in_batches(batch, self.size) for table in self.run(part)]
        # Pictures are decoded as the model asks for them, so that only one is held at its full size.
        pictures = (_picture(self.job.pictures, *item) for item in batch)
        keys, values = map(list, zip(*batch, strict=True))
        try:
            columns = self.model(step.feed(keys, pictures) if step.reads == "images" else values)
            table = to_table(step.schema, {"key": keys, **columns})
            self.advance(len(batch))
            return [table]
        except UnreadableError as error:
            if len(batch) > 1:
                return [table for item in batch for table in self.run([item])]
            self.failed[batch[0][0]] = str(error)
            self.advance(1)
            return []
        except RuntimeError as error:
            if not _OUT_OF_MEMORY.search(str(error)):
                raise
        # Outside the handler, whose traceback would keep the failed batch's tensors on the GPU.
        if len(batch) == 1:
            raise _NoRoomError(
                f"The GPU is out of memory for {step.name}, even with a batch of one. Free some, choose a smaller "
                "model or size, or use --set compute.device=cpu"
            )
        self.size = min(self.size, len(batch) // 2)
        return self.run(batch)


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
def _streams(step: Step, compute: ComputeSettings, batches: int) -> Iterator[tuple[Callable[..., Iterator[Any]], int]]:
    """A `map` in which each core decodes and runs whole batches of its own, and how many streams it has.

    On a CPU that beats sharing each matrix product among the cores, and keeps them busy while others decode.
    On a GPU the threads decode, and queue work for the one device.
    """
    if not step.uses_torch or batches == 1:
        yield map, 1
        return
    import torch

    from ...models.device import keep_freed_memory

    keep_freed_memory()
    cores = torch.get_num_threads()
    on_cpu = compute.hardware().device.type == "cpu"
    streams = min(batches, cores if on_cpu else min(os.cpu_count() or 1, _GPU_STREAMS))
    pool = ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(max(1, cores // streams),))
    try:
        yield pool.map, streams
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _made_on(job: Job) -> str:
    step, compute = job.step, job.compute
    hardware = compute.hardware() if step.uses_torch else "cpu"
    return f"{hardware}, batch {_batch_size(step, compute)}, {_versions()}"


@cache
def _versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
