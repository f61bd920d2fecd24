"""Starts a run, or resumes it."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...storage.errors import DataError
from ...storage.runs import Run, RunRecord
from ...storage.store import Store
from ...training.data import Targets, split_for_training
from ..build.step import ComputeSettings, Report, no_report
from ..settings import differences
from .intent import TrainRequest, identity, intend
from .new_run import PARENT_WEIGHTS, create_run
from .stored import StoredRun, split_compute

if TYPE_CHECKING:
    from ...training.loop import Progress

_STATISTICS_SAMPLE = 512
log = logging.getLogger(__name__)


def train(request: TrainRequest, report: Report = no_report) -> RunRecord:
    """Does nothing if this very run has finished, and refuses a name that belongs to another."""
    intent, store = intend(request), request.store
    compute = split_compute(request.changes)[1]
    compute.hardware()
    run = store.place_for_run(intent.record.run)
    if run.exists() and (changed := differences(identity(run.record()), identity(intent.record))):
        what = "; ".join("other data" if change.startswith("data:") else change for change in changed[:3])
        raise DataError(f"{store} has a different run called {run.name} ({what}). Choose another --name")
    if run.exists() and run.record().state == "finished":
        log.info("%s has already finished, with the same data and settings", run.name)
        return run.record()
    with run.folder.lock("train", seconds=2) as held:
        if not held:
            raise DataError(f"{run.name} is being trained by another process")
        if not run.exists():
            create_run(store, run, intent)
        try:
            _set_state(store, run, state="running", error=None)
            fit(store, run, compute, report)
        except Exception as error:
            _set_state(store, run, state="failed", error=str(error))
            raise
        _set_state(store, run, state="finished")
    return run.record()


def assist() -> None:
    """What every process but the first does under torchrun."""
    from ...training.processes import Processes

    while order := Processes.join().gather(None)[0]:
        fit(*order, announce=False)


def dismiss_assistants() -> None:
    from ...training.processes import Processes

    Processes.join().gather(None)


def fit(store: Store, run: Run, compute: ComputeSettings, report: Report = no_report, announce: bool = True) -> None:
    """Trains a run from what its folder says of it."""
    import torch

    from ...training.checkpoints import load_checkpoint, load_weights
    from ...training.loop import Trainer, TrainingData
    from ...training.processes import Processes

    processes, stored = Processes.join(), StoredRun(run)
    if announce:
        processes.gather((store, run, compute))
    settings, snapshot = stored.settings, store.snapshot(stored.record.snapshot)
    train, validation = split_for_training(store, snapshot, settings.validation_images)
    torch.manual_seed(settings.seed)
    model = stored.new_model()
    tags = train.column(store, snapshot, "tags") if model.uses_tags else None
    targets = Targets.encode(train, train.column(store, snapshot, "tokens"), tags, stored.words)
    if settings.shuffled == "tags" and targets.tags is not None:
        np.random.default_rng(settings.seed).shuffle(targets.tags)
    loaders = [stored.loader_in(store, snapshot, examples.images) for examples in (train, validation)]
    if stored.record.parent:
        load_weights(model, load_checkpoint(run, PARENT_WEIGHTS)[0])
    else:
        model.fit_inputs(loaders[0].sample(_STATISTICS_SAMPLE, torch.device("cpu")))

    def on_epoch(progress: "Progress") -> None:
        _write_tensorboard(run, progress)
        store.refresh_views()

    data = TrainingData(stored.words, targets, loaders[0], loaders[1], validation.references())
    Trainer(run, model, data, settings, compute.hardware(), processes, report, on_epoch).fit()


def _set_state(store: Store, run: Run, **changes: Any) -> None:
    run.save_record(replace(run.record(), **changes))
    store.refresh_views()


def _write_tensorboard(run: Run, progress: "Progress") -> None:
    """All the curves in one file, anew each epoch, so that a resumed run shows no point twice."""
    from tensorboardX import SummaryWriter

    events, name = run.folder / "tensorboard", f"events.out.tfevents.{len(progress.curves):08}"
    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for phase, _, step, figure, value in progress.curves:
                writer.add_scalar(f"{phase}/{figure}", value, step)
        events.write(name, next(Path(folder).iterdir()).read_bytes())
    for earlier in set(events.names()) - {name}:
        events.remove(earlier)
