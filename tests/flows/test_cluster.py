import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import psutil
import pytest

from capmill.flows import cluster, progress
from capmill.flows.build import build_features
from capmill.storage.errors import DataError
from tests.small import TEXT, Source, assert_same, contents

pytest.importorskip("distributed")

# Run by each worker as it starts.
WITNESS = """
import os
from capmill.models.extractors import detr
from capmill.tasks.build import jobs

def noting(name, function):
    def noted(*arguments, **options):
        with open({log!r}, "a") as log:
            print(name, os.getpid(), file=log)
        return function(*arguments, **options)
    return noted

def dask_setup(worker):
    detr.Detr.__init__ = noting("load", detr.Detr.__init__)
    jobs.run_job = noting("shard", jobs.run_job)
"""


# Two stages that finish only if they run at once, and note how many threads torch has.
OWN_STAGES = """
import sys, time
from pathlib import Path
import pyarrow as pa
from capmill.api import DataError, Stage

class Left(Stage):
    table, other = "left_side", "right_side"
    columns = {"threads": pa.int32(), "prefect": pa.bool_()}
    uses_torch = True

    def compute(self, batch):
        import torch
        Path(__file__).with_name(self.table).touch()
        deadline = time.monotonic() + 300
        while not Path(__file__).with_name(self.other).exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return {"threads": [torch.get_num_threads()] * len(batch), "prefect": ["prefect" in sys.modules] * len(batch)}

class Right(Left):
    table, other = "right_side", "left_side"

class Alone(Left):
    table = other = "alone"

class Endless(Stage):
    table, columns = "endless", {"number": pa.int32()}

    def compute(self, batch):
        time.sleep(3600)

class Mistaken(Endless):
    table = "mistaken"

    def compute(self, batch):
        raise DataError("This stage cannot work")
"""
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def own_stages(tmp_path, monkeypatch):
    """In a folder that no worker starts in or has on its path."""
    (tmp_path / "sides.py").write_text(OWN_STAGES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPMILL_CODE", "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("sides", None)


def test_a_worker_started_by_hand_uses_its_cores_and_the_users_code(
    server, own_stages, tmp_path, start, wait_for, free_port, rows
):
    from dask.system import CPU_COUNT

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    scheduler = start("dask", "scheduler", "--port", port, *PRIVATE)
    worker = start("dask", "worker", address, "--nthreads", 1, *PRIVATE)
    wait_for(lambda: "Register worker" in scheduler.output())
    source, store = Source(tmp_path / "source", 3), tmp_path / "store"
    build_features(str(store), str(source), settings={"compute.cluster": address}, stages=["sides:Alone"])
    assert rows(store, "SELECT DISTINCT threads, prefect FROM alone") == [(CPU_COUNT, False)]
    for process in (worker, scheduler):
        process.terminate()


def test_a_cluster_that_loses_a_worker_gives_the_same_tables(server, tmp_path, start, wait_for, free_port, build):
    source, log, port = Source(tmp_path / "source", 24), tmp_path / "log", free_port()
    log.touch()
    (tmp_path / "witness.py").write_text(WITNESS.format(log=str(log)))
    address = f"tcp://127.0.0.1:{port}"
    scheduler = start("dask", "scheduler", "--port", port, *PRIVATE)
    options = ["--no-nanny", "--nthreads", 1, "--preload", tmp_path / "witness.py", *PRIVATE]
    workers = [start("dask", "worker", address, *options) for _ in range(2)]
    wait_for(lambda: scheduler.output().count("Register worker") == 2)
    stages, settings = ["clean", "regions"], {"regions.size": 64, "compute.shard_rows": 2}
    with ThreadPoolExecutor(1) as pool:
        on_dask = {"settings": settings | {"compute.cluster": address}, "stages": stages}
        building = pool.submit(copy_context().run, build_features, str(tmp_path / "dask"), str(source), **on_dask)
        wait_for(lambda: log.read_text().count("load") == 2 or building.done())
        workers[0].kill()
        assert not building.done()
        summary = building.result(900)
    seen = Counter(log.read_text().splitlines())
    assert [seen[f"load {worker.pid}"] for worker in workers] == [1, 1]
    shards = sum(-(-work.computed // 2) for work in summary.work)
    assert shards < sum(seen[f"shard {worker.pid}"] for worker in workers) <= shards + 2
    build(source, tmp_path / "alone", stages, settings)
    assert_same(contents(tmp_path / "dask"), contents(tmp_path / "alone"))


def test_local_workers_overlap_branches_on_loopback_and_leave_nothing_behind(
    server, own_stages, tmp_path, build, monkeypatch
):
    source, me, listening, workers = Source(tmp_path / "source", 8), psutil.Process(), set(), set()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    earlier = set(me.children(recursive=True))

    counts = {}

    def look(name, done, total):
        counts[name] = done
        started = set(me.children(recursive=True)) - earlier
        workers.update(child for child in started if "spawn_main" in " ".join(child.cmdline()))
        listening.update(c.laddr.ip for p in (me, *workers) for c in p.net_connections() if c.status == "LISTEN")

    monkeypatch.setattr(progress, "listeners", [look])
    settings = {"compute.cluster": 2, "compute.shard_rows": 8}
    build_features(str(tmp_path / "dask"), str(source), settings=settings, stages=[*TEXT, "sides:Left", "sides:Right"])
    assert counts == {"ingest pictures": 8, "clean": 16, "tag": 16, "left_side": 8, "right_side": 8}
    assert listening == {"127.0.0.1"} and len(workers) == 2
    assert not any(worker.is_running() for worker in workers) and "OMP_NUM_THREADS" not in os.environ
    build(source, tmp_path / "alone", TEXT)
    assert contents(tmp_path / "dask") == contents(tmp_path / "alone")


def test_a_mistake_on_one_branch_stops_the_others_and_is_one_line(server, own_stages, tmp_path, capmill):
    options = ("--store", "store", "--stages", "sides:Endless,sides:Mistaken", "--set", "compute.cluster=2")
    done = capmill("build", Source(tmp_path / "source", 3), *options, cwd=tmp_path, fails=True)
    assert done.stderr.splitlines()[-1] == "capmill: This stage cannot work" and "distributed" not in done.stderr


def test_each_gpu_gets_a_worker(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert [worker["CUDA_VISIBLE_DEVICES"] for worker in cluster._environments("gpus")] == ["3", "5"]
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(DataError, match="finds no GPU"):
        cluster._environments("gpus")


def test_a_scheduler_that_is_not_there_is_named(server, tmp_path, free_port):
    import dask

    settings = {"compute.cluster": f"tcp://127.0.0.1:{free_port()}"}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(DataError, match="cannot be reached"),
    ):
        build_features(str(tmp_path / "store"), str(Source(tmp_path / "source", 3)), settings=settings, stages=TEXT)
