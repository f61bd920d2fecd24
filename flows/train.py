"""The `train` and `evaluate` flows."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ..storage.errors import DataError
from ..storage.examples import Examples
from ..storage.folder import Folder
from ..storage.runs import Run, RunRecord
from ..storage.store import Store
from ..tasks.runs import evaluate as evaluating
from ..tasks.runs import train as training
from ..tasks.runs.evaluate import EvaluateRequest
from ..tasks.runs.evaluations import Evaluation
from ..tasks.runs.intent import TrainRequest
from ..tasks.runs.needs import missing_stages
from ..tasks.runs.stored import compute_changes
from ..tasks.settings import flatten
from . import form
from .outcome import Outcome
from .project import DEFAULT_MODEL
from .recipes import make_request
from .registry import defaults
from .stages import run_stages
from .wrappers import Result, as_flow, as_task

log = logging.getLogger(__name__)


@as_flow("train", lambda parameters: f"train {parameters.get('model') or ''}")
def train(
    model: form.Model = None,
    store: form.Store = "",
    name: form.Name = "",
    preset: form.Preset = None,
    settings: form.TrainSettings = None,
    parent: form.Parent = "",
    where: form.Where = "",
) -> Outcome[RunRecord]:
    """Trains a captioner, or resumes its run. It first builds any table that the model reads and the store lacks."""
    usual = defaults()
    usual.permit(model=model or "", settings=settings or {})
    kept = usual.dataset.models
    model = model or (kept[0] if kept and DEFAULT_MODEL not in kept else DEFAULT_MODEL)
    request = TrainRequest(
        model,
        Store.at(usual.store(store)),
        name or None,
        preset or usual.dataset.preset,
        usual.dataset.training_changes(model, settings),
        parent or None,
        where or None,
    )
    record = fit(request, build_missing(request, [])).value
    headline = f"Run {record.run} trained {record.model} on snapshot {record.snapshot}."
    table = (["phase", "best validation CIDEr"], [*record.best.items()])
    return Outcome(record, [headline], [record.caveat or ""], table)


@as_flow("evaluate", lambda parameters: f"evaluate {parameters.get('run') or 'latest'}")
def evaluate(
    run: form.Run = "latest",
    store: form.Store = "",
    split: form.Split = "val",
    checkpoint: form.Checkpoint = "best",
    metrics: form.Metrics = None,
    settings: form.DecodeSettings = None,
    on: form.OtherStore = "",
    skip_trained: form.SkipTrained = False,
    where: form.Where = "",
) -> Outcome[Evaluation]:
    """Captions a split with a run, and stores the captions and their scores."""
    usual = defaults()
    home = usual.place(store) or usual.dataset.store
    other = usual.place(on)
    request = EvaluateRequest(
        run or "latest",
        Store.at(home) if home else None,
        split,
        checkpoint,
        metrics or EvaluateRequest.metrics,
        compute_changes(usual.dataset.train) | dict(flatten(settings or {})),
        Store.at(other) if other else None,
        skip_trained,
        where or None,
    )
    result = score(request, []).value
    table = (["metric", "value"], [*result.scores.items()])
    return Outcome(result, [result.headline(), *result.caveats], [result.signature], table)


def build_missing(request: TrainRequest, after: Sequence[Result]) -> Sequence[Result]:
    """Builds what the model reads and the store lacks, if anything. Returns what training then comes after."""
    missing = missing_stages(request)
    if not missing:
        return after
    lack = f"{request.model} reads {' and '.join(missing)}, which {request.store} lacks"
    source = request.store.snapshot().source
    if not Folder.at(source).exists():
        raise DataError(f"{lack}, and its source {source} is not here. Build it with --stages {','.join(missing)}")
    log.info("%s. Building that first, from %s", lack, source)
    # The store's other stages run too, so that none is left without the pictures that the source has gained.
    repeat = make_request(None, str(request.store), settings=compute_changes(request.changes))
    published = run_stages(replace(repeat, stages=repeat.stages | set(missing)), after=after)
    log.info("%s %s", published.value.summary.headline(), published.value.summary.news())
    return [published]


def fit(request: TrainRequest, after: Sequence[Result]) -> Result[RunRecord]:
    return as_task("train", lambda report: training.train(request, report), after, request.model)


def score(request: EvaluateRequest, after: Sequence[Result]) -> Result[Evaluation]:
    return as_task("evaluate", lambda report: evaluating.evaluate(request, report), after, request.run)


def score_own(request: TrainRequest, run: Run, split: str, after: Sequence[Result]) -> Result[Evaluation]:
    """With the run's own decoding settings, on the device that it was trained on."""
    return score(EvaluateRequest(run.name, request.store, split, changes=compute_changes(request.changes)), after)


def has_split(store: Store, run: Run, split: str) -> bool:
    return len(Examples.read(store, store.snapshot(run.record().snapshot), [split])) > 0
