"""One project, served for real. The tests follow one another, as a day with it would."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from capmill.flows.process import is_listening
from capmill.flows.project import DEFAULT_MODEL
from capmill.storage.store import Store
from capmill.tasks.scenes import write_scenes
from tests.small import VIEWS, Source, files

PROJECT = """
[datasets.coco]
settings = { regions.size = 64, source.val_share = 0.25, concepts.min_cluster_size = 100 }
train = { model.width = 32, model.heads = 2, model.feed_forward = 32, model.layers = 1, xe.epochs = 1 }

[datasets.notes]
models = []
settings = { stages = ["clean"] }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, start, wait_for, free_port):
    folder, port = tmp_path_factory.mktemp("project"), free_port()
    write_scenes(folder / "data" / "coco", 16)
    (folder / "capmill.toml").write_text(PROJECT)
    project = SimpleNamespace(folder=folder, port=port, url=f"http://127.0.0.1:{port}")

    def serve(*arguments):
        project.serving = serving = start("capmill", "serve", *arguments, cwd=folder)
        wait_for(lambda: "Serving" in serving.output() or serving.poll() is not None)
        assert serving.poll() is None, serving.output()

    def listed(kind):
        with httpx.Client(base_url=f"{project.url}/api", trust_env=False, timeout=300) as client:
            token = client.get("/csrf-token", params={"client": "test"}).json()["token"]
            return client.post(
                f"/{kind}/filter", headers={"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": "test"}
            ).json()

    project.serve, project.listed, project.notes = serve, listed, Source(folder / "data" / "notes", 5)
    serve("--port", port)
    return project


def server_of(process):
    return next(child for child in process.children() if "capmill.flows.asgi" in child.cmdline())


def test_the_owners_command_builds_trains_and_evaluates(project, start, rows):
    assert all(f"build-features/{name} " in project.serving.output() for name in ("coco", "coco-paper", "flickr30k"))
    command = start("prefect", "deployment", "run", "build-features/coco", "--watch", cwd=project.folder)
    assert command.wait(900) == 0, project.serving.output()
    store = project.folder / "stores" / "coco"
    assert rows(store, "SELECT count(DISTINCT image_id), count(*), count(tags) FROM captions") == [(16, 80, 80)]
    for view in {*VIEWS, "predictions", "scores"} - {"rejects"}:
        assert rows(store, f"SELECT count(*) > 0 FROM {view}") == [(True,)], view
    assert rows(store, "SELECT model, state, split FROM runs JOIN evaluations USING (run)") == [
        (DEFAULT_MODEL, "finished", "val")
    ]
    artifacts = project.listed("artifacts")
    assert {artifact["key"] for artifact in artifacts} >= {"build", "train", "evaluate", "report"}
    assert {artifact["data"] for artifact in artifacts if artifact["type"] == "progress"} == {100}


def test_a_scheduled_build_with_nothing_new_imports_no_torch_and_writes_nothing(project):
    store = project.folder / "stores" / "coco"
    chosen = next(d for d in project.listed("deployments") if d["name"] == "coco" and d["schedules"])
    parameters = chosen["parameters"] | chosen["schedules"][0]["parameters"]
    assert parameters["scheduled"]
    before = {path: time for path, time in files(store).items() if not path.endswith(".lock")}
    code = "from capmill.flows.build import *; import json, sys; build_features(**json.loads(sys.argv[1])); "
    command = [sys.executable, "-c", code + "assert 'torch' not in sys.modules", json.dumps(parameters)]
    subprocess.run(command, cwd=project.folder, check=True, env=os.environ | {"PREFECT_API_URL": f"{project.url}/api"})
    assert {path: time for path, time in files(store).items() if not path.endswith(".lock")} == before


def test_the_server_answers_only_its_own_origin(project):
    listening = [c.laddr for c in server_of(project.serving).net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", project.port)]
    with httpx.Client(base_url=project.url, trust_env=False, timeout=300) as client:
        assert "<title>Prefect" in client.get("/", follow_redirects=True).text
        assert client.get("/api/health", headers={"Origin": project.url}).status_code == 200
        assert client.get("/api/csrf-token?client=a", headers={"Origin": "http://other.invalid"}).status_code == 403
        assert client.get("/api/health", headers={"Host": "other.invalid"}).status_code == 400
        assert "CSRF" in client.post("/api/flows/filter").text
    events = {"uri": f"ws://127.0.0.1:{project.port}/api/events/in", "proxy": None, "open_timeout": 300}
    with connect(**events, subprotocols=["prefect"], origin=project.url) as own:
        assert own.response.status_code == 101
    with pytest.raises(InvalidStatus), connect(**events, subprotocols=["prefect"], origin="http://other.invalid"):
        pass


def test_after_a_kill_the_schedule_fires_and_picks_up_a_new_file(project, start, wait_for, rows):
    store = Store.at(project.folder / "stores" / "notes")
    with store.build_lock():  # holds the run where it is
        start("prefect", "deployment", "run", "build-features/notes", cwd=project.folder)
        cut = wait_for(lambda: [run["id"] for run in project.listed("flow_runs") if run["state_type"] == "RUNNING"])
        for process in [psutil.Process(project.serving.pid), *project.serving.children()]:
            process.kill()
        wait_for(lambda: not is_listening(project.port))
    (project.folder / "capmill.toml").write_text(PROJECT + "schedule = 12\n")
    project.serve()
    assert [run["state_type"] for run in project.listed("flow_runs") if run["id"] in cut] == ["CRASHED"]
    wait_for(store.numbers)
    project.notes.add(77)
    wait_for(lambda: store.numbers() == [1, 2])
    assert rows(store.root.url, "SELECT count(*) FROM images") == [(6,)]


def test_serving_ends_when_its_server_is_killed(project):
    server_of(project.serving).kill()
    assert project.serving.wait(600) == 1
    assert "The Prefect server stopped" in project.serving.output().splitlines()[-1]


def test_a_build_whose_server_is_killed_still_publishes(tmp_path, start, wait_for):
    source, store = Source(tmp_path / "source", 5), Store.at(tmp_path / "store")
    with store.build_lock():
        building = start("capmill", "build", source, "--store", store, "--stages", "clean")
        wait_for(lambda: "Waiting for another build" in building.output() or building.poll())
        server_of(building).kill()
    assert building.wait(600) == 1 and store.numbers() == [1]
    assert "stopped answering" in building.output() and "Traceback" not in building.output()


def test_a_killed_command_leaves_no_server_and_no_files(tmp_path, start, wait_for):
    source, store = Source(tmp_path / "source", 5), Store.at(tmp_path / "store")
    (temporary := tmp_path / "temporary").mkdir()
    with store.build_lock():
        building = start("capmill", "build", source, "--store", store, "--stages", "clean", TMPDIR=str(temporary))
        wait_for(lambda: "Waiting for another build" in building.output() or building.poll())
        port = int(server_of(building).cmdline()[3])
        assert list(temporary.iterdir())
        building.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_listening(port))
    assert not list(temporary.iterdir())
