"""Data-parallel training under torchrun. Alone, every method does nothing."""

import atexit
import os
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls) -> "Processes":
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
            return cls()
        if not distributed.is_initialized():
            # Its functions take the group as a default argument, so a later import would keep the group's threads.
            import_module("torch.distributed.nn")
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
            # A thread of Gloo's that lets a tensor go while Python shuts down aborts the process.
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def add_up(self, tensor: Tensor) -> None:
        if self.count > 1:
            distributed.all_reduce(tensor)

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in every process."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values
