"""The processes that torchrun starts for data-parallel training. A process that is alone needs no group."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..models.errors import ModelError

# The others wait while rank 0 builds or evaluates. None waits for a rank that has died, since torchrun ends them all.
_LONGEST_WAIT = timedelta(days=7)


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    world_size: int = 1

    @classmethod
    def join(cls) -> "Processes":
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
            return cls()
        if not distributed.is_initialized():
            # Its functions take the group as a default argument, so a later import would keep the group's threads.
            import_module("torch.distributed.nn")
            has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=_LONGEST_WAIT)
            # A thread of Gloo's that lets a tensor go while Python shuts down aborts the process.
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main(self) -> bool:
        """Only this process writes to the run's folder."""
        return self.rank == 0

    def parallel(self, module: nn.Module) -> nn.Module:
        """A module whose gradients are averaged over the processes."""
        if self.world_size == 1:
            return module
        # Some weights go unused: the tag classifier in self-critical training, or the query of a single item.
        return DistributedDataParallel(module, find_unused_parameters=True, gradient_as_bucket_view=True)

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in every process."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with self.explaining_a_lost_peer():
                distributed.all_gather_object(values, value)
        return values

    @contextmanager
    def explaining_a_lost_peer(self) -> Iterator[None]:
        """When one process fails, the others say so in a line, and its own error stands out."""
        try:
            yield
        except RuntimeError as error:
            # Gloo raises no type of its own.
            if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
                raise
            raise ModelError(
                f"Training process {self.rank} stops because it lost contact with another, whose error has the "
                "cause. Run the same command again to resume from the last checkpoint"
            ) from error
