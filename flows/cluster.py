"""Where a build's shards run: one after another here, or on Dask workers."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from prefect import task
from prefect.futures import as_completed

from ..storage.errors import DataError
from ..tasks.build.jobs import Advance, Done, Job, run_job
from .retries import TASK_OPTIONS

Runner = Callable[[list[Job], Advance], Iterator[Done]]


@task(name="shard", **TASK_OPTIONS)
def shard(work: Callable[[], Done]) -> Done:
    """Takes a call, because Prefect and Dask would each walk through a job's items, and rebuild it."""
    return work()


@contextmanager
def shard_runner(cluster: str | None) -> Iterator[Runner]:
    """Workers start with the first job, so a build with nothing to do starts none."""
    with ExitStack() as stack:
        started: list[Any] = []

        def run(jobs: list[Job], advance: Advance) -> Iterator[Done]:
            for done in results(jobs):
                advance((done.shard.rows if done.shard else 0) + len(done.failed))
                yield done

        def results(jobs: list[Job]) -> Iterator[Done]:
            named = [(shard.with_options(task_run_name=job.step.name), partial(run_job, job)) for job in jobs]
            if cluster is None or not jobs:
                return (each(work) for each, work in named)
            started[:] = started or [_connected(stack, cluster)]
            return map(_result, as_completed([started[0].submit(each, {"work": work}) for each, work in named]))

        yield run


def _connected(stack: ExitStack, cluster: str) -> Any:
    runner, environment = stack.enter_context(_dask(cluster)), dict(os.environ)
    try:
        runner.client  # noqa: B018
    except (OSError, ValueError) as error:
        raise DataError(f"Dask cannot be reached at {cluster}: {error}. Check compute.cluster") from error
    # Starting local workers sets OMP_NUM_THREADS=1 here too, which would slow the concepts and the training.
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    return runner


def _result(future: Any) -> Done:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker as error:
        raise DataError(
            "One Dask worker after another died on the same shard, most likely for want of memory. Give them more, "
            "or lower compute.batch or compute.shard_rows, and build again; finished shards are kept"
        ) from error


def _dask(cluster: str) -> Any:
    try:
        from distributed import Nanny, Scheduler, SpecCluster
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise DataError("compute.cluster needs Dask. Install capmill's dask extra") from None
    if "://" in cluster:
        return DaskTaskRunner(address=cluster)
    # Dask would otherwise listen on every interface.
    private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # A worker's own streams use its cores, so it takes one shard at a time.
    options = private | {"nthreads": 1, "memory_limit": 0}
    workers = {n: {"cls": Nanny, "options": options | {"env": env}} for n, env in enumerate(_environments(cluster))}
    specification = {"workers": workers, "scheduler": {"cls": Scheduler, "options": private}}
    return DaskTaskRunner(cluster_class=SpecCluster, cluster_kwargs=specification)


def _environments(cluster: str) -> list[dict[str, str]]:
    from dask.system import CPU_COUNT

    places = [{"CUDA_VISIBLE_DEVICES": name} for name in _gpus()] if cluster == "gpus" else [{}] * int(cluster)
    threads = str(max(1, CPU_COUNT // len(places)))
    return [place | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads} for place in places]


def _gpus() -> list[str]:
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if not count:
        raise DataError("compute.cluster is gpus, and PyTorch finds no GPU. Give a number of workers instead")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
