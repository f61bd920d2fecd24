"""Checkpoints: float32 safetensors, which load on any device."""

import json
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..storage.runs import UNSEALED, Run
from ..storage.shards import DamagedError

_PROGRESS = "progress"


def save_checkpoint(run: Run, file: str, tensors: dict[str, Tensor], progress: Any = None) -> None:
    """`progress` is in the same file, so that it can never disagree with the weights."""
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    if progress is not None:
        tensors[_PROGRESS] = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
    run.save_sealed(file, save(tensors, {"checksum": UNSEALED}))


def load_checkpoint(run: Run, file: str) -> tuple[dict[str, Tensor], Any]:
    try:
        tensors = load(run.read_sealed(file))
    except SafetensorError as error:
        raise DamagedError(run.folder.path(file), error) from None
    progress = tensors.pop(_PROGRESS, None)
    return tensors, None if progress is None else json.loads(progress.numpy().tobytes())


def load_weights(model: torch.nn.Module, tensors: dict[str, Tensor]) -> None:
    """Where the model has more words than the checkpoint, the new ones keep their initial weights."""
    for name, weight in model.state_dict().items():
        weight[: len(tensors[name])] = tensors[name]
