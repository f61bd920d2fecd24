"""The update of a step: gradient clipping, fused AdamW, and a moving average of the weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from .settings import PhaseSettings, TrainSettings

_AVERAGE = "average"
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")
# Format 1 kept each of these in one flat tensor.
_FORMAT_1_STATE = {"exp_avg": "optimizer.mean", "exp_avg_sq": "optimizer.square", _AVERAGE: "optimizer.average"}


def learning_rate(phase: PhaseSettings, step: int, steps: int) -> float:
    """For a step counted from 0."""
    if step < phase.warmup:
        return phase.rate * (step + 1) / phase.warmup
    if phase.schedule == "cosine":
        share_done = (step - phase.warmup) / max(1, steps - phase.warmup)
        return phase.rate * (1 + math.cos(math.pi * share_done)) / 2
    if phase.schedule == "inverse-root":
        return phase.rate * math.sqrt(max(1, phase.warmup) / (step + 1))
    return phase.rate


class Optimizer:
    """For one phase. It updates the weights that require a gradient, which must be float32 and on their device."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.settings = settings
        trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        matrices = {name: weight for name, weight in trainable.items() if weight.ndim >= 2}
        vectors = {name: weight for name, weight in trainable.items() if weight.ndim < 2}
        self.names = [*matrices, *vectors]
        self.weights = nn.ParameterList([*matrices.values(), *vectors.values()])
        groups = [{"params": list(matrices.values())}, {"params": list(vectors.values()), "weight_decay": 0.0}]
        self.adamw: Any = torch.optim.AdamW(
            groups, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
        )
        # On the device, so that a CUDA graph reads each step's rate, and not the one that it was recorded with.
        device = self.weights[0].device
        self.rate = torch.zeros((), device=device) if device.type == "cuda" else None
        self.average = AveragedModel(self.weights, multi_avg_fn=self._blend) if settings.average_steps else None

    def step(self, rate: float) -> Tensor:
        """Returns the gradient's norm, still on the device. If that is not finite, the weights are left as they are."""
        self.set_rate(rate)
        norm = self.update()
        self.update_average()
        return norm

    def set_rate(self, rate: float) -> None:
        value = rate if self.rate is None else self.rate.fill_(rate)
        for group in self.adamw.param_groups:
            group["lr"] = value

    def update(self) -> Tensor:
        """The part of a step that a CUDA graph can replay."""
        norm = nn.utils.get_total_norm([weight.grad for weight in self.weights if weight.grad is not None])
        # The fused kernel takes these two as GradScaler gives them. It divides the gradient by the first, which
        # clips it with no extra pass, and skips the step if the second is 1, which needs no answer from the device.
        self.adamw.grad_scale = (norm / self.settings.max_gradient_norm).clamp(min=1)
        self.adamw.found_inf = (~norm.isfinite()).float()
        for group in self.adamw.param_groups:
            group["capturable"] = self.rate is not None and torch.cuda.is_current_stream_capturing()
        self.adamw.step()
        self.adamw.zero_grad()
        return norm

    def update_average(self) -> None:
        if self.average:
            self.average.update_parameters(self.weights)

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Inside it, the model has the weights that are validated and kept."""
        self._swap_with_average()
        try:
            yield
        finally:
            self._swap_with_average()

    def tensors(self) -> dict[str, Tensor]:
        """The state, for a checkpoint. A weight that has had no gradient yet has none of Adam's."""
        state = {}
        for name, weight in zip(self.names, self.weights, strict=True):
            state |= {f"optimizer.{part}.{name}": value for part, value in self.adamw.state.get(weight, {}).items()}
        if self.average:
            averages = zip(self.names, self.average.parameters(), strict=True)
            state |= {f"optimizer.{_AVERAGE}.{name}": average for name, average in averages}
        return state

    def load(self, tensors: Mapping[str, Tensor], steps: int) -> None:
        """From a checkpoint that was saved after `steps` steps of this phase."""
        if _FORMAT_1_STATE["exp_avg"] in tensors:
            tensors = self._from_format_1(tensors, steps)
        state = {
            index: {part: tensors[f"optimizer.{part}.{name}"] for part in _ADAM_STATE}
            for index, name in enumerate(self.names)
            if f"optimizer.step.{name}" in tensors
        }
        self.adamw.load_state_dict(self.adamw.state_dict() | {"state": state})
        if self.average:
            self.average.n_averaged.fill_(steps)
            for name, average in zip(self.names, self.average.parameters(), strict=True):
                average.detach().copy_(tensors[f"optimizer.{_AVERAGE}.{name}"])

    def _from_format_1(self, tensors: Mapping[str, Tensor], steps: int) -> dict[str, Tensor]:
        """Its flat tensors hold the matrices and then the vectors, each in the model's order, as `names` does."""
        state = {f"optimizer.step.{name}": torch.tensor(float(steps)) for name in self.names}
        sizes = [weight.numel() for weight in self.weights]
        for part, flat_name in _FORMAT_1_STATE.items():
            if flat_name in tensors:
                for name, weight, values in zip(self.names, self.weights, tensors[flat_name].split(sizes), strict=True):
                    state[f"optimizer.{part}.{name}"] = values.view(weight.shape).clone()
        return state

    def _blend(self, averages: Any, weights: Any, count: Tensor | int) -> None:
        """The window starts short and grows, so that the first, untrained weights are soon forgotten."""
        assert self.average
        steps = int(self.average.n_averaged)  # this one is on the host, and `count` on the device
        window = min(self.settings.average_steps, 1 + steps / 8)
        get_ema_multi_avg_fn(decay=1 - 1 / window)(averages, weights, count)

    def _swap_with_average(self) -> None:
        if self.average:
            for weight, average in zip(self.weights, self.average.parameters(), strict=True):
                weight.data, average.data = average.data, weight.data
