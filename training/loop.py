"""The one training loop: cross-entropy, then self-critical training. It works for any model that has objectives."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from .. import metrics
from ..models.device import Hardware, keep_freed_memory, release_freed_memory
from ..models.errors import ModelError
from ..storage.runs import Run
from ..storage.shards import from_rows
from .checkpoints import load_checkpoint, load_weights, model_weights, save_checkpoint
from .inputs import InputLoader
from .objectives import Batch, Figures, Objective
from .optimizer import learning_rate
from .processes import Processes
from .settings import PhaseSettings, TrainSettings
from .step import TrainStep, prepare

LAST = "last.safetensors"
# Reading a figure waits for the GPU to finish its queue, so the figures of this many steps are read together.
_GPU_STEPS_BETWEEN_READS = 100
log = logging.getLogger(__name__)


class TrainingData(ABC):
    """What a kind of model trains on, and how it is taught and validated."""

    train: InputLoader
    references: list[list[str]]  # the raw captions of each validation image
    pretrained: ClassVar[bool] = False  # if so, frozen weights are left out of the checkpoints

    @abstractmethod
    def objective(self, phase: str, settings: TrainSettings) -> Objective:
        """The loss of `xe` or of `scst`."""

    @abstractmethod
    def validation_captions(self, model: Any, settings: TrainSettings, only: slice) -> dict[int, str]:
        """By each image's place in `references`. `only` picks this process's share, of images or of batches."""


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
    model: nn.Module
    data: TrainingData
    settings: TrainSettings
    hardware: Hardware
    processes: Processes = field(default_factory=Processes)
    on_step: Callable[[str, int, int], None] = lambda phase, done, steps: None
    on_epoch: Callable[[Progress], None] = lambda progress: None

    def fit(self) -> Progress:
        """Trains from the run's last checkpoint, or else from the model as it is."""
        keep_freed_memory()
        prepare(self.model, self.hardware)
        self.data.train.keep_on(self.hardware.device)
        self._resume_or_start()
        phases = list(self.settings.phases)
        for name in phases[phases.index(self.progress.phase) :]:
            if name != self.progress.phase:
                self._start_from_best(name)
            while self.progress.epoch < self._phase.epochs and self.progress.stale < self._phase.patience:
                self._train_epoch()
                self._finish_epoch()
        self._publish()
        release_freed_memory()
        return self.progress

    @property
    def _phase(self) -> PhaseSettings:
        return self.settings.phases[self.progress.phase]

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(self.data.train.count / self._phase.batch)

    @property
    def _steps_done(self) -> int:
        """In this phase."""
        return self.progress.epoch * self._steps_per_epoch + self.progress.batch

    def _resume_or_start(self) -> None:
        if not self.run.folder.exists(LAST):
            self._enter(Progress(next(iter(self.settings.phases))))
            return
        tensors, saved = load_checkpoint(self.run, LAST)
        load_weights(self.model, tensors, self.data.pretrained)
        self._enter(Progress(**saved))
        self.step.optimizer.load(tensors, self._steps_done)
        log.info("Resuming %s at %s epoch %d", self.run.name, self.progress.phase, self.progress.epoch + 1)

    def _start_from_best(self, phase: str) -> None:
        """A new phase starts from the best checkpoint of the one before, with a fresh optimiser."""
        self.processes.gather(None)  # waits until the main process has written the file
        tensors, _ = load_checkpoint(self.run, f"{self.progress.phase}.safetensors")
        load_weights(self.model, tensors, self.data.pretrained)
        del self.step  # so that its state is freed, and its hooks on the weights are removed
        self._enter(replace(self.progress, phase=phase, epoch=0, stale=0))

    def _enter(self, progress: Progress) -> None:
        self.progress = progress
        objective = self.data.objective(progress.phase, self.settings)
        self.step = TrainStep(self.model, objective, self.settings, self.hardware, self.processes)

    def _train_epoch(self) -> None:
        progress, processes, device = self.progress, self.processes, self.hardware.device
        # Everything random follows from these, so a resumed run needs no generator's state.
        epoch_seed = [self.settings.seed, progress.phase != "xe", progress.epoch]
        order = self.data.train.shuffled(np.random.default_rng(epoch_seed))
        batches = np.array_split(order, self._steps_per_epoch)[progress.batch :]
        # A process for which a small batch has no image must still take part, so it repeats one that does not count.
        shares = [batch[min(processes.rank, len(batch) - 1) :: processes.world_size] for batch in batches]
        steps = self._phase.epochs * self._steps_per_epoch
        steps_between_reads = 1 if device.type == "cpu" else _GPU_STEPS_BETWEEN_READS
        unread: list[tuple[Figures, Tensor]] = []
        saved_at = time.monotonic()
        for whole, share, inputs in zip(batches, shares, self.data.train.stream(shares, device), strict=True):
            number = self._steps_done
            torch.manual_seed(_seed([*epoch_seed, number, processes.rank]))
            batch = Batch(inputs, share, whole, _seed([*epoch_seed, number]))
            rate = learning_rate(self._phase, number, steps)
            unread.append(self.step(batch, rate, counts=processes.rank < len(whole)))
            progress.batch += 1
            if len(unread) == steps_between_reads or progress.batch == self._steps_per_epoch:
                self._add_up(unread)
                unread.clear()
            self.on_step(progress.phase, number + 1, steps)
            if not unread and time.monotonic() - saved_at > 60 * self.settings.checkpoint_minutes:
                self._save()
                saved_at = time.monotonic()

    def _add_up(self, steps: list[tuple[Figures, Tensor]]) -> None:
        """Adds the latest steps' figures, from every process, to the epoch's sums. Raises if a step went wrong."""
        for number, (_, norm) in enumerate(steps, self._steps_done - len(steps) + 1):
            if not math.isfinite(norm):
                phase = self.progress.phase
                kept = "The last good checkpoint is kept" if self.run.folder.exists(LAST) else "No checkpoint was saved"
                raise ModelError(
                    f"The loss of {self.run.name} is not finite at {phase} step {number}. {kept}. "
                    f"Train under a new name with a lower {phase}.rate, and check the features for NaN"
                )
        ours = [(name, float(value)) for figures, _ in steps for name, value in figures.items()]
        for values in self.processes.gather(ours):
            for name, value in values:
                self.progress.sums[name] = self.progress.sums.get(name, 0) + value

    def _finish_epoch(self) -> None:
        progress, phase = self.progress, self._phase
        figures = {name: total / progress.batch for name, total in progress.sums.items()}
        progress.epoch += 1
        progress.batch = 0
        progress.sums = {}
        if progress.epoch % phase.validate_every == 0 or progress.epoch == phase.epochs:
            figures["val_cider"] = self._validate()
        progress.curves += [(progress.phase, progress.epoch, self._steps_done, *figure) for figure in figures.items()]
        self._save()
        self._publish()
        if self.processes.is_main:
            shown = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
            log.info("%s, %s epoch %d of %d: %s", self.run.name, progress.phase, progress.epoch, phase.epochs, shown)

    def _validate(self) -> float:
        """Returns the validation CIDEr, and keeps the weights if it is the phase's best so far."""
        progress, processes = self.progress, self.processes
        with self.step.optimizer.averaged_weights():
            with torch.no_grad(), self.hardware.autocast():
                only = slice(processes.rank, None, processes.world_size)
                ours = self.data.validation_captions(self.model.eval(), self.settings, only)
            by_place = {place: caption for share in processes.gather(ours) for place, caption in share.items()}
            captions = [by_place[place] for place in sorted(by_place)]
            cider = metrics.score(captions, self.data.references, ["cider"]).corpus["CIDEr"]
            progress.stale += self._phase.validate_every
            best = progress.best.get(progress.phase, -math.inf)
            if cider > best:
                progress.best[progress.phase] = cider
                progress.stale = 0
            # Of equal scores the later is kept: a few validation images can score 0 however much has been learned.
            if cider >= best and processes.is_main:
                weights = model_weights(self.model, self.data.pretrained)
                save_checkpoint(self.run, f"{progress.phase}.safetensors", weights)
        return cider

    def _save(self) -> None:
        if self.processes.is_main:
            tensors = model_weights(self.model, self.data.pretrained) | self.step.optimizer.tensors()
            save_checkpoint(self.run, LAST, tensors, asdict(self.progress))

    def _publish(self) -> None:
        if self.processes.is_main:
            self.run.save_table("curves", from_rows("curves", [(self.run.name, *row) for row in self.progress.curves]))
            self.run.save_record(replace(self.run.record(), best=self.progress.best))
            self.on_epoch(self.progress)


def _seed(numbers: list[int]) -> int:
    return int(np.random.default_rng(numbers).integers(2**63))
