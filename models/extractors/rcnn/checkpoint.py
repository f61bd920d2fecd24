"""Reads a weights file without running any of it, and loads it strictly."""

import pickle
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ...errors import ModelError
from ...legacy_torch import is_legacy, read_legacy

# All that a pickled dictionary of arrays refers to, under NumPy 1 and 2.
_ARRAY_PARTS = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy.core.numeric", "_frombuffer"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a detectron2 .pkl, a .safetensors file or anything that `torch.save` wrote."""
    try:
        content = _read(path)
        return {name: _tensor(value) for name, value in content.get("model", content).items()}
    except Exception as error:
        refused = isinstance(error, pickle.UnpicklingError) and path.suffix != ".pkl"
        cause = "it holds more than tensors, or is damaged" if refused else str(error).partition("\n")[0]
        raise ModelError(
            f"{path} cannot be read as plain weights ({cause or type(error).__name__}). "
            "Download it again, or save only the model's state_dict"
        ) from error


def _read(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return load_file(path)
    if is_legacy(path):
        return read_legacy(path)
    if path.suffix == ".pkl" and not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    return torch.load(path, map_location="cpu", weights_only=True)


def _tensor(value: Tensor | np.ndarray) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value)


def load_strictly(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """Every weight must be there, in its shape, with none left over.

    Anchors and pixel statistics are optional, and win over the config's. detectron2 discards a file's
    anchors, but converted weights are only right with the anchors that they were trained on.
    """
    slots = _without_counters([*model.named_parameters(), *model.named_buffers()])
    given = _without_counters(weights.items())
    faults = {
        "missing": [name for name in model.state_dict() if name in slots and name not in given],
        "extra": [name for name in given if name not in slots],
        "misshapen": [
            f"{name} is {tuple(value.shape)}, not {tuple(slots[name].shape)}"
            for name, value in given.items()
            if name in slots and value.shape != slots[name].shape
        ],
    }
    found = [f"{len(names)} {fault} (first: {names[0]})" for fault, names in faults.items() if names]
    if found:
        raise ModelError(
            f"The weights in {path} do not fit the architecture: {'; '.join(found)}. "
            "Give the config that they were trained with; without one, Visual Genome's ResNet-101 is assumed"
        )
    with torch.no_grad():
        for name, value in given.items():
            slots[name].copy_(value)


def _without_counters(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """Batch norm's count of training steps plays no part in inference, and only some files have it."""
    return {name: value for name, value in tensors if not name.endswith(".num_batches_tracked")}
