"""The accelerator's CPU half, and the only importer of OpenVINO: converts a module, keeps it on disk and runs it."""

import json
import logging
import os
import shutil
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .cache import delete_unused, drafting, mark_used
from .quiet import errors_only

log = logging.getLogger(__name__)

_BLOB = "network.blob"
_NOTES = "notes.json"
_LARGEST_ERROR = 1e-2  # of a converted network in float32, relative to the length of the module's output


class ConversionError(Exception):
    """OpenVINO lacks one of a module's operations, or its export does not compute what the module does."""


def import_openvino() -> Any:
    """OpenVINO reports each import and conversion to Intel if it can import its telemetry package. So it cannot."""
    sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
    import openvino

    return openvino


@cache
def _core() -> Any:
    return import_openvino().Core()


def target(dtype: torch.dtype) -> tuple[Any, ...]:
    """What a network is compiled for. Unlike machines may share a home folder, and so a cache."""
    processor = [_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    instructions = (torch.backends.cpu.get_cpu_capability(), os.environ.get("ONEDNN_MAX_CPU_ISA"))
    return dtype, processor, instructions


class Compiled:
    """A network that OpenVINO compiled and exported, to be called as a module is."""

    def __init__(self, blob: np.ndarray, notes: Mapping[str, Any], dtype: torch.dtype) -> None:
        self.blob = blob
        self.notes = notes
        self.dtype = dtype
        self.cores = torch.get_num_threads()
        self._by_threads: dict[int, Any] = {}
        self._loading = threading.Lock()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _run(self._loaded(torch.get_num_threads()), inputs)

    def _loaded(self, threads: int) -> Any:
        """The cores are dealt into streams of so many threads, each of which runs one call at a time."""
        with self._loading:
            if threads not in self._by_threads:
                blob = import_openvino().Tensor(self.blob, shared_memory=True)
                options = _options(self.dtype, max(1, self.cores // threads), threads)
                # Each holds a copy of the weights, so only the latest is kept.
                self._by_threads = {threads: _core().import_model(blob, "CPU", options)}
            return self._by_threads[threads]


def _options(dtype: torch.dtype, streams: int, threads: int) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams * threads,
        "ENABLE_CPU_PINNING": False,  # several processes would all pin themselves to the first cores
    }


def _run(compiled: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    request = compiled.create_infer_request()
    # Started so, a request takes whichever stream is free. `infer` would tie it to one by the calling thread.
    request.start_async([tensor.contiguous().numpy(force=True) for tensor in inputs], share_inputs=True)
    request.wait()
    return tuple(torch.from_numpy(output.data.copy()) for output in request.output_tensors)


def convert(module: nn.Module, examples: Sequence[tuple[Tensor, ...]], dtype: torch.dtype) -> np.ndarray:
    """The bytes of the compiled network. An export records one path through the code, so the last example checks it."""
    openvino = import_openvino()
    shapes = [openvino.PartialShape(_common_shape(alike)) for alike in zip(*examples, strict=True)]
    threads = torch.get_num_threads()
    with torch.no_grad(), _quietly():
        expected = module(*examples[-1])
        try:
            model = openvino.convert_model(module, example_input=examples[0], input=shapes, dynamo=True)
            compiled = _core().compile_model(model, "CPU", _options(torch.float32, 1, threads))
            found = _run(compiled, examples[-1])
            if dtype != torch.float32:
                compiled = _core().compile_model(model, "CPU", _options(dtype, 1, threads))
        except Exception as error:  # torch.export and OpenVINO's front end each have several kinds
            raise ConversionError(" ".join(str(error).split())[-200:]) from error
    for ours, theirs in zip(found, (expected,) if isinstance(expected, Tensor) else expected, strict=True):
        if ours.shape != theirs.shape or not (ours - theirs).float().norm() <= _LARGEST_ERROR * theirs.float().norm():
            raise ConversionError("its export gives other results than the module")
    return np.frombuffer(compiled.export_model().getbuffer(), np.uint8)


@contextmanager
def _quietly() -> Iterator[None]:
    """Exporting and converting warn of things that a user can do nothing about."""
    root = logging.getLogger()
    handlers = list(root.handlers)
    try:
        with warnings.catch_warnings(action="ignore"), errors_only("transformers"), errors_only(root.name):
            yield
    finally:
        root.handlers = handlers  # a conversion that fails leaves its own behind


def _common_shape(tensors: Sequence[Tensor]) -> list[int]:
    """With -1 for each axis on which the tensors differ."""
    axes = zip(*(tensor.shape for tensor in tensors), strict=True)
    return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes]


def read(folder: Path, dtype: torch.dtype) -> Compiled | None:
    """The network that `write` left, unless there is none or it is not whole. It is mapped, so processes share it."""
    if not os.access(folder, os.R_OK):
        return None
    try:
        size, notes = json.loads((folder / _NOTES).read_bytes())
        blob = np.memmap(folder / _BLOB, np.uint8, "c")
        if len(blob) == size:
            mark_used(folder)
            return Compiled(blob, notes, dtype)
    except (OSError, ValueError):
        pass
    shutil.rmtree(folder, ignore_errors=True)
    return None


def write(network: Compiled, folder: Path) -> None:
    """The folder appears whole or not at all. Of several processes that write it at once, the first one wins."""
    delete_unused(folder.parent, _BLOB)
    try:
        with drafting(folder) as draft:
            draft.mkdir()
            (draft / _NOTES).write_text(json.dumps([len(network.blob), network.notes]))
            with (draft / _BLOB).open("wb") as file:
                file.write(network.blob.data)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave weights of the right size that are zeros
    except OSError:
        if not os.access(folder, os.R_OK):
            log.warning(
                "%s cannot be written, so every start converts the networks again. Set CAPMILL_CACHE to another folder",
                folder.parent,
            )
