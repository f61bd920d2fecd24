"""What the tests share: real data, one real Prefect server, and one small store built by the real models."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
os.environ.pop("PREFECT_API_URL", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SCENES = 48
TINY = {"model.width": 64, "model.heads": 2, "model.feed_forward": 64, "model.layers": 1, "xe.epochs": 2}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("detectron2") and importlib.util.find_spec("detectron2") is None:
        stop = pytest.fail if os.environ.get("CAPMILL_REQUIRE_DETECTRON2") == "1" else pytest.skip
        stop("detectron2 is not installed: `make install-paper` builds its environment")


@pytest.fixture(scope="session", autouse=True)
def own_prefect_home(tmp_path_factory):
    """No test sees the user's Prefect profile, or a `prefect.toml` that `capmill serve` left in the checkout."""
    home = tmp_path_factory.mktemp("prefect-home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(home))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))  # the receipts of output files
        yield


@pytest.fixture(autouse=True)
def no_code_named(monkeypatch):
    """A module that one test names is not trusted in the next."""
    monkeypatch.setenv("CAPMILL_CODE", "")


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("CAPMILL_TEST_DATA"):
        pytest.skip("CAPMILL_TEST_DATA does not name the folder of real data")
    return Path(os.environ["CAPMILL_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def server():
    """A real Prefect server, for flows in this process and for the commands that tests start."""
    from capmill.flows.server import configured_url, private_server

    with private_server(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", configured_url())
        yield configured_url()


@pytest.fixture(scope="session")
def build():
    """Runs a build's steps in this process with no Prefect, for tests of the store and the steps."""
    from capmill.flows.recipes import make_request
    from capmill.tasks.build.build import build_here

    def run(source, store, stages=None, settings=None, recipe=None, **options):
        return build_here(make_request(source and str(source), str(store), recipe, settings, stages, **options))

    return run


@pytest.fixture(scope="session")
def rows():
    """SQL over a store, as a list of tuples."""
    from capmill.storage.sql import query
    from capmill.storage.store import Store

    def run(store, sql, **options):
        table = query(Store.at(store), sql, **options)
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Drawn scenes in COCO's layout. Never change them: copy them first."""
    from capmill.tasks.scenes import write_scenes

    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, SCENES)
    return folder


@pytest.fixture(scope="session")
def built(tmp_path_factory, scenes, build):
    """A store of the scenes with every stage. Never change it: use `store`."""
    folder = tmp_path_factory.mktemp("built")
    build(scenes, folder, settings={"source.val_share": 0.2, "source.test_share": 0.2})
    return folder


@pytest.fixture
def store(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "store"))


@pytest.fixture(scope="session")
def train():
    """Trains a tiny model in this process with no Prefect, and returns its record."""
    from capmill.storage.store import Store
    from capmill.tasks.runs.train import TrainRequest, train

    def run(store, model="cm-meta", name=None, changes=None, parent=None, **options):
        changes = ({"xe.epochs": 2} if parent else TINY) | (changes or {})
        return train(TrainRequest(model, Store.at(store), name, "small", changes, parent), **options)

    return run


@pytest.fixture(scope="session")
def tiny():
    """The settings of a tiny model."""
    return dict(TINY)


@pytest.fixture(scope="session")
def trained(built, tmp_path_factory, train):
    """A copy of `built` with two evaluated runs: `meta` and `dat`, on regions. Never change it."""
    from capmill.storage.store import Store
    from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate

    folder = Path(shutil.copytree(built, tmp_path_factory.mktemp("trained") / "store"))
    learns = {"xe.epochs": 12, "xe.rate": 0.005}
    train(folder, "cm-meta", "meta", learns | {"model.sees": "embedding"})
    train(folder, "pos-dat", "dat", learns | {"model.sees": "regions"})
    for name in ("meta", "dat"):
        evaluate(EvaluateRequest(name, Store.at(folder)))
    return folder


class Finished(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture(scope="session")
def capmill(tmp_path_factory):
    """Runs the command. It must succeed, or with `fails`, fail without a traceback."""
    elsewhere = tmp_path_factory.mktemp("cwd")

    def run(*arguments, fails=False, cwd=elsewhere, env=None):
        command = [sys.executable, "-m", "capmill.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}))
        assert bool(done.returncode) == fails and "Traceback" not in done.stderr, done.stdout + done.stderr
        assert "nanobind: leaked" not in done.stderr
        return Finished(command, done.returncode, done.stdout, done.stderr)

    return run
