"""The `keep-trained` flow and the report, which follow a deployment's build."""

import logging
from typing import Any

from prefect import flow

from ..storage.keys import key_of
from ..storage.store import Store
from ..tasks.runs import train as training
from ..tasks.runs.retraining import run_to_keep
from .train import train_and_evaluate

# `views.sql` lists the snapshot, the runs and their evaluations, so its hash says what a report showed.
_REPORTED = "cache/reported"
log = logging.getLogger(__name__)


@flow(name="keep-trained")
def keep_trained(
    store: str,
    models: list[str],
    preset: str = "small",
    settings: dict[str, Any] | None = None,
    retrain_share: float = 0.01,
    scheduled: bool = False,
) -> None:
    """Sees that each model has a finished run for the store's data, evaluated on val."""
    for model in models:
        request = training.TrainRequest(model, Store.at(store), None, preset, settings or {})
        run = run_to_keep(request, retrain_share if scheduled else 0)
        if run.exists() and run.is_live():
            log.info("%s is being trained already", run.name)
        else:
            train_and_evaluate(request, run.name)
    keep_reported(store)


def keep_reported(store: str) -> None:
    """Writes the report if the store has changed since the last one. A report that fails is only logged."""
    opened = Store.at(store)
    shown = key_of(opened.root.read("views.sql")).encode()
    if opened.root.exists("report.html") and opened.root.exists(_REPORTED) and opened.root.read(_REPORTED) == shown:
        return
    from .report import report

    try:
        report(store)
    except Exception as error:
        log.warning("The report could not be written: %s", error)
    else:
        opened.root.write(_REPORTED, shown)
