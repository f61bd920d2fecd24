"""The `report` flow, which follows a deployment's build and training."""

import logging

from prefect import flow

from ..storage.store import Store
from ..tasks.inspect.report import SCORE_HEADER, Written, write_report
from .progress import summarise

log = logging.getLogger(__name__)


@flow(name="report")
def report(store: str, output: str | None = None) -> Written:
    """Writes the page, to `report.html` in the store unless told otherwise, and summarises it in the run."""
    opened = Store.at(store)
    written = write_report(opened, opened.snapshot(), output or opened.root.path("report.html"))
    lines = [written.headline, f"The report is at {written.path}", *written.notes]
    log.info(" ".join(lines))
    summarise("report", lines, SCORE_HEADER, written.scores)
    return written
