import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

PATIENCE = 600


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.25)
        return result

    return wait


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts an installed command as from a fresh shell. Whatever still runs at the end is killed."""
    started, logs = [], tmp_path_factory.mktemp("logs")

    def run(program, *arguments, cwd=logs, **variables):
        shell = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        shell |= {"PREFECT_HOME": os.environ["PREFECT_HOME"], "DO_NOT_TRACK": "1"} | variables
        log = logs / f"{len(started)}-{program}.log"
        with log.open("w") as output:
            command = [Path(sys.executable).with_name(program), *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=cwd, env=shell, stdout=output, stderr=output, start_new_session=True
            )
        process.output = log.read_text
        process.children = lambda: psutil.Process(process.pid).children(recursive=True)
        started.append(process)
        return process

    yield run
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
