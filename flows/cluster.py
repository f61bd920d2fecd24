"""A build's shards on Dask workers."""

import itertools
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event, Lock
from typing import Any

from ..storage.errors import DataError
from ..tasks.build.jobs import Advance, Done, Job
from .wrappers import StoppedError

_SECONDS_BETWEEN_LOOKS = 0.1


class Cluster(ExitStack):
    """Several stages may use it at once. Workers start with the first job, so a build with nothing to do has none."""

    def __init__(self, setting: str) -> None:
        super().__init__()
        self.setting = setting  # compute.cluster
        self.stopping = Event()
        self._connecting = Lock()
        self._client: Any = None
        self._turns = itertools.count()

    def run(self, jobs: list[Job], advance: Advance) -> Iterator[Done]:
        client = self._connected()
        topic = f"capmill-{uuid.uuid4().hex}"
        rows_left = [len(job.items) for job in jobs]
        told = sum(rows_left)

        def count(event: tuple[float, tuple[int, int]]) -> None:
            number, rows = event[1]
            rows_left[number] = max(0, rows_left[number] - rows)

        client.subscribe_topic(topic, count)
        waiting = self._submit(jobs, topic)
        try:
            while waiting:
                if self.stopping.wait(_SECONDS_BETWEEN_LOOKS):
                    raise StoppedError
                for number in [number for number, future in waiting.items() if future.done()]:
                    yield self._result(waiting.pop(number))
                left = sum(rows_left[number] for number in waiting)
                if left < told:
                    advance(told - left)
                    told = left
        finally:
            waiting.clear()  # Dask drops the work of futures that nobody holds
            with suppress(Exception):  # the scheduler may be gone
                client.unsubscribe_topic(topic)

    def _submit(self, jobs: list[Job], topic: str) -> dict[int, Any]:
        from .dask_worker import run_on_worker

        # Workers finish one step's shards before they take another's, so that each loads a model once.
        priority = -next(self._turns)
        folders = os.pathsep.join(_folders_of(jobs[0].code))
        return {
            number: self._client.submit(
                run_on_worker,
                *(pickle.dumps(job), folders, topic, number, self._is_address),
                key=f"{job.step.name}-{uuid.uuid4().hex}",
                priority=priority,
            )
            for number, job in enumerate(jobs)
        }

    @property
    def _is_address(self) -> bool:
        return "://" in self.setting

    def _connected(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise DataError("compute.cluster needs Dask. Install capmill's dask extra") from None
        with self._connecting:
            if self._client is None:
                try:
                    scheduler = self.setting if self._is_address else self._start_workers()
                    self._client = self.enter_context(Client(scheduler, set_as_default=False))
                except (OSError, ValueError) as error:
                    message = f"Dask cannot be reached at {self.setting}: {error}. Check compute.cluster"
                    raise DataError(message) from error
        return self._client

    def _start_workers(self) -> Any:
        from distributed import Nanny, Scheduler, SpecCluster

        # Dask would otherwise listen on every interface.
        private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        # Dask would log each connection, and a traceback for an error that the build reports itself.
        quiet: dict[str, Any] = {"silence_logs": logging.CRITICAL}
        # A worker's own streams use its cores, so it takes one shard at a time.
        options = private | quiet | {"nthreads": 1, "memory_limit": 0}
        workers = {
            number: {"cls": Nanny, "options": options | {"env": environment}}
            for number, environment in enumerate(_environments(self.setting))
        }
        before = dict(os.environ)
        scheduler = {"cls": Scheduler, "options": private}
        started = self.enter_context(SpecCluster(workers, scheduler, **quiet))
        # Starting them sets OMP_NUM_THREADS=1 here too, which would slow the concepts and the training.
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
        return started

    def _result(self, future: Any) -> Done:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            raise DataError(
                "One Dask worker after another died on the same shard, most likely for want of memory. Give them "
                "more, or lower compute.batch or compute.shard_rows, and build again; finished shards are kept"
            ) from error
        except CancelledError as error:
            message = f"The Dask scheduler at {self.setting} was lost. Build again; finished shards are kept"
            raise DataError(message) from error


def _folders_of(modules: tuple[str, ...]) -> list[str]:
    """Where the user's modules were found here. A worker looks there too, after its own places."""
    tops = {module.partition(".")[0] for module in modules}
    places = (Path(place).resolve() for place in sys.path)
    return [str(p) for p in places if any((p / top).is_dir() or (p / f"{top}.py").exists() for top in tops)]


def _environments(cluster: str) -> list[dict[str, str]]:
    from dask.system import CPU_COUNT

    places = [{"CUDA_VISIBLE_DEVICES": name} for name in _gpus()] if cluster == "gpus" else [{}] * int(cluster)
    threads = str(max(1, CPU_COUNT // len(places)))
    return [place | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads} for place in places]


def _gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    if not count:
        raise DataError("compute.cluster is gpus, and PyTorch finds no GPU. Give a number of workers instead")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
