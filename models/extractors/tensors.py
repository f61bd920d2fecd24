"""A checkpoint's tensors, by the names of their layers."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..device import Hardware
from .kernels import Activation, Linear


@dataclass(frozen=True)
class Tensors:
    named: Mapping[str, Tensor]
    prefix: str = ""

    def __truediv__(self, layer: str | int) -> "Tensors":
        return Tensors(self.named, f"{self.prefix}{layer}.")

    def __getitem__(self, name: str) -> Tensor:
        return self.named[self.prefix + name].float()

    def linear(self, hardware: Hardware, activation: Activation = "none") -> Linear:
        return Linear(self["weight"], self["bias"], hardware, activation)

    def layer_norm(self, device: torch.device, dtype: torch.dtype) -> nn.LayerNorm:
        norm = nn.LayerNorm(len(self["weight"]))
        norm.load_state_dict({name: self[name] for name in ("weight", "bias")})
        return norm.requires_grad_(False).to(device, dtype)
