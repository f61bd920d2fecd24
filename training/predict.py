"""Captions for many pictures, from one model or an ensemble."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..models.captioners.base import Captioner
from ..models.captioners.context import Memory, Teaching
from ..models.captioners.search import Hypothesis, beam_search, sample
from ..models.captioners.settings import DecodeSettings
from .inputs import InputLoader

# Orders the beams anew, given their images' embeddings.
Rerank = Callable[[np.ndarray, list[list[Hypothesis]]], list[list[Hypothesis]]]
# Beams in a batch.
_CPU_BEAMS, _GPU_BEAMS = 384, 4096


class Trace(NamedTuple):
    """For each word of a caption."""

    tags: list[int] | None
    gates: list[float] | None  # the last layer's weight on vision
    attended: list[int] | None  # the item that the last layer weighed most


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
    model, first = members[0]
    device = model.classify.weight.device
    settings = replace(settings, beam=settings.rerank) if rerank else settings
    size = max(1, (_CPU_BEAMS if device.type == "cpu" else _GPU_BEAMS) // max(3, settings.beam))
    batches = np.split(first.in_order(), range(size, first.count, size))[only]
    found: dict[int, Prediction] = {}
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        streams = [loader.stream(batches, device) for _, loader in members]
        for batch, *inputs in zip(batches, *streams, strict=True):
            encoded = [(m.eval(), m.encode(each)) for (m, _), each in zip(members, inputs, strict=True)]
            if settings.temperature:
                drawn = sample(encoded, 1, settings.max_words, settings.temperature)
                candidates = [[Hypothesis(words, 0.0)] for (words,) in drawn]
            elif rerank:
                candidates = rerank(first.vectors["embedding"][batch], beam_search(encoded, settings))
            else:
                candidates = beam_search(encoded, settings)
            traces = _traces(*encoded[0], [best.words for best, *_ in candidates]) if explain else [None] * len(batch)
            found |= dict(zip(batch.tolist(), map(Prediction, candidates, traces), strict=True))
            advance(len(batch))
    return found


def _traces(model: Captioner, memories: list[Memory], captions: list[list[int]]) -> Iterator[Trace]:
    context = Teaching(captions, range(len(captions)), model.classify.weight.device)
    context.traces = {}
    tags = model.decode(memories, context).tags
    attention, gate = context.traces.get("attention"), context.traces.get("gate")
    columns = (
        None if tags is None else tags.argmax(-1),
        None if gate is None else gate.float(),
        None if attention is None else attention.argmax(-1),
    )
    for index in range(len(captions)):
        yield Trace(
            *(
                None if column is None else column[: context.count][context.caption == index].tolist()
                for column in columns
            )
        )
