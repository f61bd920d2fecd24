"""Steps that CUDA graphs replay, against the same steps launched one kernel at a time."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...models.captioners.settings import DecodeSettings
from ...models.device import Hardware
from ...training.objectives import Batch
from ...training.processes import Processes
from ...training.settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings
from ...training.step import TrainStep, prepare
from .generated import SMALL_DATA, SMALL_MODEL, generated_data, seeded_model
from .outcome import MismatchError, compare

_SHAPES = replace(SMALL_DATA, matrices=SMALL_DATA.matrices | {"regions": (6, 6, 48)})  # so that shapes recur
_SETTINGS = TrainSettings(
    model=replace(SMALL_MODEL, dropout=0.1, patch_dropout=0.5),  # a replay must draw new random numbers
    xe=CrossEntropySettings(epochs=1),
    scst=SelfCriticalSettings(epochs=1, samples=3, baseline="greedy"),
    decode=DecodeSettings(max_words=8),
    average_steps=4,
)
_STEPS = 16
_BATCH = 6
_TOLERANCE = 2e-2


def check_replay(name: str, phase: str, hardware: Hardware) -> str:
    replayed, step = _learned(name, phase, replace(hardware, graphs=True))
    if not (step.replayed and step.replayed.graphs.recordings):
        raise MismatchError("no step was replayed")
    launched, _ = _learned(name, phase, hardware)
    return compare("learned weights", replayed, launched, _TOLERANCE)


def _learned(name: str, phase: str, hardware: Hardware) -> tuple[Tensor, TrainStep]:
    """How the averaged weights change in some steps, each with its own images, seed and rate."""
    data = generated_data(_SHAPES)
    model = seeded_model(name, _SETTINGS.model, data)
    first = _flat(model)
    prepare(model, hardware)
    step = TrainStep(model, data.objective(phase, _SETTINGS), _SETTINGS, hardware, Processes())
    batches = [np.random.default_rng(number).choice(data.train.count, _BATCH, False) for number in range(_STEPS)]
    for number, inputs in enumerate(data.train.stream(batches, hardware.device)):
        torch.manual_seed(number)
        step(Batch(inputs, batches[number], batches[number]), 1e-5 * (1 + number))
    with step.optimizer.averaged_weights():
        return _flat(model) - first, step


def _flat(model: nn.Module) -> Tensor:
    return nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
