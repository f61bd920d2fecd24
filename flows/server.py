"""Finds a Prefect server for flows to report to, or starts one on loopback.

Prefect is imported inside the functions, so that a private server starts during that import.
"""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

from ..storage.errors import DataError
from . import LOOPBACK
from .process import ServerProcess, is_listening, lasting_process, private_process

DEFAULT_PORT = 4200
_SECONDS_TO_ANSWER = 10
_POINTER_TITLE = "# Written by `capmill serve`"
_POINTER = (
    _POINTER_TITLE + ", so that `prefect` commands in this folder find its server.\n"
    'api.url = "{url}"\nserver.analytics_enabled = false\ncloud.enable_orchestration_telemetry = false\n'
)
log = logging.getLogger(__name__)


def configured_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def why_silent(url: str) -> str | None:
    """Why no server answers there, if none does. Prefect's own client asks, so its certificates and headers apply."""
    import httpx
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with (
            temporary_settings({PREFECT_API_URL: url, PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client({"timeout": _SECONDS_TO_ANSWER}, sync_client=True) as client,
        ):
            error = client.api_healthcheck()
    except (httpx.InvalidURL, OSError) as unusable:  # such as a certificate file that is missing
        error = unusable
    if error is None or _is_refusal(error):
        return None
    return str(error).partition("\n")[0] or type(error).__name__


def answers(url: str) -> bool:
    return why_silent(url) is None


@contextmanager
def any_server(modules: Sequence[str] = ()) -> Iterator[None]:
    """The configured server if it is up. Otherwise a private one, during whose start `modules` are imported."""
    with ExitStack() as stack:
        # Only Prefect can say what its profiles configure, and by then a server could be half started.
        spare = None if "PREFECT_API_URL" in os.environ else stack.enter_context(private_process())
        url = configured_url()
        why = why_silent(url) if url else None
        if url and not why:
            stack.close()
        else:
            if url and not _may_be_ours(url):
                log.warning("The Prefect server at %s does not answer (%s), so it will not show this run", url, why)
            url = stack.enter_context(_reporting_to(spare or stack.enter_context(private_process()), modules))
        with explaining_failures(url):
            yield


@contextmanager
def private_server() -> Iterator[None]:
    with private_process() as server, _reporting_to(server):
        yield


@contextmanager
def lasting_server(project: Path, port: int | None) -> Iterator[str]:
    """Joins the configured server, or starts one whose history is kept in the project's folder."""
    url = configured_url()
    why = why_silent(url) if url else None
    pointer = project / "prefect.toml"
    ours = pointer.exists() and pointer.read_text().startswith(_POINTER_TITLE) and "PREFECT_API_URL" not in os.environ
    moves = url and ours and port not in (None, urlsplit(url).port)
    if url and not why and not moves:
        with explaining_failures(url):
            yield url
        return
    if url and not _may_be_ours(url):
        raise DataError(
            f"The configured Prefect server, {url}, does not answer ({why}). Start it, or unset PREFECT_API_URL"
        )
    port = port or (url and urlsplit(url).port) or DEFAULT_PORT
    if is_listening(port):
        raise DataError(
            f"Port {port} is in use. Choose another with --port, or, if a Prefect server is there, "
            f"join it: prefect config set PREFECT_API_URL=http://127.0.0.1:{port}/api"
        )
    with lasting_process(port, project / ".capmill") as server, _reporting_to(server), _ending_with(server):
        if ours or not pointer.exists():
            pointer.write_text(_POINTER.format(url=server.url))
        elif server.url != url:
            log.warning("%s is not ours to change. Set api.url there to %s", pointer, server.url)
        _close_abandoned_runs()
        yield server.url


@contextmanager
def _reporting_to(server: ServerProcess, modules: Sequence[str] = ()) -> Iterator[str]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    for module in ("prefect.flow_engine", *modules):  # while there is nothing else to do
        import_module(module)
    server.wait_until_up()
    # Prefect would try each call for a minute, and our server, once gone, does not come back.
    with temporary_settings({PREFECT_API_URL: server.url, PREFECT_CLIENT_MAX_RETRIES: 2}):
        try:
            yield server.url
        finally:
            # Prefect sends events and logs from background threads, which would retry against a stopped server.
            if server.process.poll() is None:
                APILogWorker.drain_all(timeout=10)
                EventsWorker.drain_all(timeout=10)


@contextmanager
def explaining_failures(url: str) -> Iterator[None]:
    import httpx

    try:
        yield
    except (httpx.HTTPError, RuntimeError) as error:
        if _is_refusal(error) or _is_refusal(error.__cause__):
            raise DataError(
                f"The Prefect server at {url} refuses us. Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
            ) from error
        if answers(url):
            raise
        raise DataError(
            f"The Prefect server at {url} stopped answering. What was stored is intact; run the command again"
        ) from error


@contextmanager
def _ending_with(server: ServerProcess) -> Iterator[None]:
    """Serving without a server would do nothing, and hide that from whatever restarts us."""
    leaving = threading.Event()

    def watch() -> None:
        server.process.wait()
        if not leaving.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        leaving.set()
        if server.process.poll() is not None:
            raise DataError(f"The Prefect server stopped; see {server.home / 'server.log'}. Run capmill serve again")


def _close_abandoned_runs() -> None:
    """Our server has only just started, so whatever it thinks is under way was cut off when it last stopped."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Crashed

    under_way = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=under_way):
            client.set_flow_run_state(run.id, Crashed(message="The server stopped during this run."), force=True)


def _may_be_ours(url: str) -> bool:
    """Whether `capmill serve` could have started a server there."""
    parts = urlsplit(url)
    return parts.scheme == "http" and parts.hostname in LOOPBACK


def _is_refusal(error: BaseException | None) -> bool:
    import httpx

    return isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403)
