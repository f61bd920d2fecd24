"""One project, served for real. The tests follow one another, as a day with it would."""

import signal
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import psutil
import pytest
from prefect.client.orchestration import SyncPrefectClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from capmill.flows.process import is_listening
from capmill.storage.store import Store
from capmill.tasks.scenes import write_scenes
from tests.small import VIEWS, Source, files
from tests.test_wheel import EXAMPLES, site  # noqa: F401

PROJECT = """
[datasets.coco]
models = ["cm-meta"]
retrain_share = 0.5
stages = ["tag", "regions", "blur:Blur"]
settings = { regions.size = 64, source.val_share = 0.25, concepts.min_cluster_size = 100 }
train = { model.width = 32, model.heads = 2, model.feed_forward = 32, model.layers = 1, xe.epochs = 1 }

[datasets.notes]
models = []
stages = ["clean"]
"""
# Each run imports the user's module, so that can tell what else the run imported.
WITNESS = "\nimport atexit, sys\natexit.register(lambda: open({!r}, 'w').write(str('torch' in sys.modules)))\n"
# Prefect's dialog saves a schedule's untouched fields as empty JSON editors, or as their defaults.
NO_JSON = {"__prefect_kind": "json"}
UNTOUCHED = {"store": "", "source": "", "recipe": None, "settings": NO_JSON, "stages": None, "allow_shrink": False}
UNTOUCHED |= {"refit_concepts": False, "verify": False, "training": {"settings": NO_JSON}}


@pytest.fixture(scope="module")
def project(tmp_path_factory, start, wait_for, free_port, site):  # noqa: F811
    folder, port = tmp_path_factory.mktemp("project"), free_port()
    write_scenes(folder / "data" / "coco", 16)
    (folder / "capmill.toml").write_text(PROJECT)
    (folder / "blur.py").write_text(EXAMPLES["blur.py"] + WITNESS.format(str(folder / "torch")))
    project = SimpleNamespace(folder=folder, port=port, url=f"http://127.0.0.1:{port}")

    def serve(*arguments):
        serving = start("capmill", "serve", *arguments, cwd=folder, PYTHONPATH=str(site), PYTHONSAFEPATH="1")
        wait_for(lambda: "Serving." in serving.output() or serving.poll() is not None)
        assert serving.poll() is None, serving.output()
        return serving

    def api(method, path, body=None):
        # Prefect's client asks again when the database is busy.
        with SyncPrefectClient(f"{project.url}/api") as client:
            answer = client.request(method, path, json=body)
        return answer.json() if answer.content else None

    def finished(run_id):
        return wait_for(lambda: (run := api("GET", f"/flow_runs/{run_id}"))["end_time"] and run)

    def run(name, **parameters):
        path = f"/deployments/{project.build_of(name)['id']}/create_flow_run"
        return finished(api("POST", path, {"parameters": parameters})["id"])

    project.serve, project.api, project.run = serve, api, run
    project.listed = lambda kind: api("POST", f"/{kind}/filter")
    project.build_of = lambda name: api("GET", f"/deployments/name/build-features/{name}")
    project.log_of = lambda run: [log["message"] for log in project.listed("logs") if log["flow_run_id"] == run["id"]]
    project.notes = Source(folder / "data" / "notes", 5)
    project.serving = serve("--port", port)
    return project


def server_of(process):
    return next(child for child in process.children() if "capmill.flows.asgi" in child.cmdline())


def test_the_owners_command_builds_trains_and_evaluates(project, start, rows):
    assert all(f"build-features/{name} " in project.serving.output() for name in ("coco", "coco-paper", "flickr30k"))
    command = start("prefect", "deployment", "run", "build-features/coco", "--watch", cwd=project.folder)
    assert command.wait(900) == 0, project.serving.output()
    store = project.folder / "stores" / "coco"
    assert rows(store, "SELECT count(DISTINCT image_id), count(*), count(tags) FROM captions") == [(16, 80, 80)]
    for view in {*VIEWS, "blur", "predictions", "scores"} - {"rejects"}:
        assert rows(store, f"SELECT count(*) > 0 FROM {view}") == [(True,)], view
    assert rows(store, "SELECT model, state, split FROM runs JOIN evaluations USING (run)") == [
        ("cm-meta", "finished", "val")
    ]


def test_the_run_shows_its_graph_its_progress_and_its_outcome(project, wait_for, rows):
    (run,) = (run for run in project.listed("flow_runs") if run["start_time"])

    def graph():
        found = project.api("GET", f"/flow_runs/{run['id']}/graph-v2")
        return any(node["label"] == "report (coco)" for _, node in found["nodes"]) and found

    found = wait_for(graph)
    stage = {key: node["label"].split()[0] for key, node in found["nodes"]}
    parents = {stage[key]: {stage[edge["id"]] for edge in node["parents"]} for key, node in found["nodes"]}
    assert [stage[key] for key in found["root_node_ids"]] == ["ingest"] and len(parents) == len(stage)
    assert parents == {
        "ingest": set(),
        **{branch: {"ingest"} for branch in ("clean", "patches", "clip", "blur")},
        "regions": {"patches"},
        "tag": {"clean"},
        "vocabulary": {"clean"},
        "concepts": {"clean", "clip"},
        "publish": {"tag", "vocabulary", "regions", "concepts", "blur"},
        "train": {"publish"},
        "evaluate": {"train"},
        "report": {"evaluate"},
    }

    artifacts = project.listed("artifacts")
    assert {artifact["data"] for artifact in artifacts if artifact["type"] == "progress"} == {100}
    texts = {artifact["key"]: artifact["data"] for artifact in artifacts if artifact["type"] == "markdown"}
    ((name, cider),) = rows(project.folder / "stores" / "coco", "SELECT run, value FROM scores WHERE metric = 'CIDEr'")
    assert f"{cider:.4f}" in texts["report-coco"] and run["name"] == "build (coco)"
    log = wait_for(lambda: "report.html" in (text := "\n".join(project.log_of(run))) and text)
    for shown in (run["state"]["message"], texts["build-coco"], log):
        assert all(part in shown for part in ("16 added", "cm-meta: trained, as", name, f"{cider:.3f}", "report.html"))
    assert "regions: 16 of 16" in log and "xe epoch 1" in log and "Finished in state" not in log


def test_every_field_of_every_form_has_a_box_and_help(project):
    for deployment in (each for each in project.listed("deployments") if each["name"] == "coco"):
        schema = deployment["parameter_openapi_schema"]
        groups = [schema, *schema.get("definitions", {}).values()]
        fields = [field for group in groups for field in group["properties"].values()]
        assert fields and all(field["description"] and ("type" in field or "$ref" in field) for field in fields)
    assert project.build_of("coco")["parameter_openapi_schema"]["properties"].keys() == UNTOUCHED.keys()


def scheduled_run(project, wait_for, method, path):
    """Saves a daily schedule as the UI does, and returns its first run once that has ended."""

    def ended():
        return [run for run in project.listed("flow_runs") if run["auto_scheduled"] and run["end_time"]]

    deployment, earlier = project.build_of("coco")["id"], [run["id"] for run in ended()]
    since = datetime.now(UTC)
    soon = {"interval": 86_400, "anchor_date": (since + timedelta(seconds=1)).isoformat()}
    saved = {"schedule": soon, "parameters": UNTOUCHED}
    project.api(method, f"/deployments/{deployment}/{path}", [saved] if method == "POST" else saved)
    # The scheduler would do this on its next round.
    next_runs = {"start_time": since.isoformat(), "min_runs": 1, "min_time": 0}
    project.api("POST", f"/deployments/{deployment}/schedule", next_runs)
    return wait_for(lambda: next((run for run in ended() if run["id"] not in earlier), None))


def test_a_schedule_added_in_the_ui_finds_nothing_new_and_stays_light(project, wait_for):
    store = project.folder / "stores" / "coco"
    before = {path: time for path, time in files(store).items() if not path.endswith(".lock")}
    (project.folder / "torch").unlink(missing_ok=True)
    run = scheduled_run(project, wait_for, "POST", "schedules")
    assert run["state_name"] == "Up to date" and "cm-meta: not retrained" in run["state"]["message"]
    assert not any(run["parent_task_run_id"] for run in project.listed("flow_runs"))
    assert wait_for(lambda: (project.folder / "torch").exists() and (project.folder / "torch").read_text()) == "False"
    assert {path: time for path, time in files(store).items() if not path.endswith(".lock")} == before


def test_a_schedule_edited_in_the_ui_builds_the_same_way_and_waits_to_retrain(project, wait_for):
    write_scenes(project.folder / "data" / "coco", 17)
    (daily,) = (each for each in project.build_of("coco")["schedules"] if "interval" in each["schedule"])
    message = scheduled_run(project, wait_for, "PATCH", f"schedules/{daily['id']}")["state"]["message"]
    assert "Images: 1 added" in message and "cm-meta: not retrained" in message and "waits for 50.00%" in message
    store = Store.at(project.folder / "stores" / "coco")
    assert store.snapshot(1).recipe == store.snapshot(2).recipe and len(store.runs()) == 1


def test_a_mistake_is_one_line_and_an_edit_of_the_file_mends_it(project, wait_for):
    nulls = dict.fromkeys(("source", "recipe", "settings"))
    assert project.run("notes", **nulls, training={"preset": "small"})["state_name"] == "Completed"
    project.notes.remove("0.jpg")
    failed = project.run("notes")
    (line,) = wait_for(lambda: project.log_of(failed))
    assert line == failed["state"]["message"] and "allow_shrink = true in capmill.toml" in line and " --" not in line
    (project.folder / "capmill.toml").write_text(PROJECT + "allow_shrink = true\n")
    assert "1 removed" in project.run("notes")["state"]["message"]
    assert "Traceback" not in project.serving.output()


def test_a_files_name_cannot_command_the_serving_terminal(project):
    assert "\\x1b[2J" in project.run("notes", source="\x1b[2J")["state"]["message"]
    assert "\x1b[2J" not in project.serving.output()


def test_a_second_serve_leaves_the_firsts_schedules_running(project):
    before = project.build_of("coco")["schedules"]
    second = project.serve()
    second.terminate()
    assert second.wait(600) == 0
    after = project.build_of("coco")
    assert not after["paused"] and after["schedules"] == before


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


def test_a_restart_keeps_the_operators_schedules_unless_the_file_has_a_new_one(project, start, wait_for, rows):
    store, coco = Store.at(project.folder / "stores" / "notes"), project.build_of("coco")
    nightly = next(each for each in coco["schedules"] if "cron" in each["schedule"])
    edit = {"schedule": {"cron": "30 4 1 1 *"}, "active": False, "parameters": UNTOUCHED}
    project.api("PATCH", f"/deployments/{coco['id']}/schedules/{nightly['id']}", edit)
    with store.build_lock():  # holds the run where it is
        project.api("POST", f"/deployments/{project.build_of('notes')['id']}/create_flow_run", {})
        cut = wait_for(lambda: [run["id"] for run in project.listed("flow_runs") if run["state_type"] == "RUNNING"])
        for process in [psutil.Process(project.serving.pid), *project.serving.children()]:
            process.kill()
        wait_for(lambda: not is_listening(project.port))
    (project.folder / "capmill.toml").write_text(PROJECT + "schedule = 12\n")
    project.notes.add(77)
    project.serving = project.serve()
    assert "30 4 1 1 * (paused); every 86,400 s" in project.serving.output()
    assert "notes: its schedule in capmill.toml has changed" in project.serving.output()
    assert [run["state_type"] for run in project.listed("flow_runs") if run["id"] in cut] == ["CRASHED"]
    wait_for(lambda: store.numbers() == [1, 2, 3])
    assert rows(store.root.url, "SELECT count(*) FROM images") == [(5,)]


def test_an_edit_of_the_file_changes_a_schedule_and_adds_a_dataset_while_serving(project, wait_for):
    (project.folder / "capmill.toml").write_text(PROJECT + "schedule = 'off'\n[datasets.More]\nschedule = '0 5 1 1 *'")
    wait_for(lambda: "edited dataset More" in project.serving.output())
    assert not project.build_of("notes")["schedules"] and len(project.build_of("More")["schedules"]) == 1
    assert len(project.build_of("coco")["schedules"]) == 2
    wait_for(lambda: not any(run["state_type"] in ("PENDING", "RUNNING") for run in project.listed("flow_runs")))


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
