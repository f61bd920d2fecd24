"""Whole small runs: one that is stopped and resumed, and one that several processes share.

Under torchrun, this module is the program that each of those processes runs.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...models.captioners.settings import DecodeSettings
from ...models.device import Hardware
from ...storage.folder import Folder
from ...storage.runs import Run, RunRecord
from ...training.checkpoints import load_checkpoint
from ...training.loop import LAST, Trainer
from ...training.processes import Processes
from ...training.settings import CrossEntropySettings, TrainSettings
from .agreement import CPU
from .generated import SMALL_DATA, SMALL_MODEL, generated_data, seeded_model
from .outcome import MismatchError, compare

_MODEL = "pos-dat"
_SETTINGS = TrainSettings(
    model=SMALL_MODEL,
    xe=CrossEntropySettings(epochs=2, batch=5, rate=1e-3),
    decode=DecodeSettings(max_words=8),
    average_steps=4,
)
# Of the change that training makes to the weights. Adam magnifies the rounding noise in the smallest gradients.
_TOLERANCE = 5e-2
_SECONDS_FOR_TORCHRUN = 240


class _StopError(Exception):
    pass


def check_resuming(first: Hardware, second: Hardware) -> str:
    """A run that starts on `first` and is resumed on `second`, against one that is never stopped."""

    def stop_in_the_second_epoch(phase: str, done: int, steps: int) -> None:
        if done > steps / 2:
            raise _StopError

    steps_after_resuming = []
    with tempfile.TemporaryDirectory() as folder:
        with suppress(_StopError):
            _train(Path(folder, "stopped"), first, stop_in_the_second_epoch)
        resumed = _train(Path(folder, "stopped"), second, lambda phase, done, steps: steps_after_resuming.append(done))
        if 1 in steps_after_resuming:
            raise MismatchError("the run started again from its first step")
        return compare("learned weights", _learned(resumed), _learned(_train(Path(folder, "whole"), CPU)), _TOLERANCE)


def check_processes(hardware: Hardware, count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        interfaces = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        command = [*torchrun, *on_loopback, "-m", __name__, str(Path(folder, "shared")), hardware.device.type]
        with subprocess.Popen(command, env=os.environ | interfaces, stderr=subprocess.PIPE, text=True) as process:
            try:
                _, errors = process.communicate(timeout=_SECONDS_FOR_TORCHRUN)
            finally:
                process.terminate()  # torchrun then ends its processes, as it could not if it were killed
        if process.returncode:
            print(errors, file=sys.stderr)
            raise MismatchError("torchrun failed, with the errors above")
        shared, alone = Run(Folder.at(Path(folder, "shared"))), _train(Path(folder, "alone"), hardware)
        return compare("learned weights", _learned(shared), _learned(alone), _TOLERANCE)


def _train(folder: Path, hardware: Hardware, on_step: Callable[[str, int, int], None] = lambda *step: None) -> Run:
    run, processes = Run(Folder.at(folder)), Processes.join()
    if processes.is_main and not run.exists():
        unused = {"changes": {}, "settings": {}, "features": {}, "concepts": None, "widths": {}}
        run.save_record(RunRecord(run.name, _MODEL, snapshot=0, preset="", data="generated", **unused))
    data = generated_data(SMALL_DATA)
    model = seeded_model(_MODEL, SMALL_MODEL, data)
    Trainer(run, model, data, _SETTINGS, replace(hardware, dtype=CPU.dtype), processes, on_step).fit()
    return run


def _learned(run: Run) -> np.ndarray:
    """The run's last weights minus its first."""
    first = seeded_model(_MODEL, SMALL_MODEL, generated_data(SMALL_DATA)).state_dict()
    last, _ = load_checkpoint(run, LAST)
    return np.concatenate([(last[name] - weight).numpy().ravel() for name, weight in first.items()])


if __name__ == "__main__":
    _train(Path(sys.argv[1]), Hardware.choose(sys.argv[2]))
