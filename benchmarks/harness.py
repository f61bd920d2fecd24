"""What the benchmarks share: the data, a clock, and Markdown tables."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def data() -> Path:
    if "CAPMILL_TEST_DATA" not in os.environ:
        sys.exit("Set CAPMILL_TEST_DATA to the folder of real data; docs/benchmarks.md says what it holds")
    return Path(os.environ["CAPMILL_TEST_DATA"])


def coco_photographs() -> list[Path]:
    return sorted((data() / "coco" / "val2017").glob("*.jpg"))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def match_share(wanted: Sequence[Any], found: Sequence[Any], overlap: float) -> float:
    """The share of the wanted boxes that some found box of the same picture overlaps this much."""
    from torchvision.ops import box_iou

    best = [box_iou(a, b).amax(1) for a, b in zip(wanted, found, strict=True) if len(a)]
    return sum(int((values >= overlap).sum()) for values in best) / sum(map(len, best))


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def matrix_peak() -> float:
    """The most operations a second that a large matrix product reaches here, in the precision that capmill picks."""
    import torch

    from capmill.models.device import Hardware

    hardware = Hardware.choose()
    side = 2048 if hardware.device.type == "cpu" else 16384
    x = torch.randn(side, side).to(hardware.device, hardware.dtype)
    return 2 * side**3 / min(timed(lambda: (x @ x.T)[0, 0].item())[0] for _ in range(20))
