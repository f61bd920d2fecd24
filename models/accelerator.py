"""Runs a library's own frozen network fast: through OpenVINO on a CPU, and as it is on a GPU.

def tower(weights: Weights) -> Frozen:
    import timm  # here, so that a later start, which finds the network in the cache, does not import it
    ...
    return Frozen(module, examples=[(torch.rand(2, 3, 224, 224),), (torch.rand(1, 3, 224, 224),)])

network = accelerate(tower, weights, hardware=hardware, libraries=["timm"])
(tokens,) = network(pixels)
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from . import accelerator_cpu
from .cache import cache_path
from .device import Hardware, to_device

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frozen:
    """A network in float32 on the CPU, whose `forward` takes tensors and returns a tensor or a tuple of them.

    `examples` are two or more sets of inputs. An axis may have any size later if its size differs between them. The
    first is exported, and must have no such axis of size 1. The last checks the export against the module.
    """

    module: nn.Module
    examples: Sequence[tuple[Tensor, ...]]
    notes: Mapping[str, Any] = field(default_factory=dict)  # JSON: what a caller needs to know without the library


class Network(Protocol):
    """May be called from several threads at once. Each call uses as many cores as torch may in its thread."""

    notes: Mapping[str, Any]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Inputs may be on any device. Outputs are on the network's, with real numbers in float32."""
        ...


def accelerate(
    build: Callable[..., Frozen], *arguments: Any, hardware: Hardware, libraries: Sequence[str], convert: bool = True
) -> Network:
    """The network of `build(*arguments)`. On a CPU it is converted once, and after that `build` is not called.

    The cache tells networks apart by the `repr` of the arguments, which must therefore name the weights' revision, by
    the code, and by the versions of `libraries`, which are names of distributions. Work that is too small to repay a
    conversion passes `convert=False`, and then gets a converted network only if there is one.
    """
    if hardware.device.type != "cpu":
        return Eager(build(*arguments), hardware)
    folder = cache_path(build, (*accelerator_cpu.target(hardware.dtype), *arguments), ("openvino", "torch", *libraries))
    if cached := accelerator_cpu.read(folder, hardware.dtype):
        return cached
    frozen = build(*arguments)
    if not convert:
        return Eager(frozen, hardware)
    try:
        blob = accelerator_cpu.convert(frozen.module.eval(), frozen.examples, hardware.dtype)
    except accelerator_cpu.ConversionError as error:
        log.warning("OpenVINO cannot run this network, so PyTorch runs it, more slowly: %s", error)
        return Eager(frozen, hardware)
    network = accelerator_cpu.Compiled(blob, frozen.notes, hardware.dtype)
    accelerator_cpu.write(network, folder)
    return accelerator_cpu.read(folder, hardware.dtype) or network


class Eager:
    """The module itself, under autocast."""

    def __init__(self, frozen: Frozen, hardware: Hardware) -> None:
        self.module = frozen.module.eval().requires_grad_(False).to(hardware.device)
        self.notes = frozen.notes
        self.hardware = hardware

    @torch.no_grad()
    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with self.hardware.autocast():
            result = self.module(*(to_device(tensor, self.hardware.device) for tensor in inputs))
        outputs = (result,) if isinstance(result, Tensor) else result
        return tuple(output.float() if output.is_floating_point() else output for output in outputs)
