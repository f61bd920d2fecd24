"""Starts a run, or resumes it."""

import logging
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...storage.errors import DataError
from ...storage.runs import EVENTS_FILE, Run, RunRecord
from ...storage.store import Store
from ..build.step import ComputeSettings, Report, no_report
from .auto import AUTO
from .family import family_of
from .intent import Intent, intend
from .needs import check_concepts
from .new_run import PARENT_WEIGHTS, create_run
from .pace import Pace
from .request import TrainRequest, auto_choice
from .stored import Split, StoredRun, split_compute

if TYPE_CHECKING:
    from ...training.loop import Progress

# How a refusal puts a difference between two fingerprints.
_IN_WORDS = {"data": "other data", "concepts": "other concepts", "tagging": "other tags", "code": "other code"}
log = logging.getLogger(__name__)


def train(request: TrainRequest, report: Report = no_report) -> RunRecord:
    """Does nothing if this very run has finished, and refuses a name that belongs to another."""
    if request.model == AUTO:
        choice = auto_choice(request)
        log.info("auto picks %s. %s", *choice)
        request = replace(request, model=choice.model)
    intent, store = intend(request), request.store
    compute = split_compute(request.changes)[1]
    compute.hardware()
    run = store.place_for_run(intent.record.run)
    if _has_finished(run, intent):
        return run.record()
    check_concepts(intent)
    with run.folder.lock("train", seconds=2) as held:
        if not held:
            raise DataError(f"{run.name} is being trained by another process")
        if _has_finished(run, intent):  # another process may have had the name while this one waited
            return run.record()
        if not run.exists():
            create_run(run, intent)
        try:
            _set_state(store, run, state="running", error=None)
            fit(store, run, compute, Pace(report))
        except Exception as error:
            _set_state(store, run, state="failed", error=str(error))
            raise
        _set_state(store, run, state="finished", finished=datetime.now(UTC).isoformat(timespec="milliseconds"))
    return run.record()


def _has_finished(run: Run, intent: Intent) -> bool:
    """Raises if the folder holds a different run, or someone's checkpoints with no run."""
    if not run.exists():
        if run.folder.exists("last.safetensors") and not run.is_live():
            raise DataError(f"{run.folder} holds checkpoints but no run.json. Move it away, or choose another --name")
        return False
    record = run.record()
    if changed := intent.differences_from(record):
        what = "; ".join(_IN_WORDS.get(change.partition(":")[0], change) for change in changed[:3])
        raise DataError(f"{intent.train.store} has a different run called {run.name} ({what}). Choose another --name")
    if record.state == "finished":
        log.info("%s has already finished, with the same data and settings. A new --name trains it again", run.name)
    return record.state == "finished"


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
    from ...training.loop import Trainer
    from ...training.processes import Processes

    processes, stored = Processes.join(), StoredRun(run)
    if announce:
        processes.gather((store, run, compute))
    snapshot = store.snapshot(stored.record.snapshot)
    train, validation = (Split(store, snapshot, examples) for examples in stored.examples_in(store, snapshot))
    hardware = compute.hardware()
    torch.manual_seed(stored.settings.seed)
    model, data = family_of(stored.record.model).training(stored, train, validation, hardware)
    if stored.record.parent:
        load_weights(model, load_checkpoint(run, PARENT_WEIGHTS)[0], data.pretrained)

    def on_epoch(progress: "Progress") -> None:
        _write_tensorboard(run, progress)
        store.refresh_views()

    Trainer(run, model, data, stored.settings, hardware, processes, report, on_epoch).fit()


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
    for earlier in events.names():
        if earlier != name and EVENTS_FILE.fullmatch(earlier):
            events.remove(earlier)
