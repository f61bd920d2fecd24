"""`kill -9` at random moments of the real flow, with the real models and a real Prefect server.

Each build is forked after the imports and the models' loading, so that the moments fall in the build itself.
"""

import argparse
import gc
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb
import psutil

from capmill.flows.process import private_process
from capmill.flows.recipes import make_request
from capmill.storage.health import damage
from capmill.storage.sql import connect
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here
from capmill.tasks.build.jobs import run_job
from capmill.tasks.scenes import write_scenes

from .harness import table

SETTINGS = {"regions.size": 64, "compute.shard_rows": 6}
VIEWS = ("images", "captions", "vocabulary", "rejects", "regions", "clip", "caption_clip", "concepts", "image_concepts")


def rows(connection: duckdb.DuckDBPyConnection) -> dict[str, list[Any]]:
    with connection:
        return {view: connection.sql(f"FROM {view} ORDER BY 1, 2").fetchall() for view in VIEWS}


def seen_by_capmill(store: Path) -> dict[str, list[Any]] | None:
    return rows(connect(Store.at(store))) if Store.at(store).numbers() else None


def seen_by_duckdb(store: Path) -> dict[str, list[Any]] | None:
    if not (store / "views.sql").exists():
        return None
    connection = duckdb.connect()
    connection.execute("SET file_search_path = ?", [str(store)]).execute((store / "views.sql").read_text())
    return rows(connection)


class Trials:
    """Builds of 20 scenes, on an empty store or on one that holds the first 8."""

    def __init__(self, folder: Path, stages: list[str]) -> None:
        self.source, self.store, self.log = folder / "scenes", folder / "store", folder / "jobs.log"
        self.stages, self.starts = stages, {"empty": folder / "empty", "update": folder / "update"}
        self.starts["empty"].mkdir()
        write_scenes(self.source, 8)
        self.models = self._build_here(self.starts["update"])
        write_scenes(self.source, 20)
        self._build_here(folder / "warm")  # compiles UMAP
        gc.freeze()
        self.wanted = {start: self._undisturbed(start) for start in self.starts}

    def run(self, start: str, share: float) -> Counter | None:
        """Kills a build after that share of its CPU time, and builds again. None if it finished first."""
        seconds, jobs, wanted = self.wanted[start]
        self._reset(start)
        before = seen_by_capmill(self.store)
        if self._forked(share * seconds) is not None:
            return None
        found = seen_by_capmill(self.store), seen_by_duckdb(self.store)
        counts = Counter({"kills": 1, f"kills of {'an update' if before else 'a first build'}": 1})
        counts["killed after publishing"] = found[0] == wanted
        counts["left a half-written file"] = any(self.store.rglob("*.partial"))
        counts["FAILED: unreadable or partial snapshot"] = any(tables not in (before, wanted) for tables in found)
        self._forked()
        redone, store = len(self.log.read_text()) - jobs, Store.at(self.store)
        counts[f"{'FAILED: ' * (redone not in (0, 1))}reruns that redid {redone} shards"] = 1
        counts["FAILED: other tables"] = not seen_by_capmill(self.store) == seen_by_duckdb(self.store) == wanted
        counts["FAILED: damage or litter"] = bool(damage(store, store.snapshot(), True) or store.abandoned())
        return counts

    def _undisturbed(self, start: str) -> tuple[Any, int, Any]:
        self._reset(start)
        return self._forked(), len(self.log.read_text()), seen_by_capmill(self.store)

    def _reset(self, start: str) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        shutil.copytree(self.starts[start], self.store)
        self.log.write_text("")

    def _build_here(self, store: Path) -> list[Any]:
        """Returns the models. They stay loaded for as long as they are held."""
        request = make_request(str(self.source), str(store), None, SETTINGS, self.stages)
        steps = [step for step in request.recipe.steps() if step.stage in self.stages]
        models = [step.resolved().load(request.recipe.compute) for step in steps]
        build_here(request)
        return models

    def _forked(self, seconds: float = float("inf")) -> float | None:
        """The build's CPU seconds, or None if it was killed at `seconds`."""
        if not (pid := os.fork()):
            self._build_and_exit()
        while not (ended := os.wait4(pid, os.WNOHANG))[0]:
            if sum(psutil.Process(pid).cpu_times()[:2]) >= seconds:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)
        if os.waitstatus_to_exitcode(ended[1]) > 0:
            sys.exit("A build failed")
        return None if ended[1] else ended[2].ru_utime + ended[2].ru_stime

    def _build_and_exit(self) -> None:
        from capmill.flows import build
        from capmill.tasks.build import jobs

        def counted(job: Any, *others: Any) -> Any:
            with self.log.open("a") as log:
                log.write(".")
            return run_job(job, *others)

        jobs.run_job = counted
        try:
            build.build_features(str(self.store), str(self.source), settings=SETTINGS, stages=self.stages)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--stages", default="clean,tag,regions,clip,concepts")
    arguments, chance, counts = parser.parse_args(), random.Random(0), Counter()
    with private_process() as server, tempfile.TemporaryDirectory() as folder:
        # Thread pools do not survive a fork.
        os.environ |= {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1", "NUMBA_THREADING_LAYER": "workqueue"}
        os.environ |= {"PREFECT_API_URL": server.url, "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
        import prefect.flow_engine  # noqa: F401

        server.wait_until_up()
        trials = Trials(Path(folder), arguments.stages.split(","))
        while counts["kills"] < arguments.kills:
            counts.update(trials.run("update" if counts["kills"] % 4 else "empty", chance.random()) or {})
    table(["", "count"], sorted(counts.items()))
    sys.exit(any(count for name, count in counts.items() if name.startswith("FAILED")))


if __name__ == "__main__":
    main()
