"""Runs every check, prints a line for each and a table of speeds, and fails if any check did."""

import argparse
import sys
import tempfile
import traceback
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import torch

from ...models.captioners import CAPTIONERS
from ...models.device import Hardware
from ...models.errors import ModelError
from .agreement import CPU, check_captioner
from .outcome import Check, MismatchError
from .pretrained import Network, check_network, seeded_networks
from .replay import check_replay
from .speed import PAPER_SIZES, TINY_SIZES, speed_rows
from .whole_runs import check_processes, check_resuming


def checks_for(hardware: Hardware, networks: dict[str, Network]) -> dict[str, Check]:
    precisions = {"float32": replace(hardware, dtype=torch.float32)}
    if hardware.dtype == torch.bfloat16:
        precisions["bfloat16"] = hardware
    checks: dict[str, Check] = {}
    for precision, each in precisions.items():
        checks |= {f"{name}, {precision}": partial(check_captioner, name, each) for name in CAPTIONERS}
        checks |= {f"{name}, {precision}": partial(check_network, network, each) for name, network in networks.items()}
    checks["a run resumes"] = partial(check_resuming, hardware, hardware)
    if hardware.device.type == "cpu":
        checks["2 processes train as one"] = partial(check_processes, hardware, 2)
        return checks
    if hardware.device.type == "cuda":
        for name, phase in product(("pos-dat", "cm-meta", "fusion"), ("xe", "scst")):
            checks[f"{name}, {phase} as CUDA graphs"] = partial(check_replay, name, phase, precisions["float32"])
    checks["a run resumes on the CPU"] = partial(check_resuming, hardware, CPU)
    checks["a run of the CPU's resumes"] = partial(check_resuming, CPU, hardware)
    if hardware.device.type == "cuda" and (gpus := torch.cuda.device_count()) > 1:
        checks[f"{gpus} GPUs train as one"] = partial(check_processes, hardware, gpus)
    return checks


def passes(name: str, check: Check) -> bool:
    """One check's failure, of whatever kind, does not keep the others from running."""
    try:
        print(f"ok      {name}: {check()}", flush=True)
    except Exception as error:
        if not isinstance(error, MismatchError):
            traceback.print_exc()
        print(f"FAILED  {name}: {error}", flush=True)
        return False
    return True


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m capmill.tasks.gpu_check", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or mps; cpu tries out the check itself")
    try:
        hardware = Hardware.choose(parser.parse_args(arguments).device)
    except ModelError as error:
        cause = str(error).partition(". To use the CPU")[0]
        print(f"There is no GPU to check. {cause}. To try out the check itself, add --device cpu", file=sys.stderr)
        return 1
    device = hardware.device
    name = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    print(f"Checking {device}{name} against the CPU in float32, with PyTorch {torch.__version__}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        checks = checks_for(hardware, seeded_networks(Path(folder)))
        outcomes = [passes(name, check) for name, check in checks.items()]

    trial = TINY_SIZES if device.type == "cpu" else PAPER_SIZES
    print(f"\npos-dat on {hardware}, at {trial.description}\n")
    for row in speed_rows(trial, hardware):
        print(row, flush=True)
    print(f"\n{sum(outcomes)} of {len(outcomes)} checks passed" + (", on no GPU" if device.type == "cpu" else ""))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
