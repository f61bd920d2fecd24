"""Finds a Prefect server for flows to report to, or starts one on loopback."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from platformdirs import user_cache_path
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from ..storage.errors import DataError
from . import QUIET_ENVIRONMENT

DEFAULT_PORT = 4200
_SECONDS_TO_START = 180
_LOOPBACK = ("127.0.0.1", "localhost")
log = logging.getLogger(__name__)


def configured_url() -> str | None:
    return get_current_settings().api.url


def answers(url: str) -> bool:
    try:
        trust_env = urlsplit(url).hostname not in _LOOPBACK
        return httpx.get(f"{url.rstrip('/')}/health", timeout=10, trust_env=trust_env).status_code in (
            200,
            401,
            403,
        )
    except httpx.HTTPError:
        return False


@contextmanager
def any_server() -> Iterator[None]:
    """The configured server if it is up. Otherwise a private one, which is thrown away afterwards."""
    if (url := configured_url()) and answers(url):
        yield
        return
    if url and urlsplit(url).hostname not in _LOOPBACK:
        log.warning("The Prefect server at %s does not answer, so it will not show this run", url)
    with private_server():
        yield


@contextmanager
def private_server() -> Iterator[None]:
    # Migrating a new database is most of a server's start, so an empty migrated one is kept.
    template = user_cache_path("capmill") / f"empty-prefect-{version('prefect')}.db"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        options = {"PREFECT_SERVER_UI_ENABLED": "false", "PREFECT__SERVER_EPHEMERAL": "1"}
        with suppress(OSError):
            shutil.copy(template, Path(home, "prefect.db"))
            options["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
        with _own_server(_free_port(), Path(home), options, patient=False):
            if not template.exists():
                _keep(Path(home, "prefect.db"), template)
            yield


@contextmanager
def lasting_server(project: Path, port: int | None) -> Iterator[str]:
    """Joins the configured server, or starts one whose history is kept in the project's folder."""
    url, pointer = configured_url(), project / "prefect.toml"
    ours = pointer.exists() and pointer.read_text().startswith(_POINTER_TITLE) and "PREFECT_API_URL" not in os.environ
    if url and not (ours and port) and answers(url):
        yield url
        return
    if url and urlsplit(url).hostname not in _LOOPBACK:
        raise DataError(f"The configured Prefect server, {url}, does not answer. Start it, or unset PREFECT_API_URL")
    port = port or (url and urlsplit(url).port) or DEFAULT_PORT
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise DataError(
                f"Port {port} is in use. Choose another with --port, or, if a Prefect server is there, "
                f"join it: prefect config set PREFECT_API_URL=http://127.0.0.1:{port}/api"
            )
    with _own_server(port, project / ".capmill", {}, patient=True) as url:
        if ours or not pointer.exists():
            pointer.write_text(_POINTER.format(url=url))
        elif url != configured_url():
            log.warning("%s is not ours to change. Set api.url there to %s", pointer, url)
        yield url


_POINTER_TITLE = "# Written by `capmill serve`"
_POINTER = (
    _POINTER_TITLE + ", so that `prefect` commands in this folder find its server.\n"
    'api.url = "{url}"\nserver.analytics_enabled = false\ncloud.enable_orchestration_telemetry = false\n'
)


@contextmanager
def _own_server(port: int, home: Path, options: dict[str, str], patient: bool) -> Iterator[str]:
    url = f"http://127.0.0.1:{port}/api"
    home.mkdir(exist_ok=True)
    # The user's own Prefect settings may name another database, which ours must never migrate or write to.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= QUIET_ENVIRONMENT | options
    environment |= {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": url,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ",".join(f"http://{host}:{port}" for host in _LOOPBACK),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    }
    with (home / "server.log").open("w") as output:
        command = [sys.executable, "-m", f"{__package__}.asgi", str(port)]
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=home,
            start_new_session=True,
        )
    try:
        _wait_for(process, port, home / "server.log")
        with temporary_settings({PREFECT_API_URL: url}):
            try:
                yield url
            finally:
                _flush()
    finally:
        if not patient:
            process.kill()
        process.communicate()


def _wait_for(process: subprocess.Popen, port: int, output: Path) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        time.sleep(0.05)
    raise DataError(f"The Prefect server did not start: {' '.join(output.read_text().splitlines()[-2:])}")


def _flush() -> None:
    """Prefect sends events and logs from background threads, which would retry against a stopped server."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _keep(database: Path, template: Path) -> None:
    import sqlite3

    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        template.parent.mkdir(parents=True, exist_ok=True)
        partial = template.with_suffix(f".{os.getpid()}")
        connection.execute("VACUUM INTO ?", [str(partial)])
        partial.replace(template)
