"""Captions from models that have a word list, and what each word attended to."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...models.captioners.base import Captioner
from ...models.captioners.settings import TABLE_OF, DecodeSettings
from ...models.captioners.vocabulary import END, sentence
from ...models.text import TAGS
from ...storage.picture_features import Features
from ...storage.shards import vectors
from ...training.inputs import InputLoader
from ...training.predict import Prediction, Trace, predict
from ...training.retrieval import load_index
from ..build.step import ComputeSettings
from .family import Advance, Writer, Written, input_loader
from .rerank import Reranker
from .stored import StoredRun

# For each sight, in the model's order, what its items are: boxes, or the numbers of patches.
Items = dict[str, Sequence[Any]]


class RunInputs:
    """Turns features into a run's inputs, through its own concept model and caption index."""

    def __init__(self, stored: StoredRun) -> None:
        self.settings = stored.settings
        self.reads = list(stored.record.widths)
        self.concepts = vectors(stored.run.table("concept_model")["weights"]) if "concepts" in self.reads else None
        self.index = load_index(stored.run) if "retrieved" in self.reads else None

    def loader(self, features: Features) -> InputLoader:
        loader = input_loader(features, self.reads, self.concepts, self.index)
        if self.settings.shuffled == "concepts" and "concepts" in loader.vectors:
            np.random.default_rng(self.settings.seed).shuffle(loader.vectors["concepts"])
        return loader


class WordWriter(Writer):
    def __init__(
        self, members: Sequence[StoredRun], models: list[Captioner], decode: DecodeSettings, compute: ComputeSettings
    ) -> None:
        self.first = members[0]
        self.models = models
        self.inputs = [RunInputs(member) for member in members]
        self.decode = decode
        self.text = partial(sentence, words=self.first.words)
        reranks = decode.rerank and not decode.temperature
        self.rerank = Reranker(self.first, compute, self.text, END, decode.shortlist) if reranks else None

    def write(self, features: Sequence[Features], advance: Advance, explain: bool = False) -> list[Written]:
        loaders = [inputs.loader(each) for inputs, each in zip(self.inputs, features, strict=True)]
        members = list(zip(self.models, loaders, strict=True))
        rerank = self.rerank.of(features[0]) if self.rerank else None
        found = predict(members, self.decode, rerank=rerank, explain=explain, advance=advance)
        items = self._items(features[0]) if explain else [{}] * len(found)
        return [self._written(found[place], items[place]) for place in range(len(found))]

    def _written(self, prediction: Prediction, items: Items) -> Written:
        words = prediction.candidates[0].words
        likeliest = max(prediction.candidates, key=lambda candidate: candidate.score).words
        finished = END in words
        return Written(
            text=self.text(words),
            finished=finished,
            before_rerank=self.text(likeliest) if self.rerank else None,
            explanation=_explained(prediction.trace, len(words) - finished, items) if prediction.trace else {},
        )

    def _items(self, features: Features) -> list[Items]:
        sees = self.first.settings.model.sees
        by_sight: dict[str, list[Any]] = {"embedding": [[None]] * len(features.keys)}
        if "regions" in sees:
            counts = features.values("regions", "count")
            boxes = features.values("regions", "boxes")  # imported features may have none
            by_sight["regions"] = [each or [None] * count for each, count in zip(boxes, counts, strict=True)]
        for sight in {"grid", "patches"}.intersection(sees):
            by_sight[sight] = [range(count) for count in features.values(TABLE_OF[sight], "patches")]
        return [{sight: by_sight[sight][place] for sight in sees} for place in range(len(features.keys))]


def _explained(trace: Trace, length: int, items: Items) -> dict[str, Any]:
    """Fields of `Caption`, for the caption's words without its end token."""
    explanation: dict[str, Any] = {}
    if trace.tags:
        explanation["tags"] = [TAGS[tag] for tag in trace.tags[:length]]
    if trace.gates:
        explanation["gates"] = trace.gates[:length]
    if trace.attended:
        sequence = [(sight, item) for sight in items for item in items[sight]]
        attended = [sequence[index] if index < len(sequence) else (None, None) for index in trace.attended[:length]]
        # A model that sees both grids reports the patches of the modern encoder.
        for sight, name in (("regions", "boxes"), ("grid", "patches"), ("patches", "patches")):
            if sight in items:
                explanation[name] = [item if seen == sight else None for seen, item in attended]
    if trace.attention:
        explanation["attention"], start = {}, 0
        for sight in items:
            stop = start + len(items[sight])
            explanation["attention"][sight] = [weights[start:stop] for weights in trace.attention[:length]]
            start = stop
    return explanation
