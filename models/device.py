"""Where models run, and in what precision."""

import ctypes
import platform
from dataclasses import dataclass

import torch

from .errors import ModelError

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """The GPU if there is one, and bfloat16 wherever it is native: emulated, it is slower than float32."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            chosen = torch.device(device)
        except RuntimeError:
            raise ModelError(f"There is no device called {device!r}. Use auto, cpu, cuda or cuda:N") from None
        if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
            raise ModelError(f"PyTorch finds no GPU {device!r} on this machine. Use --set compute.device=cpu")
        if precision == "auto":
            precision = "bfloat16" if _has_native_bfloat16(chosen) else "float32"
        return cls(chosen, getattr(torch, precision))

    def __str__(self) -> str:
        return f"{self.device} {str(self.dtype).removeprefix('torch.')}"


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def keep_freed_memory() -> None:
    """Stops glibc handing each batch's tensors back to the system, which costs a tenth of the batch's time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        libc.mallopt(_M_TOP_PAD, 64 * 2**20)  # other threads' heaps heed only this
