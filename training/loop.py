"""The one training loop: cross-entropy, then self-critical training."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch

from .. import metrics
from ..models.captioners.base import Captioner
from ..models.captioners.vocabulary import sentence
from ..models.device import Hardware, keep_freed_memory
from ..models.errors import ModelError
from ..storage.runs import Run
from ..storage.shards import from_rows
from .checkpoints import load_checkpoint, save_checkpoint
from .data import Targets
from .inputs import InputLoader
from .objectives import Batch, Objective, cross_entropy_objective, self_critical_objective
from .optimizer import Optimizer, learning_rate
from .predict import predict
from .processes import Processes
from .settings import PhaseSettings, TrainSettings

LAST = "last.safetensors"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingData:
    words: list[str]
    targets: Targets
    train: InputLoader
    validation: InputLoader
    references: list[list[str]]  # of the validation images, raw


@dataclass
class Progress:
    """With the weights and the optimiser's state, all that resuming needs."""

    phase: str
    epoch: int = 0
    batch: int = 0  # within the epoch
    stale: int = 0  # epochs since the phase's best
    sums: dict[str, float] = field(default_factory=dict)  # of this epoch's figures
    best: dict[str, float] = field(default_factory=dict)
    curves: list[tuple[str, int, int, str, float]] = field(default_factory=list)  # phase, epoch, step, name, value


@dataclass
class Trainer:
    run: Run
    model: Captioner
    data: TrainingData
    settings: TrainSettings
    hardware: Hardware
    processes: Processes = field(default_factory=Processes)
    on_step: Callable[[str, int, int], None] = lambda phase, done, steps: None
    on_epoch: Callable[[Progress], None] = lambda progress: None

    def fit(self) -> Progress:
        """Trains from the run's last checkpoint, or else from the model as it is."""
        keep_freed_memory()
        phases = list(self.settings.phases)
        self.optimizer = Optimizer(self.model, self.settings, self.hardware, self.processes)
        self.progress = Progress(phases[0])
        if self.run.folder.exists(LAST):
            tensors, saved = load_checkpoint(self.run, LAST)
            self.optimizer.load(tensors)
            self.progress = Progress(**saved)
            log.info("Resuming %s at %s epoch %d", self.run.name, self.progress.phase, self.progress.epoch + 1)
        for name in phases[phases.index(self.progress.phase) :]:
            if name != self.progress.phase:
                self.processes.gather(None)  # until the first process has written the file
                self.optimizer.load(load_checkpoint(self.run, f"{self.progress.phase}.safetensors")[0])
                self.progress = replace(self.progress, phase=name, epoch=0, stale=0)
            phase, objective = self.settings.phases[name], self._objective(name)
            while self.progress.epoch < phase.epochs and self.progress.stale < phase.patience:
                self._train_epoch(phase, objective)
                self._validate(phase)
        self._publish()
        return self.progress

    def _objective(self, phase: str) -> Objective:
        settings, targets = self.settings, self.data.targets
        if phase == "xe":
            return cross_entropy_objective(targets, settings.xe, settings.decode.max_words)
        return self_critical_objective(targets, settings.scst, settings.decode.max_words)

    def _train_epoch(self, phase: PhaseSettings, objective: Objective) -> None:
        progress, processes = self.progress, self.processes
        # Everything random follows from these, so a resumed run needs no generator's state.
        seed = [self.settings.seed, progress.phase != "xe", progress.epoch]
        order = self.data.train.shuffled(np.random.default_rng(seed))
        batches = np.array_split(order, self._steps(phase))[progress.batch :]
        shares = [batch[processes.rank :: processes.count] for batch in batches]
        saved = time.monotonic()
        for whole, share, inputs in zip(
            batches, shares, self.data.train.stream(shares, self.hardware.device), strict=True
        ):
            step = progress.epoch * self._steps(phase) + progress.batch
            torch.manual_seed(int(np.random.default_rng([*seed, step, processes.rank]).integers(2**63)))
            figures = {}
            if len(share):
                loss, figures = objective(self.model.train(), Batch(inputs, share, whole))
                loss.backward()
            if not self.optimizer.step(learning_rate(phase, step, phase.epochs * self._steps(phase)), step):
                kept = "The last good checkpoint is kept" if self.run.folder.exists(LAST) else "No checkpoint was saved"
                raise ModelError(
                    f"The loss of {self.run.name} is not finite at {progress.phase} step {step + 1}. {kept}. "
                    f"Train under a new name with a lower {progress.phase}.rate, and check the features for NaN"
                )
            progress.sums |= {name: progress.sums.get(name, 0) + float(value) for name, value in figures.items()}
            progress.batch += 1
            self.on_step(progress.phase, step + 1, phase.epochs * self._steps(phase))
            if time.monotonic() - saved > 60 * self.settings.checkpoint_minutes:
                self._save()
                saved = time.monotonic()

    def _validate(self, phase: PhaseSettings) -> None:
        progress, processes, sums = self.progress, self.processes, Counter[str]()
        with self.optimizer.averaged() as weights:
            mine = slice(processes.rank, None, processes.count)
            found = {}
            for share, figures in processes.gather(
                (
                    predict([(self.model, self.data.validation)], self.settings.decode, only=mine),
                    progress.sums,
                )
            ):
                found |= share
                sums.update(figures)
            captions = [sentence(found[place].candidates[0].words, self.data.words) for place in sorted(found)]
            cider = metrics.score(captions, self.data.references, ["cider"]).corpus["CIDEr"]
            progress.stale += 1
            if cider > progress.best.get(progress.phase, -math.inf):
                progress.best[progress.phase], progress.stale = cider, 0
                if processes.leads:
                    save_checkpoint(self.run, f"{progress.phase}.safetensors", weights)
        figures = {name: total / progress.batch for name, total in sums.items()} | {"val_cider": cider}
        progress.epoch, progress.batch, progress.sums = progress.epoch + 1, 0, {}
        step = progress.epoch * self._steps(phase)
        progress.curves += [(progress.phase, progress.epoch, step, name, value) for name, value in figures.items()]
        self._save()
        self._publish()
        if processes.leads:
            shown = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
            log.info(
                "%s, %s epoch %d of %d: %s",
                self.run.name,
                progress.phase,
                progress.epoch,
                phase.epochs,
                shown,
            )

    def _steps(self, phase: PhaseSettings) -> int:
        return math.ceil(self.data.train.count / phase.batch)

    def _save(self) -> None:
        if self.processes.leads:
            save_checkpoint(self.run, LAST, self.optimizer.tensors(), asdict(self.progress))

    def _publish(self) -> None:
        if self.processes.leads:
            self.run.save_table("curves", from_rows("curves", [(self.run.name, *row) for row in self.progress.curves]))
            self.run.save_record(replace(self.run.record(), best=self.progress.best))
            self.on_epoch(self.progress)
