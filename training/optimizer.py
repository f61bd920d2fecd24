"""AdamW in mixed precision: the model computes in bfloat16, and float32 master weights take the updates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..models.device import Hardware
from .processes import Processes
from .settings import PhaseSettings, TrainSettings


def learning_rate(phase: PhaseSettings, step: int, steps: int) -> float:
    """For a step counted from 0."""
    if step < phase.warmup:
        return phase.rate * (step + 1) / phase.warmup
    if phase.schedule == "cosine":
        return phase.rate * (1 + math.cos(math.pi * (step - phase.warmup) / max(1, steps - phase.warmup))) / 2
    if phase.schedule == "inverse-root":
        return phase.rate * math.sqrt(max(1, phase.warmup) / (step + 1))
    return phase.rate


class Optimizer:
    """Keeps every kind of state in one flat tensor, so that each operation on it is a single kernel."""

    def __init__(self, model: nn.Module, settings: TrainSettings, hardware: Hardware, processes: Processes) -> None:
        self.model, self.settings, self.processes = model, settings, processes
        # Matrices first: only they decay.
        self.named = dict(sorted(model.named_parameters(), key=lambda item: item[1].ndim < 2))
        self.decaying = sum(weight.numel() for weight in self.named.values() if weight.ndim >= 2)
        self.master = nn.utils.parameters_to_vector(self.named.values()).detach().to(hardware.device)
        model.to(hardware.device, hardware.dtype)
        self.working = self.master.to(hardware.dtype)
        for name, view in self._views(self.working).items():
            self.named[name].data = view
        self.gradient = torch.zeros_like(self.master)
        self.gradient_views = list(self._views(self.gradient).values())
        self.state = {name: torch.zeros_like(self.master) for name in ("mean", "square")}
        if settings.average_steps:
            self.state["average"] = self.master.clone()

    def step(self, rate: float, number: int) -> bool:
        """Takes a phase's step, counted from 0. Returns false, and changes nothing, if the gradient is not finite."""
        for view, weight in zip(self.gradient_views, self.named.values(), strict=True):
            view.zero_() if weight.grad is None else view.copy_(weight.grad)
            weight.grad = None
        self.processes.add_up(self.gradient)
        norm = math.sqrt(self.gradient.dot(self.gradient))
        if not math.isfinite(norm):
            return False
        excess = norm / self.settings.max_gradient_norm
        for part, decay in (
            (slice(self.decaying), self.settings.weight_decay),
            (slice(self.decaying, None), 0.0),
        ):
            adamw(
                *([flat[part]] for flat in (self.master, self.gradient, self.state["mean"], self.state["square"])),
                max_exp_avg_sqs=[],
                state_steps=[self.master.new_tensor(number)],
                fused=True,
                grad_scale=self.master.new_tensor(excess) if excess > 1 else None,
                amsgrad=False,
                beta1=self.settings.betas[0],
                beta2=self.settings.betas[1],
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
        self.working.copy_(self.master)
        if "average" in self.state:
            self.state["average"].lerp_(self.master, 1 / min(self.settings.average_steps, 1 + number / 8))
        return True

    @contextmanager
    def averaged(self) -> Iterator[dict[str, Tensor]]:
        """Lends the model the weights that are validated and kept, and yields them in float32."""
        kept = self.state.get("average", self.master)
        self.working.copy_(kept)
        try:
            yield self._weights(kept)
        finally:
            self.working.copy_(self.master)

    def tensors(self) -> dict[str, Tensor]:
        return self._weights(self.master) | {f"optimizer.{name}": flat for name, flat in self.state.items()}

    def load(self, tensors: dict[str, Tensor]) -> None:
        """From `tensors`, or from weights alone, which starts a phase afresh."""
        self.model.load_state_dict({name: tensors[name] for name in self.model.state_dict()})
        for name, view in self._views(self.master).items():
            view.copy_(tensors[name])
        for name, flat in self.state.items():
            flat.copy_(tensors.get(f"optimizer.{name}", self.master if name == "average" else torch.zeros(())))

    def _weights(self, flat: Tensor) -> dict[str, Tensor]:
        return {name: value.float() for name, value in (self.model.state_dict() | self._views(flat)).items()}

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([weight.numel() for weight in self.named.values()])
        return {name: part.view_as(weight) for (name, weight), part in zip(self.named.items(), parts, strict=True)}
