"""Captions for many pictures, from one model or an ensemble."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..models.captioners.base import Captioner
from ..models.captioners.context import Memory
from ..models.captioners.search import CaptionerStepper, Hypothesis, Member, beam_search, sample
from ..models.captioners.settings import DecodeSettings
from ..models.captioners.teacher_forcing import TeacherForcing
from .inputs import InputLoader

# Orders the beams anew, given their pictures' places in the loader.
Rerank = Callable[[np.ndarray, list[list[Hypothesis]]], list[list[Hypothesis]]]
# The beams in a batch. Captions of more than `_USUAL_WORDS` need a larger cache, and so get fewer.
_CPU_BEAMS = 384
_GPU_BEAMS = 4096
_USUAL_WORDS = 40


class Trace(NamedTuple):
    """Each list has an entry for each word of a caption."""

    tags: list[int] | None
    gates: list[float] | None  # the last layer's weight on vision
    attended: list[int] | None  # the item that the last layer weighed most
    attention: list[list[float]] | None  # the last layer's weight on each of the image's items


class Prediction(NamedTuple):
    candidates: list[Hypothesis]  # best first
    trace: Trace | None


@torch.no_grad()
def predict(
    members: Sequence[tuple[Captioner, InputLoader]],
    settings: DecodeSettings,
    *,
    rerank: Rerank | None = None,
    only: slice = slice(None),
    explain: bool = False,
    advance: Callable[[int], None] = lambda count: None,
) -> dict[int, Prediction]:
    """By each picture's place in the loaders. `only` picks among the batches."""
    models = [model.eval() for model, _ in members]
    loaders = [loader for _, loader in members]
    device = models[0].device
    beams = settings.rerank if rerank else settings.beam
    size = _batch_size(device, beams, settings.max_words)
    batches = np.split(loaders[0].in_order(), range(size, loaders[0].count, size))[only]
    found: dict[int, Prediction] = {}
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        streams = [loader.stream(batches, device) for loader in loaders]
        for batch, *inputs in zip(batches, *streams, strict=True):
            encoded = [(model, model.encode(each)) for model, each in zip(models, inputs, strict=True)]
            candidates = _candidates(encoded, beams, settings)
            if rerank and not settings.temperature:
                candidates = rerank(batch, candidates)
            traces = _traces(*encoded[0], [best.words for best, *_ in candidates]) if explain else [None] * len(batch)
            found.update(zip(batch.tolist(), map(Prediction, candidates, traces), strict=True))
            advance(len(batch))
    return found


def _batch_size(device: torch.device, beams: int, max_words: int) -> int:
    beams_in_batch = _CPU_BEAMS if device.type == "cpu" else _GPU_BEAMS
    beams_in_batch = beams_in_batch * _USUAL_WORDS // max(_USUAL_WORDS, max_words)
    return max(1, beams_in_batch // max(3, beams))


def _candidates(members: list[Member], beams: int, settings: DecodeSettings) -> list[list[Hypothesis]]:
    if not settings.temperature:
        return beam_search(CaptionerStepper(members, beams), settings)
    drawn = sample(CaptionerStepper(members, 1), settings.max_words, settings.temperature)
    return [[Hypothesis(words, 0.0)] for (words,) in drawn]


def _traces(model: Captioner, memories: list[Memory], captions: list[list[int]]) -> list[Trace]:
    """Runs the finished captions through the model once more, and keeps what its layers looked at."""
    context = TeacherForcing(captions, range(len(captions)), model.device)
    context.traces = {}
    tags = model.decode(memories, context).tags
    attention = context.traces.get("attention")

    def by_caption(values: Tensor | None) -> list[Any]:
        if values is None:
            return [None] * len(captions)
        rows = values.tolist()
        return [rows[start : start + length] for start, length in zip(context.starts, context.lengths, strict=True)]

    columns = (
        by_caption(None if tags is None else tags.argmax(-1)),
        by_caption(context.traces.get("gate")),
        by_caption(None if attention is None else attention.argmax(-1)),
        by_caption(attention),
    )
    return [Trace(*row) for row in zip(*columns, strict=True)]
