"""A shard, as a Dask worker runs it. A worker imports no Prefect, and need not reach its server."""

import os
import pickle
import sys

import dask.config
from dask.system import CPU_COUNT
from distributed import Worker, get_client, get_worker
from distributed.comm.addressing import get_address_host

from ..tasks.build.jobs import Done, Job
from .retries import run_shard


def run_on_worker(pickled_job: bytes, code_folders: str, topic: str, number: int, choose_threads: bool) -> Done:
    """The job comes pickled, so that the scheduler imports no user's code, and Dask does not walk through its items.

    Each batch's number of rows is sent as an event of `topic`, with the shard's `number`.
    """
    worker = get_worker()
    sys.path += [folder for folder in code_folders.split(os.pathsep) if folder and folder not in sys.path]
    job: Job = pickle.loads(pickled_job)
    if choose_threads and job.step.uses_torch and _has_the_nannys_one_thread(worker):
        import torch

        torch.set_num_threads(_share_of_cores(worker))
    return run_shard(job, lambda rows: worker.log_event(topic, (number, rows)))


def _has_the_nannys_one_thread(worker: Worker) -> bool:
    """Dask's nanny sets OMP_NUM_THREADS=1, even over the shell's value. One set in Dask's config was meant."""
    chosen = {name.upper().replace("-", "_") for name in dask.config.get("distributed.nanny.environ")}
    return worker.nanny is not None and os.environ.get("OMP_NUM_THREADS") == "1" and "OMP_NUM_THREADS" not in chosen


def _share_of_cores(worker: Worker) -> int:
    """The machine's cores, divided among the shards that it may run at once, and no more than this worker may use."""
    host = get_address_host(worker.address)
    slots: dict[str, int] = get_client().nthreads()  # type: ignore
    at_once = sum(count for address, count in slots.items() if get_address_host(address) == host)
    return max(1, min(CPU_COUNT, (os.cpu_count() or 1) // max(1, at_once)))
