import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import psutil
import pytest

from capmill.flows import cluster, progress
from capmill.flows.build import build_features
from capmill.storage.errors import DataError
from tests.small import TEXT, Source, assert_same, contents

pytest.importorskip("prefect_dask")

# Run by each worker as it starts.
WITNESS = """
import os
from capmill.models import detr
from capmill.tasks import jobs

def noting(name, function):
    def noted(*arguments, **options):
        with open({log!r}, "a") as log:
            print(name, os.getpid(), file=log)
        return function(*arguments, **options)
    return noted

def dask_setup(worker):
    detr.Detr.__init__, jobs.run_job = noting("load", detr.Detr.__init__), noting("shard", jobs.run_job)
"""


def test_a_cluster_that_loses_a_worker_gives_the_same_tables(server, tmp_path, start, wait_for, free_port, build):
    source, log, port = Source(tmp_path / "source", 24), tmp_path / "log", free_port()
    log.touch()
    (tmp_path / "witness.py").write_text(WITNESS.format(log=str(log)))
    address, private = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    private += ["--dashboard-address", "127.0.0.1:0"]
    scheduler = start("dask", "scheduler", "--port", port, *private)
    options = ["--no-nanny", "--nthreads", 1, "--preload", tmp_path / "witness.py", *private]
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


def test_local_workers_listen_on_loopback_and_leave_nothing_behind(server, tmp_path, build, monkeypatch):
    source, me, listening, workers = Source(tmp_path / "source", 8), psutil.Process(), set(), set()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    earlier = set(me.children(recursive=True))

    def look(*_):
        started = set(me.children(recursive=True)) - earlier
        workers.update(child for child in started if "spawn_main" in " ".join(child.cmdline()))
        listening.update(c.laddr.ip for p in (me, *workers) for c in p.net_connections() if c.status == "LISTEN")

    monkeypatch.setattr(progress, "listeners", [look])
    settings = {"compute.cluster": 2, "compute.shard_rows": 4}
    build_features(str(tmp_path / "dask"), str(source), settings=settings, stages=TEXT)
    assert listening == {"127.0.0.1"} and len(workers) == 2
    assert not any(worker.is_running() for worker in workers) and "OMP_NUM_THREADS" not in os.environ
    build(source, tmp_path / "alone", TEXT)
    assert contents(tmp_path / "dask") == contents(tmp_path / "alone")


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
