"""CUDA graphs. A captioner's step is thousands of tiny kernels, which a GPU runs faster than Python can launch them.

A graph records the launches once and replays them in one call. It fixes every shape and address, so there is one
recording for each set of shapes that recurs, and new values are copied over the tensors that it was recorded with.
"""

import copy
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..models.captioners.context import Context
from ..models.device import Hardware

# The first runs start libraries and make the optimiser's state, which a recording must not do.
_RUNS_BEFORE_RECORDING = 2
_MOST_RECORDINGS = 64
Outputs = dict[str, Tensor]


class _Recording(NamedTuple):
    inputs: list[Tensor]
    parts: list[tuple[torch.cuda.CUDAGraph, Outputs]]


class Graphs:
    """Runs `work`, which yields `parts` times, and replays it once its arguments' shapes have recurred.

    `work` must read nothing back, and all that differs between its calls must be in its arguments' tensors.
    Each part is a graph of its own, so a caller may stop early.
    """

    def __init__(self, work: Callable[..., Iterator[Outputs]], hardware: Hardware, parts: int = 1) -> None:
        gc.collect()  # an earlier run's graphs must not be freed in the middle of a recording
        self.work = work
        self.hardware = hardware
        self.parts = parts
        self.stream = torch.cuda.Stream(hardware.device)
        self.pool = torch.cuda.graph_pool_handle()
        self.runs: Counter[Any] = Counter()
        self.recordings: dict[Any, _Recording] = {}

    def __call__(self, *arguments: Any, until: Callable[[Outputs], bool] = lambda outputs: False) -> Outputs:
        """The outputs of the last part, or of the first that `until` accepts."""
        tensors = list(_tensors_in(arguments))
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self.recordings:
            self.runs[shapes] += 1
            if self.runs[shapes] <= _RUNS_BEFORE_RECORDING or not self._has_room():
                return self._run(arguments, until)
            self.recordings[shapes] = self._record(arguments)
        recording = self.recordings[shapes]
        for recorded, tensor in zip(recording.inputs, tensors, strict=True):
            recorded.copy_(tensor)
        outputs = {}
        for graph, outputs in recording.parts:
            graph.replay()
            if until(outputs):
                break
        return {name: output.clone() for name, output in outputs.items()}  # the next replay overwrites them

    def _has_room(self) -> bool:
        """Recordings keep their working memory apart from that of ordinary runs, so it must fit twice."""
        device = self.hardware.device
        working_bytes = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return len(self.recordings) < _MOST_RECORDINGS and free_bytes > working_bytes

    def _run(self, arguments: tuple[Any, ...], until: Callable[[Outputs], bool]) -> Outputs:
        """On the stream that will record, since libraries start up anew on each stream."""
        callers = torch.cuda.current_stream()
        self.stream.wait_stream(callers)
        outputs = {}
        with torch.cuda.stream(self.stream):
            for outputs in self.work(*arguments):
                if until(outputs):
                    break
        callers.wait_stream(self.stream)
        return outputs

    def _record(self, arguments: tuple[Any, ...]) -> _Recording:
        arguments = copy.deepcopy(arguments)
        recording = _Recording(list(_tensors_in(arguments)), [])
        parts = self.work(*arguments)
        for _ in range(self.parts):
            graph = torch.cuda.CUDAGraph()
            # The loader's thread goes on pinning memory meanwhile, which the default mode would take for an error.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                recording.parts.append((graph, next(parts)))
        return recording


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Context):
        yield from _tensors_in(vars(value))
    elif isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
