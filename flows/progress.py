"""Progress, for Prefect's UI and for whoever is listening in this process."""

import re
import time
from collections.abc import Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact

from ..tasks.step import Report

listeners: list[Report] = []
_SECONDS_BETWEEN_UPDATES = 5


def reporter() -> Report:
    artifacts: dict[str, tuple[Any, float]] = {}

    def report(name: str, done: int, total: int) -> None:
        for listener in listeners:
            listener(name, done, total)
        percent = 100 * done / max(1, total)
        if name not in artifacts:
            artifacts[name] = create_progress_artifact(percent, description=name), time.monotonic()
        elif done == total or time.monotonic() - artifacts[name][1] > _SECONDS_BETWEEN_UPDATES:
            update_progress_artifact(artifacts[name][0], percent)
            artifacts[name] = artifacts[name][0], time.monotonic()

    return report


def summarise(key: str, lines: Sequence[str], header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = ["| " + " | ".join(map(_escaped, row)) + " |" for row in (header, *rows)]
    table.insert(1, "|" + " --- |" * len(header))
    create_markdown_artifact("\n\n".join([*map(_escaped, lines), "\n".join(table)]), key=key)


def _escaped(value: Any) -> str:
    """Names and captions stay text, whatever Markdown or HTML they hold."""
    text = f"{value:.4f}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*_\[\]<>|#!&~])", r"\\\1", text)
