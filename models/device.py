"""Where models run, and in what precision."""

import ctypes
import logging
import os
import platform
import shutil
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .errors import ModelError

_USE_THE_CPU = "To use the CPU, set compute.device=cpu"
# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    device: torch.device  # a GPU always has its index, because the current one differs from thread to thread
    dtype: torch.dtype
    compile: bool = False  # whether training uses torch.compile
    graphs: bool = False  # whether training replays CUDA graphs

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", compile: bool = False, graphs: bool = False
    ) -> "Hardware":
        """An NVIDIA GPU if one works, and bfloat16 wherever it is native: emulated, it is slower than float32."""
        chosen = _device(device)
        if precision == "auto":
            precision = "bfloat16" if _has_native_bfloat16(chosen) else "float32"
        if chosen.type == "cuda":
            _configure_cuda()
        return cls(chosen, getattr(torch, precision), compile, graphs and chosen.type == "cuda")

    def autocast(self) -> AbstractContextManager[object]:
        """Inside it, a model with float32 weights computes in this precision."""
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)

    def __str__(self) -> str:
        return f"{self.device} {str(self.dtype).removeprefix('torch.')}"


def pinned(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """In host memory from which `device` can copy while the program goes on."""
    tensor = torch.as_tensor(values)
    if device.type != "cuda" or tensor.device.type != "cpu":
        return tensor
    with torch.cuda.device(device):  # or else a new thread would start up GPU 0
        return tensor.pin_memory()


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copies from the host without waiting for the work that a GPU has queued."""
    return pinned(values, device).to(device, non_blocking=device.type == "cuda")


class _UnusableGpuError(ModelError):
    """There is no such GPU, or this PyTorch cannot drive it."""


def _device(name: str) -> torch.device:
    try:
        return _automatic_device() if name == "auto" else _named_device(name)
    except _UnusableGpuError as error:
        raise ModelError(f"{error}. {_USE_THE_CPU}") from None


def _automatic_device() -> torch.device:
    # A PyTorch that was built without CUDA counts no GPUs, so there the driver's tool is the sign of one.
    overlooked_gpu = not torch.version.cuda and shutil.which("nvidia-smi")
    if torch.cuda.device_count() or overlooked_gpu:
        try:
            return _named_device("cuda")
        except _UnusableGpuError as error:
            _say_once(f"Using the CPU. {error}")
    return torch.device("cpu")


def _named_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise ModelError(f"There is no device called {name!r}. Use auto, cpu, cuda, cuda:N or mps")
    if device.type == "mps":
        if not torch.backends.mps.is_available():
            raise _UnusableGpuError("PyTorch finds no Apple GPU (mps) on this machine")
        _try_out(device)
    return _cuda_device(device.index) if device.type == "cuda" else device


def _cuda_device(index: int | None) -> torch.device:
    count = torch.cuda.device_count()
    if not count and not torch.version.cuda:
        raise _UnusableGpuError("This PyTorch was built without CUDA. For an NVIDIA GPU, install a build that has it")
    if not count:
        raise _UnusableGpuError("PyTorch finds no GPU on this machine")
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            raise _UnusableGpuError(
                f"PyTorch sees a GPU but cannot start it, which usually means that the NVIDIA driver is too old for "
                f"CUDA {torch.version.cuda}. Update the driver, or install a PyTorch built for an older CUDA"
            )
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun sets this and LOCAL_RANK
    if processes > 1:
        if index is not None:
            raise ModelError("Under torchrun each process takes a GPU of its own. Set compute.device=cuda")
        if processes > count:
            raise ModelError(f"torchrun started {processes} processes for {count} GPUs. Use --nproc-per-node=gpu")
        index = int(os.environ["LOCAL_RANK"])
    if index is None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    if index >= count:
        raise _UnusableGpuError(f"PyTorch finds no GPU 'cuda:{index}' on this machine, which has {count}")
    device = torch.device("cuda", index)
    _try_out(device)
    return device


@cache
def _try_out(device: torch.device) -> None:
    """Runs one kernel, which fails on a GPU that this PyTorch was not built for."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        if "no kernel image" in reason:
            built_for = ", ".join(torch.cuda.get_arch_list())
            raise _UnusableGpuError(
                f"This PyTorch was built for {built_for}, and not for the {torch.cuda.get_device_name(device)}. "
                "Install a build for that GPU from pytorch.org"
            ) from None
        # A full or busy GPU is not a reason to spend days on the CPU unasked.
        raise ModelError(f"{device} cannot run anything ({reason}). {_USE_THE_CPU}") from None


@cache
def _say_once(message: str) -> None:
    log.warning(message)


def _configure_cuda() -> None:
    # By default cuDNN convolves float32 as TF32, which keeps only 10 bits of each number.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    # cuDNN's attention plans anew for every shape, and the shapes of captions keep changing.
    torch.backends.cuda.enable_cudnn_sdp(False)


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # The older PyTorch that comes with detectron2 has no public way to ask.
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()


def keep_freed_memory() -> None:
    """Stops glibc handing each batch's tensors back to the system, which costs a tenth of the batch's time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        libc.mallopt(_M_TOP_PAD, 64 * 2**20)  # other threads' heaps heed only this


def release_freed_memory() -> None:
    """Hands back what was kept. The next run has other threads with other heaps, and would not reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
