"""The `train` and `evaluate` flows, and `keep-trained`, which follows a deployment's build."""

import logging
from typing import Any

from prefect import flow, task
from prefect.utilities.annotations import quote

from ..storage.examples import Examples
from ..storage.keys import key_of
from ..storage.runs import RunRecord
from ..storage.store import Store
from ..tasks import evaluate as evaluating
from ..tasks import train as training
from ..tasks.retraining import run_to_keep
from ..tasks.settings import flatten
from .progress import reporter, summarise
from .retries import TASK_OPTIONS

# `views.sql` lists the snapshot, the runs and their evaluations, so its hash says what a report showed.
_REPORTED = "cache/reported"
log = logging.getLogger(__name__)


@task(name="fit", **TASK_OPTIONS)
def fit(request: Any) -> RunRecord:
    return training.train(request, reporter())


@task(name="score", **TASK_OPTIONS)
def score(request: Any) -> evaluating.Evaluation:
    return evaluating.evaluate(request, reporter())


@flow(name="train", flow_run_name="{model}")
def train(
    model: str,
    store: str,
    name: str | None = None,
    preset: str = "small",
    settings: dict[str, Any] | None = None,
    parent: str | None = None,
) -> RunRecord:
    """Trains a captioner, or resumes its run."""
    record = fit(quote(training.TrainRequest(model, Store.at(store), name, preset, settings or {}, parent)))
    lines = [f"Run {record.run} trained {record.model} on snapshot {record.snapshot}.", record.caveat or ""]
    summarise("train", lines, ["phase", "best validation CIDEr"], list(record.best.items()))
    return record


@flow(name="evaluate")
def evaluate(
    run: str,
    store: str | None = None,
    split: str = "val",
    checkpoint: str = "best",
    metrics: list[str] | None = None,
    settings: dict[str, Any] | None = None,
    on: str | None = None,
    skip_trained: bool = False,
) -> evaluating.Evaluation:
    """Captions a split with a run, and stores the captions and their scores."""
    home, other = (Store.at(place) if place else None for place in (store, on))
    chosen = (checkpoint, metrics or evaluating.EvaluateRequest.metrics, settings or {})
    result = score(quote(evaluating.EvaluateRequest(run, home, split, *chosen, other, skip_trained)))
    lines = [f"{result.run} on {len(result.captions):,} {split} images. {result.signature}", *result.caveats]
    summarise("evaluate", lines, ["metric", "value"], list(result.scores.items()))
    return result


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


def train_and_evaluate(request: training.TrainRequest, name: str, split: str = "val") -> evaluating.Evaluation | None:
    """Does only what the store lacks. There is no evaluation where there is no such split."""
    store, run = request.store, request.store.place_for_run(name)
    if not run.exists() or run.record().state != "finished":
        train(request.model, str(store), name, request.preset, dict(request.changes))
    if not len(Examples.read(store, store.snapshot(run.record().snapshot), [split])):
        return None
    compute = {key: value for key, value in flatten(request.changes) if key.startswith("compute.")}
    return evaluating.stored_evaluation(run, split) or evaluate(name, str(store), split, settings=compute)
