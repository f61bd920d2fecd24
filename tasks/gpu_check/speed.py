"""How fast `pos-dat` trains, and what that comes to for an epoch of COCO."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from ...models.captioners.settings import ModelSettings
from ...models.device import Hardware
from ...training.captioner_data import CaptionerData
from ...training.objectives import Batch
from ...training.predict import predict
from ...training.presets import paper
from ...training.processes import Processes
from ...training.step import TrainStep, prepare
from .generated import CAPTIONS_PER_IMAGE, SMALL_DATA, SMALL_MODEL, Shapes, generated_data, seeded_model

COCO_TRAIN_IMAGES = 113_287  # in Karpathy's split
COCO_VAL_IMAGES = 5000
_MODEL = "pos-dat"
_PAPER = paper(_MODEL, COCO_TRAIN_IMAGES, coco=True)
_WARM_UP_STEPS = 3
_STEPS_TO_RECORD_GRAPHS = 30
_PHASE_NAMES = {"xe": "cross-entropy", "scst": "self-critical"}


@dataclass(frozen=True)
class Trial:
    description: str
    model: ModelSettings
    shapes: Shapes
    batches: tuple[int, ...]
    seconds: float  # to time each row for


PAPER_SIZES = Trial(
    "the paper preset's sizes: 36 regions and 9,487 words",
    _PAPER.model,
    Shapes(1024, 9487, {"regions": (36, 36, 2048)}),
    batches=(_PAPER.xe.batch, 256),
    seconds=3,
)
TINY_SIZES = Trial("tiny sizes, so that these figures say nothing of real speed", SMALL_MODEL, SMALL_DATA, (8,), 0.1)


def speed_rows(trial: Trial, hardware: Hardware) -> Iterator[str]:
    """The lines of a table. An untrained model seldom ends a caption, so sampling and search take all 21 steps."""
    data = generated_data(trial.shapes)
    data.train.keep_on(hardware.device)
    yield f"{'work':<34}{'batch':>6}{'images/s':>10}{'captions/s':>12}{'peak memory':>13}{'COCO epoch':>12}"
    for phase, batch in product(_PHASE_NAMES, trial.batches):
        yield _training_row(trial, data, hardware, phase, batch)
    yield _validation_row(trial, data, hardware)
    if hardware.device.type == "cuda":
        for phase, batch in product(_PHASE_NAMES, trial.batches):
            yield _training_row(trial, data, replace(hardware, graphs=True), phase, batch)
        # Last, because it needs Triton and a C compiler, and nothing else does.
        for phase in _PHASE_NAMES:
            yield _training_row(trial, data, replace(hardware, compile=True), phase, trial.batches[-1])


def _training_row(trial: Trial, data: CaptionerData, hardware: Hardware, phase: str, batch: int) -> str:
    work = _PHASE_NAMES[phase]
    if hardware.compile:
        work += ", compute.compile"
    if hardware.graphs:
        work += ", compute.graphs"
    _reset_peak_memory(hardware.device)
    try:
        rate = _images_per_second(trial, data, hardware, phase, batch)
    except torch.OutOfMemoryError:
        return f"{work:<34}{batch:>6}  does not fit in memory"
    except RuntimeError as error:
        if not (hardware.compile or hardware.graphs):
            raise
        return f"{work:<34}{batch:>6}  does not work here: {str(error).splitlines()[0]}"
    captions = rate * (CAPTIONS_PER_IMAGE if phase == "xe" else _PAPER.scst.samples)
    return _row(work, str(batch), rate, captions, hardware.device, COCO_TRAIN_IMAGES)


def _images_per_second(trial: Trial, data: CaptionerData, hardware: Hardware, phase: str, size: int) -> float:
    """With the loader, the loss, the reward if there is one, and the update."""
    model = seeded_model(_MODEL, trial.model, data)
    prepare(model, hardware)
    step = TrainStep(model, data.objective(phase, _PAPER), _PAPER, hardware, Processes())
    random = np.random.default_rng(0)

    def train(steps: int) -> float:
        batches = [random.choice(data.train.count, size, replace=False) for _ in range(steps)]
        start = time.perf_counter()
        norms = [
            step(Batch(inputs, images, images), 1e-6)[1]
            for images, inputs in zip(batches, data.train.stream(batches, hardware.device), strict=True)
        ]
        norms[-1].item()  # waits for the device to finish
        return (time.perf_counter() - start) / steps

    train(_STEPS_TO_RECORD_GRAPHS if hardware.graphs else _WARM_UP_STEPS)
    steps = max(2, round(trial.seconds / train(2)))
    return size / train(steps)


def _validation_row(trial: Trial, data: CaptionerData, hardware: Hardware) -> str:
    _reset_peak_memory(hardware.device)
    model = seeded_model(_MODEL, trial.model, data).to(hardware.device)
    seconds = []
    for _ in range(2):  # the first is a warm-up
        start = time.perf_counter()
        with hardware.autocast():
            predict([(model, data.validation)], _PAPER.decode)
        seconds.append(time.perf_counter() - start)
    rate = data.validation.count / seconds[-1]
    return _row(f"validation, beam {_PAPER.decode.beam}", "", rate, rate, hardware.device, COCO_VAL_IMAGES)


def _row(work: str, batch: str, images: float, captions: float, device: torch.device, epoch_images: int) -> str:
    memory = f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f} GB" if device.type == "cuda" else "-"
    return f"{work:<34}{batch:>6}{images:>10,.0f}{captions:>12,.0f}{memory:>13}{epoch_images / images:>10,.0f} s"


def _reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
