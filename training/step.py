"""One training step, on one device or several. It reads nothing back from the device."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..models.captioners.base import Captioner
from ..models.captioners.layers import AddNorm, FeedForward
from ..models.device import Hardware
from .graphs import Graphs, Outputs
from .objectives import Batch, Figures, Objective, Prepared, Replayable
from .optimizer import Optimizer
from .processes import Processes
from .settings import TrainSettings


def prepare(model: nn.Module, hardware: Hardware) -> None:
    """Puts a model on the device, with float32 for the weights that train. Frozen ones keep their precision."""
    if hardware.device.type == "cuda":
        torch.cuda.set_device(hardware.device)
    model.to(hardware.device)
    for weight in model.parameters():
        if weight.requires_grad and weight.dtype != torch.float32:
            weight.data = weight.data.float()
    if hardware.compile:
        # These blocks take tensors alone, so one graph serves every layer and every batch.
        for module in model.modules():
            if isinstance(module, AddNorm | FeedForward):
                module.compile(dynamic=True)


class _Loss(nn.Module):
    """The model with its objective, because DistributedDataParallel must see a whole pass as one `forward`."""

    def __init__(self, model: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self.objective = objective

    def forward(self, batch: Batch) -> tuple[Tensor, Figures]:
        return self.objective(self.model.train(), batch)


class _ReplayedStep:
    """A whole step, from the forward pass to the update, as one CUDA graph."""

    def __init__(self, model: Captioner, objective: Replayable, optimizer: Optimizer, hardware: Hardware) -> None:
        def work(prepared: Prepared) -> Iterator[Outputs]:
            with hardware.autocast():
                loss, figures = objective.loss(model.train(), prepared)
            loss.backward()
            yield figures | {"norm": optimizer.update()}

        self.model = model
        self.objective = objective
        self.optimizer = optimizer
        self.hardware = hardware
        self.graphs = Graphs(work, hardware)

    def __call__(self, batch: Batch, rate: float) -> tuple[Figures, Tensor]:
        prepared, figures = self.objective.prepare(self.model, batch, self.hardware)
        self.optimizer.set_rate(rate)
        outputs = self.graphs(prepared)
        self.optimizer.update_average()
        norm = outputs.pop("norm")
        return {**figures, **outputs}, norm


class TrainStep:
    """The steps of one phase, for a model that `prepare` has placed."""

    def __init__(
        self, model: nn.Module, objective: Objective, settings: TrainSettings, hardware: Hardware, processes: Processes
    ) -> None:
        self.hardware = hardware
        self.processes = processes
        self.loss = processes.parallel(_Loss(model, objective))
        self.optimizer = Optimizer(model, settings)
        self.replayed = None
        may_replay = hardware.graphs and processes.world_size == 1
        if may_replay and isinstance(objective, Replayable) and isinstance(model, Captioner) and model.replayable:
            self.replayed = _ReplayedStep(model, objective, self.optimizer, hardware)

    def __call__(self, batch: Batch, rate: float, counts: bool = True) -> tuple[Figures, Tensor]:
        """Returns the objective's figures and the gradient's norm. Unless the batch `counts`, it adds nothing."""
        if self.replayed:
            return self.replayed(batch, rate)
        with self.processes.explaining_a_lost_peer():
            with self.hardware.autocast():
                loss, figures = self.loss(batch)
            # The processes' parts of the loss must be added up, and DistributedDataParallel takes their mean.
            (loss * (self.processes.world_size if counts else 0)).backward()
        return figures if counts else {}, self.optimizer.step(rate)
