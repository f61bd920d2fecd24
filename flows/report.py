"""The report that follows a deployment's build and training."""

from collections.abc import Sequence

from ..storage.keys import key_of
from ..storage.store import Store
from ..tasks.inspect.report import SCORE_HEADER, Written, write_report
from .outcome import Outcome, publish_artifact
from .registry import dataset_label
from .wrappers import Result, as_task

_PAGE = "report.html"
# `views.sql` lists the snapshot, the runs and their evaluations, so its hash says what a report showed.
_REPORTED = "cache/reported"


def keep_reported(store: Store, outcome: Outcome, after: Sequence[Result]) -> None:
    """Writes the report if the store has changed since the last one. One that fails does not fail the run."""
    root = store.root
    shown = key_of(root.read("views.sql")).encode()
    if not (root.exists(_PAGE) and root.exists(_REPORTED) and root.read(_REPORTED) == shown):
        try:
            written = as_task("report", lambda report: _write(store), after).value
        except Exception as error:
            outcome.notes.append(f"The report could not be written: {error}")
            return
        root.write(_REPORTED, shown)
        outcome.notes += written.notes
    outcome.headlines.append(f"The report is at {root.path(_PAGE)}")


def _write(store: Store) -> Written:
    written = write_report(store, store.snapshot(), store.root.path(_PAGE))
    lines = [written.headline, f"The report is at {written.path}", *written.notes]
    publish_artifact(f"report ({dataset_label()})", lines, (SCORE_HEADER, written.scores))
    return written
