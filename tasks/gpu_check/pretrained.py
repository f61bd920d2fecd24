"""The extractors and the pretrained captioner, each as a small copy with random weights, against the CPU."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ...models.device import Hardware
from .agreement import CPU
from .outcome import MismatchError

# The second is what a store promises of features that are computed on another device.
_LEAST_COSINES = {torch.float32: 0.9999, torch.bfloat16: 0.995}
# Gives a matrix, of which each row must point the same way on every device.
Network = Callable[[Hardware], np.ndarray]


def seeded_networks(folder: Path) -> dict[str, Network]:
    """Their weights are written under `folder`."""
    from ...models.extractors.seeded import seeded_extractors
    from ...models.vlm.seeded import seeded_outputs

    networks = seeded_extractors(folder) | {"vlm": lambda hardware: seeded_outputs(hardware)[None]}
    return {name: cache(network) for name, network in networks.items()}


def check_network(network: Network, hardware: Hardware) -> str:
    found, expected = network(hardware).astype(np.float64), network(CPU).astype(np.float64)
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    cosine = ((found * expected).sum(1) / lengths).min()
    least = _LEAST_COSINES[hardware.dtype]
    if not cosine >= least:
        raise MismatchError(f"the cosine is {cosine:.5f}, and should be {least} or more")
    return f"cosine {cosine:.5f}"
