"""Progress, for Prefect's UI and for whoever is listening in this process."""

import math
import time
from contextvars import copy_context
from threading import Lock
from uuid import UUID

import httpx
from prefect import get_run_logger
from prefect.artifacts import ProgressArtifact, update_progress_artifact

from ..tasks import markdown
from ..tasks.build.step import Report
from .pace import Pace

listeners: list[Report] = []
_SECONDS_BETWEEN_BARS = 3
_SECONDS_BETWEEN_LINES = 15


class Reporter:
    """A bar in the graph, and lines in the log, for the task that it is made in. Any thread may call it."""

    def __init__(self) -> None:
        self._task_context = copy_context()
        self._lock = Lock()
        self._pace = Pace()
        self._bars: dict[str, UUID] = {}
        self._drawn: dict[str, float] = {}
        self._logged: dict[str, float] = {}
        self._server_hears = True

    def __call__(self, name: str, done: int, total: int) -> None:
        for listener in listeners:
            listener(name, done, total)
        with self._lock:
            self._task_context.run(self._show, name, done, total)

    def _show(self, name: str, done: int, total: int) -> None:
        line = self._pace.describe(name, done, total)
        now = time.monotonic()
        if done == total or now - self._logged.get(name, -math.inf) > _SECONDS_BETWEEN_LINES:
            get_run_logger().info(line)
            self._logged[name] = now
        if self._server_hears and (done == total or now - self._drawn.get(name, -math.inf) > _SECONDS_BETWEEN_BARS):
            try:
                self._draw(name, 100 * min(1, done / max(1, total)), markdown.escaped(line))
            except httpx.HTTPError:  # The work goes on unseen: each further try would hold it up.
                self._server_hears = False
            self._drawn[name] = now

    def _draw(self, name: str, percent: float, description: str) -> None:
        if name in self._bars:
            update_progress_artifact(self._bars[name], percent, description)
        else:
            self._bars[name] = ProgressArtifact(progress=percent, description=description).create().id  # type: ignore
