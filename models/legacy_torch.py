"""Reads PyTorch's format from before 1.6 without running any of the file.

Stanza's models and many detectors' weights are in it, and `torch.load(weights_only=True)` refuses it in PyTorch 2.16.
A file is five pickles: a magic number, a version, facts about the machine, the content, and the names of its storages.
Then comes each storage in that order, as its length and its bytes.
"""

import codecs
import pickle
from collections import Counter, OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C
_LENGTH_BYTES = 8
_STORAGES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}


def is_legacy(path: Path) -> bool:
    with path.open("rb") as file, suppress(Exception):  # unpickling other bytes can raise almost anything
        return _Unpickler(file, path.stat().st_size).load() == _MAGIC
    return False


def read_legacy(path: Path) -> Any:
    """What was saved, with its tensors on the CPU. It may hold only tensors and Python's plain values."""
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        parts = []
        for _ in range(5):
            unpickler = _Unpickler(file, path.stat().st_size)
            parts.append(unpickler.load())
            storages |= unpickler.storages
        magic, _version, machine, content, names = parts
        if magic != _MAGIC or not machine["little_endian"] or sorted(names) != sorted(storages):
            raise pickle.UnpicklingError("it is not as torch.save writes it")
        for name in names:
            _fill(storages[name], file)
    return content


def _fill(storage: Tensor, file: Any) -> None:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if length != len(storage) or (length and file.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes):
        raise pickle.UnpicklingError("it is cut short")


def _tensor(storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    """A view, so it shows the storage's values once they are read. PyTorch refuses one that reaches outside."""
    return torch.as_strided(storage, shape, strides, offset)


def _parameter(tensor: Tensor, *_: Any) -> Tensor:
    return tensor


# What stands for each name that a file may refer to.
_NAMES = {
    ("__builtin__", "set"): set,
    ("_codecs", "encode"): codecs.encode,
    ("builtins", "set"): set,
    ("collections", "Counter"): Counter,
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "Size"): torch.Size,
    ("torch", "device"): torch.device,
    ("torch._utils", "_rebuild_parameter"): _parameter,
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    **{(module, name): dtype for module in ("torch", "torch.cuda") for name, dtype in _STORAGES.items()},
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, file_size: int) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self._bytes_left = file_size

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _NAMES:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _NAMES[module, name]

    def persistent_load(self, pid: Any) -> Tensor:
        """A storage, still to be filled. Several tensors may share one."""
        _kind, dtype, name, _device, length, view = pid
        if view is not None:
            raise pickle.UnpicklingError("it was saved before PyTorch 1.0")
        if name not in self.storages:
            self._bytes_left -= length * dtype.itemsize
            if self._bytes_left < 0:
                raise pickle.UnpicklingError("it is cut short")
            self.storages[name] = torch.zeros(length, dtype=dtype)
        return self.storages[name]
