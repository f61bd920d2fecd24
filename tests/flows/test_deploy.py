import pytest
from prefect import get_client
from prefect.deployments import run_deployment

from capmill.flows.server import answers
from capmill.storage.store import Store
from capmill.tasks.scenes import write_scenes
from tests.small import Source

PROJECT = """
[datasets.pooled]
source = "scenes"
models = ["transformer"]
schedule = "off"
stages = ["clean"]  # and the regions, because the model reads them
settings = { regions.size = 64, source.val_share = 0.25 }
train = { model.sees = "regions", model.width = 32, model.heads = 2, model.layers = 1, xe.epochs = 1 }
"""


def test_a_worker_builds_and_the_gpu_pools_worker_trains(server, tmp_path, capmill, start, wait_for, rows):
    write_scenes(tmp_path / "scenes", 12)
    (tmp_path / "capmill.toml").write_text(PROJECT)
    command, store = ("deploy", "--pool", "cpus", "--gpu-pool", "gpus"), Store.at(tmp_path / "stores" / "pooled")
    assert "prefect worker start --pool cpus" in capmill(*command, cwd=tmp_path, fails=True).stderr
    quick = {"PREFECT_API_URL": server, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    workers = [start("prefect", "worker", "start", "--pool", p, "--type", "process", **quick) for p in ("cpus", "gpus")]
    with get_client(sync_client=True) as client:
        wait_for(lambda: {"cpus", "gpus"} <= {pool.name for pool in client.read_work_pools()})
        assert "build-features/pooled" in capmill(*command, cwd=tmp_path).stdout
        built = run_deployment("build-features/pooled", timeout=900, poll_interval=0.5)
        assert built.state.is_completed(), workers[0].output()

        def on_gpus():
            return [run for run in client.read_flow_runs() if run.work_pool_name == "gpus" and run.state.is_final()]

        assert wait_for(on_gpus)[0].state.is_completed(), workers[1].output()
        assert client.read_task_run(on_gpus()[0].parent_task_run_id).task_inputs["models"], "it has no edge"
        shown = [
            a.data for a in client.read_artifacts() if a.flow_run_id == built.id and a.key == "keep-trained-pooled"
        ]
        assert "transformer: trained" in shown[0]

        # A worker that cannot see capmill.toml has the copy. With nothing new, the GPU pool is not woken.
        (tmp_path / "capmill.toml").unlink()
        assert run_deployment("build-features/pooled", timeout=900, poll_interval=0.5).state.name == "Up to date"
        assert sum(run.work_pool_name == "gpus" for run in client.read_flow_runs()) == 1
    for worker in workers:
        worker.terminate()
    assert ["xe epoch 1" in worker.output() for worker in workers] == [False, True]
    assert rows(store.root.url, "SELECT state, split FROM runs JOIN evaluations USING (run)") == [("finished", "val")]


def test_serve_joins_an_outside_server(server, tmp_path, start, wait_for):
    Source(tmp_path / "data" / "joined", 3)
    (tmp_path / "capmill.toml").write_text("[datasets.joined]\nstages = ['clean']\nmodels = []\nschedule = 'off'")
    serving = start("capmill", "serve", cwd=tmp_path, PREFECT_API_URL=server)
    wait_for(lambda: "Serving" in serving.output() or serving.poll() is not None)
    assert server.removesuffix("/api") in serving.output()
    run = run_deployment("build-features/joined", timeout=900, poll_interval=0.5)
    assert run.state.message.startswith("Snapshot 1 published: 3 images"), serving.output()
    serving.terminate()
    assert serving.wait(600) == 0 and answers(server)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["capmill.toml", "data", "stores"]


@pytest.mark.parametrize("url", ["", "http://127.0.0.1:{port}/api"])
def test_deploy_needs_a_server(url, capmill, free_port):
    done = capmill("deploy", "--pool", "cpus", env={"PREFECT_API_URL": url.format(port=free_port())}, fails=True)
    assert "No Prefect server answers" in done.stderr
