"""Each captioner on the device, against the CPU in float32."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ...models.captioners.base import Captioner
from ...models.captioners.settings import DecodeSettings
from ...models.captioners.teacher_forcing import TeacherForcing
from ...models.captioners.vocabulary import END
from ...models.device import Hardware
from ...training.captioner_data import CaptionerData
from ...training.objectives import Batch
from ...training.predict import predict
from ...training.processes import Processes
from ...training.settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings
from ...training.step import TrainStep, prepare
from .generated import SMALL_DATA, SMALL_MODEL, generated_data, seeded_model
from .outcome import MismatchError, compare

CPU = Hardware(torch.device("cpu"), torch.float32)
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2e-2}
# A gradient that is off by 0.1 has a cosine of 0.995.
_GRADIENT_TOLERANCES = {torch.float32: 2e-3, torch.bfloat16: 1e-1}
_SETTINGS = TrainSettings(
    model=SMALL_MODEL,
    xe=CrossEntropySettings(epochs=1, label_smoothing=0.1),
    scst=SelfCriticalSettings(epochs=1, samples=2, baseline="greedy"),
    decode=DecodeSettings(max_words=8, length_penalty=1),
)


def check_captioner(name: str, hardware: Hardware) -> str:
    data = generated_data(SMALL_DATA)
    loss, gradient = _loss_and_gradient(name, data, hardware)
    expected_loss, expected_gradient = _loss_and_gradient(name, data, CPU)
    findings = [
        compare("losses", loss, expected_loss, _TOLERANCES[hardware.dtype]),
        compare("gradients", gradient, expected_gradient, _GRADIENT_TOLERANCES[hardware.dtype]),
        _check_search(name, data, hardware),
    ]
    _check_steps(name, data, hardware)
    return ", ".join(findings)


def _whole_batch(data: CaptionerData, device: torch.device) -> Batch:
    images = np.arange(data.train.count)
    (inputs,) = data.train.stream([images], device)
    return Batch(inputs, images, images)


def _loss_and_gradient(name: str, data: CaptionerData, hardware: Hardware) -> tuple[float, np.ndarray]:
    model = seeded_model(name, SMALL_MODEL, data)
    prepare(model, hardware)
    with hardware.autocast():
        loss, _ = data.objective("xe", _SETTINGS)(model.train(), _whole_batch(data, hardware.device))
    loss.backward()
    gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
    return loss.item(), gradient.cpu().numpy()


@torch.no_grad()
def _check_search(name: str, data: CaptionerData, hardware: Hardware) -> str:
    """Two devices may part ways where two words are close, so the CPU scores the captions that the device found."""
    model = seeded_model(name, SMALL_MODEL, data).eval()
    model.classify.bias[END] += 2  # so that captions end, at different steps
    on_device = copy.deepcopy(model).to(hardware.device, hardware.dtype)
    predictions = predict([(on_device, data.validation)], _SETTINGS.decode, explain=True)
    scores, expected = [], []
    for image, prediction in predictions.items():
        for words, score in prediction.candidates:
            if words[-1] == END:
                scores.append(score)
                expected.append(_log_probability(model, data, image, words) / len(words))
    return compare("beam scores", scores, expected, _TOLERANCES[hardware.dtype])


def _log_probability(model: Captioner, data: CaptionerData, image: int, words: list[int]) -> float:
    (inputs,) = data.validation.stream([np.array([image])], CPU.device)
    states = model.decode(model.encode(inputs), TeacherForcing([words], [0], CPU.device))
    return model.classify(states.words).log_softmax(-1)[range(len(words)), words].sum().item()


def _check_steps(name: str, data: CaptionerData, hardware: Hardware) -> None:
    """A step of each phase is finite, and a cross-entropy step never waits for the device."""
    model, batch = seeded_model(name, SMALL_MODEL, data), _whole_batch(data, hardware.device)
    prepare(model, hardware)
    steps = {
        phase: TrainStep(model, data.objective(phase, _SETTINGS), _SETTINGS, hardware, Processes())
        for phase in _SETTINGS.phases
    }
    norms = [step(batch, 1e-4)[1] for step in steps.values()]
    with _no_waiting_for(hardware.device):
        norms.append(steps["xe"](batch, 1e-4)[1])
    if not torch.stack(norms).isfinite().all():
        raise MismatchError("a training step's gradient is not finite")


@contextmanager
def _no_waiting_for(device: torch.device) -> Iterator[None]:
    """Inside it, PyTorch raises if the host waits for a CUDA device."""
    if device.type != "cuda":
        yield
        return
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
