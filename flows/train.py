"""The `train` and `evaluate` flows."""

from typing import Any

from prefect import flow, task
from prefect.utilities.annotations import quote

from ..storage.examples import Examples
from ..storage.runs import RunRecord
from ..storage.store import Store
from ..tasks.runs import evaluate as evaluating
from ..tasks.runs import train as training
from ..tasks.runs.evaluations import Evaluation, stored_evaluation
from ..tasks.runs.stored import compute_changes
from .progress import reporter, summarise
from .retries import TASK_OPTIONS


@task(name="fit", **TASK_OPTIONS)
def fit(request: Any) -> RunRecord:
    return training.train(request, reporter())


@task(name="score", **TASK_OPTIONS)
def score(request: Any) -> Evaluation:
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
) -> Evaluation:
    """Captions a split with a run, and stores the captions and their scores."""
    home, other = (Store.at(place) if place else None for place in (store, on))
    chosen = (checkpoint, metrics or evaluating.EvaluateRequest.metrics, settings or {})
    result = score(quote(evaluating.EvaluateRequest(run, home, split, *chosen, other, skip_trained)))
    lines = [f"{result.run} on {len(result.captions):,} {split} images. {result.signature}", *result.caveats]
    summarise("evaluate", lines, ["metric", "value"], list(result.scores.items()))
    return result


def train_and_evaluate(request: training.TrainRequest, name: str, split: str = "val") -> Evaluation | None:
    """Does only what the store lacks. There is no evaluation where there is no such split."""
    store, run = request.store, request.store.place_for_run(name)
    if not run.exists() or run.record().state != "finished":
        train(request.model, str(store), name, request.preset, dict(request.changes))
    if not len(Examples.read(store, store.snapshot(run.record().snapshot), [split])):
        return None
    return stored_evaluation(run, split) or evaluate(name, str(store), split, settings=compute_changes(request.changes))
