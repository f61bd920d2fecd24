"""Progress, for Prefect's UI and for whoever is listening in this process."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact

from ..tasks import markdown
from ..tasks.build.step import Report

listeners: list[Report] = []
_SECONDS_BETWEEN_UPDATES = 5


def reporter() -> Report:
    """If the server goes, the work goes on unseen. Each further try would hold it up for Prefect's retries."""
    heard = True
    artifacts: dict[str, tuple[Any, float]] = {}

    def report(name: str, done: int, total: int) -> None:
        nonlocal heard
        for listener in listeners:
            listener(name, done, total)
        percent, (artifact, updated) = 100 * done / max(1, total), artifacts.get(name, (None, -math.inf))
        if heard and (done == total or time.monotonic() - updated > _SECONDS_BETWEEN_UPDATES):
            try:
                if artifact is None:
                    artifact = create_progress_artifact(percent, description=name)
                else:
                    update_progress_artifact(artifact, percent)
            except httpx.HTTPError:
                heard = False
            artifacts[name] = artifact, time.monotonic()

    return report


def summarise(key: str, lines: Sequence[str], header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    cells = ([f"{value:.4f}" if isinstance(value, float) else str(value) for value in row] for row in rows)
    with suppress(httpx.HTTPError):
        create_markdown_artifact("\n\n".join([*map(markdown.escaped, lines), markdown.table(header, cells)]), key=key)
