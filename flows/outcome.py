"""What a run came to. Its page shows that as its state, as the last lines of its log, and as an artifact."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
from prefect import get_run_logger, runtime
from prefect.artifacts import MarkdownArtifact
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from ..tasks import markdown
from .logs import worded

type Table = tuple[Sequence[str], Sequence[Sequence[Any]]]  # a header and rows
UP_TO_DATE = "Up to date"


@dataclass
class Outcome[Value]:
    value: Value  # what the flow returns
    headlines: list[str] = field(default_factory=list)  # these are also the state's message
    notes: list[str] = field(default_factory=list)
    table: Table | None = None
    idle: bool = False  # there was nothing to do
    errors: list[Exception] = field(default_factory=list)


def conclude(outcome: Outcome[Any], title: str) -> State:
    headlines, notes = ([worded(line) for line in lines if line] for lines in (outcome.headlines, outcome.notes))
    failures = list(dict.fromkeys(worded(str(error)) for error in outcome.errors))
    if headlines or notes:
        get_run_logger().info("\n".join([*headlines, *notes]))
    for failure in failures:
        get_run_logger().error(failure)
    # Under its key, the UI shows the latest artifact. That should be of the last run that did something.
    if headlines and not outcome.idle:
        publish_artifact(title, [*headlines, *failures, *notes], outcome.table)
    if failures:
        return Failed(message=" ".join(failures), data=outcome.errors[0])
    return Completed(name=UP_TO_DATE if outcome.idle else "Completed", message=" ".join(headlines), data=outcome.value)


def publish_artifact(title: str, lines: Sequence[str], table: Table | None) -> None:
    """A run that another one started, such as training on the GPU pool, shows it on that one's page too."""
    paragraphs = [markdown.escaped(line) for line in lines]
    if table and table[1]:
        cells = ([f"{value:.4f}" if isinstance(value, float) else str(value) for value in row] for row in table[1])
        paragraphs.append(markdown.table(table[0], cells))
    key = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
    description = paragraphs[0]
    with suppress(httpx.HTTPError):
        for run in filter(None, (runtime.flow_run.parent_flow_run_id, runtime.flow_run.id)):
            MarkdownArtifact(
                markdown="\n\n".join(paragraphs), key=key, description=description, flow_run_id=run
            ).create()  # type: ignore
