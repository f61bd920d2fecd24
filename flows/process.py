"""Starts our Prefect server's process. This imports no Prefect, so the server can start while we import ours."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from ..storage.errors import DataError
from . import LOOPBACK, QUIET_ENVIRONMENT

_SECONDS_TO_START = 300
# Nobody will look at a private server, so it records no history.
_PRIVATE = {
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}


@dataclass(frozen=True)
class ServerProcess:
    process: subprocess.Popen
    port: int
    home: Path
    template: Path | None = None  # where to keep a copy of its database, once that is migrated

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/api"

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not is_listening(self.port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                last = (self.home / "server.log").read_text().splitlines()[-2:]
                raise DataError(f"The Prefect server did not start: {' '.join(last)}")
            time.sleep(0.02)
        if self.template:
            _keep(self.home / "prefect.db", self.template)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def private_process() -> Iterator[ServerProcess]:
    # Migrating a new database is most of a server's start, so an empty migrated one is kept.
    template = user_cache_path("capmill") / f"empty-prefect-{version('prefect')}.db"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="capmill-", ignore_cleanup_errors=True) as home:
        migrate = True
        with suppress(OSError):
            shutil.copy(template, Path(home, "prefect.db"))
            migrate = False
        options = _PRIVATE | {"PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(migrate)}
        with _start(port, Path(home), options, "--private") as process:
            try:
                yield ServerProcess(process, port, Path(home), template if migrate else None)
            finally:
                process.kill()


@contextmanager
def lasting_process(port: int, home: Path) -> Iterator[ServerProcess]:
    """Its database is in `home`. It stops in good order when its standard input is closed."""
    home.mkdir(mode=0o700, exist_ok=True)
    with _start(port, home, {"PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10"}) as process:
        yield ServerProcess(process, port, home)


def _start(port: int, home: Path, options: dict[str, str], *flags: str) -> subprocess.Popen:
    # The user's own Prefect settings may name another database, which ours must never migrate or write to.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= QUIET_ENVIRONMENT | options
    environment |= {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ",".join(own_origins(port)),
    }
    with (home / "server.log").open("w") as output:
        return subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.asgi", str(port), *flags],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=home,
            start_new_session=True,
        )


def own_origins(port: int) -> list[str]:
    return [f"http://{host}:{port}" for host in LOOPBACK]


def _keep(database: Path, template: Path) -> None:
    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        template.parent.mkdir(parents=True, exist_ok=True)
        partial = template.with_suffix(f".{os.getpid()}")
        connection.execute("VACUUM INTO ?", [str(partial)])
        partial.replace(template)
