"""Checkpoints: float32 safetensors, which load on any device."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from ..models.errors import ModelError
from ..storage.runs import UNSEALED, Run
from ..storage.shards import DamagedError

_PROGRESS = "progress"
# What the checkpoints of format 1 call these layers.
_FORMAT_1_NAMES = {"key_value": "pairs", "output": "merge", "self_attention": "own", "cross_attentions": "crosses"}


def save_checkpoint(run: Run, file: str, tensors: Mapping[str, Tensor], progress: Any = None) -> None:
    """`progress` is in the same file, so that it can never disagree with the weights."""
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    if progress is not None:
        copies[_PROGRESS] = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
    run.save_sealed(file, save(copies, {"checksum": UNSEALED}))


def load_checkpoint(run: Run, file: str) -> tuple[dict[str, Tensor], Any]:
    """The tensors, and the progress if it was saved with them."""
    try:
        tensors = load(run.read_sealed(file))
    except SafetensorError as error:
        raise DamagedError(run.folder.path(file), error) from None
    progress = tensors.pop(_PROGRESS, None)
    return tensors, None if progress is None else json.loads(progress.numpy().tobytes())


def model_weights(model: nn.Module, pretrained: bool = False) -> dict[str, Tensor]:
    """What a checkpoint holds of a model. A pretrained model's frozen weights are left out: they come from its hub."""
    if pretrained:
        return {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
    return dict(model.state_dict())


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor], pretrained: bool = False) -> None:
    """Where the model has more words than the checkpoint, the new ones keep their initial weights."""
    for name, weight in model_weights(model, pretrained).items():
        stored = tensors.get(name, tensors.get(_format_1_name(name)))
        if stored is None or not _fits(stored, weight):
            raise ModelError(
                f"The checkpoint has no weight {name} of shape {tuple(weight.shape)}, so it is not from this "
                f"{type(model).__name__}. If the class has been edited, train it again under a new name"
            )
        (weight[: len(stored)] if weight.ndim else weight).copy_(stored)


def _format_1_name(name: str) -> str:
    return ".".join(_FORMAT_1_NAMES.get(part, part) for part in name.split("."))


def _fits(stored: Tensor, weight: Tensor) -> bool:
    return stored.ndim == weight.ndim and stored.shape[1:] == weight.shape[1:] and stored.numel() <= weight.numel()
