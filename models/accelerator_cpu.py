"""The accelerator's CPU half, and the only importer of OpenVINO: converts a module, keeps it on disk and runs it."""

import json
import logging
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)

_FILE = "network.xml"  # OpenVINO puts the weights beside it, in network.bin
_NOTES = "capmill_notes"
_LARGEST_ERROR = 1e-2  # of a converted network in float32, relative to the length of the module's output


class ConversionError(Exception):
    """OpenVINO lacks one of a module's operations, or the trace does not compute what the module does."""


def import_openvino() -> Any:
    """OpenVINO reports each import and conversion to Intel if it can import its telemetry package. So it cannot."""
    sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
    import openvino

    return openvino


class Compiled:
    """An OpenVINO model that is called as a module is."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.model = model
        self.notes: Mapping[str, Any] = json.loads(model.get_rt_info(_NOTES).astype(str))
        self.precision = "bf16" if dtype == torch.bfloat16 else "f32"
        self.cores = torch.get_num_threads()
        self._by_threads: dict[int, Any] = {}
        self._compiling = threading.Lock()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        request = self._compiled(torch.get_num_threads()).create_infer_request()
        # Started so, a request takes whichever stream is free. `infer` would tie it to one by the calling thread.
        request.start_async([tensor.contiguous().numpy(force=True) for tensor in inputs], share_inputs=True)
        request.wait()
        return tuple(torch.from_numpy(output.data.copy()) for output in request.output_tensors)

    def _compiled(self, threads: int) -> Any:
        """The cores are dealt into streams of so many threads, each of which runs one call at a time."""
        with self._compiling:
            if threads not in self._by_threads:
                streams = max(1, self.cores // threads)
                options = {
                    "INFERENCE_PRECISION_HINT": self.precision,
                    "NUM_STREAMS": streams,
                    "INFERENCE_NUM_THREADS": streams * threads,
                    "ENABLE_CPU_PINNING": False,  # several processes would all pin themselves to the first cores
                }
                # Each holds a copy of the weights, so only the latest is kept.
                self._by_threads = {threads: import_openvino().Core().compile_model(self.model, "CPU", options)}
            return self._by_threads[threads]


def convert(module: nn.Module, examples: Sequence[tuple[Tensor, ...]], notes: Mapping[str, Any]) -> Any:
    """Traces the first example. A trace records one path through the code, so the last example checks it."""
    openvino = import_openvino()
    shapes = [openvino.PartialShape(_common_shape(alike)) for alike in zip(*examples, strict=True)]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = module(*examples[-1])
        try:
            model = openvino.convert_model(module, example_input=examples[0], input=shapes)
            model.set_rt_info(json.dumps(notes), _NOTES)
            found = Compiled(model, torch.float32)(*examples[-1])
        except Exception as error:  # the tracer and OpenVINO's front end each have several kinds
            raise ConversionError(str(error).strip().splitlines()[-1]) from error
    for ours, theirs in zip(found, (expected,) if isinstance(expected, Tensor) else expected, strict=True):
        if ours.shape != theirs.shape or not (ours - theirs).float().norm() <= _LARGEST_ERROR * theirs.float().norm():
            raise ConversionError("its trace gives other results than the module")
    return model


def _common_shape(tensors: Sequence[Tensor]) -> list[int]:
    """With -1 for each axis on which the tensors differ."""
    axes = zip(*(tensor.shape for tensor in tensors), strict=True)
    return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes]


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(os.environ.get("CAPMILL_CACHE") or Path(caches, "capmill")) / "networks"


def read(folder: Path, dtype: torch.dtype) -> Compiled | None:
    """The network that `write` left, unless there is none or it is damaged."""
    if not os.access(folder / _FILE, os.R_OK):
        return None
    try:
        return Compiled(import_openvino().Core().read_model(folder / _FILE), dtype)
    except RuntimeError:
        shutil.rmtree(folder, ignore_errors=True)
        return None


def write(model: Any, folder: Path) -> None:
    """The folder appears whole or not at all. Of several processes that write it at once, the first one wins."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="unfinished-") as scratch:
            draft = Path(scratch, folder.name)
            import_openvino().save_model(model, draft / _FILE, compress_to_fp16=False)
            draft.rename(folder)
    except (OSError, RuntimeError):  # OpenVINO raises the latter when the disk is full
        if not os.access(folder / _FILE, os.R_OK):
            log.warning(
                "%s cannot be written, so every start converts the networks again. Set CAPMILL_CACHE to another folder",
                folder.parent,
            )
