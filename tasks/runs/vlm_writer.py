"""Captions from a pretrained captioner, with a run's adapter or with none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...models.captioners.settings import DecodeSettings
from ...models.vlm.captioner import VlmCaptioner
from ...models.vlm.settings import UNTRAINED_DECODING, UNTRAINED_PROMPT, Prompt
from ...storage.picture_features import Features
from ...training.vlm import search
from ..build.step import ComputeSettings
from .family import Advance, Writer, Written, input_loader
from .rerank import Reranker


@dataclass
class VlmWriter(Writer):
    model: VlmCaptioner
    prompt: Prompt = UNTRAINED_PROMPT
    decode: DecodeSettings = UNTRAINED_DECODING
    rerank: Reranker | None = None

    def write(self, features: Sequence[Features], advance: Advance, explain: bool = False) -> list[Written]:
        loader = input_loader(features[0], ["vlm"])
        found = search(self.model, self.prompt, loader, self.decode, advance=advance)
        beams = [found[place] for place in range(len(found))]
        chosen = self.rerank.of(features[0])(np.arange(len(beams)), beams) if self.rerank else beams
        return [
            Written(
                self._text(best.words),
                self.model.end in best.words,
                self._text(likeliest.words) if self.rerank else None,
            )
            for (best, *_), (likeliest, *_) in zip(chosen, beams, strict=True)
        ]

    def floors(self, features: Sequence[Features]) -> dict[str, list[str]]:
        with self.model.untrained():
            return {"untrained": [each.text for each in VlmWriter(self.model).write(features, lambda count: None)]}

    def _text(self, tokens: list[int]) -> str:
        return self.model.text(tokens, self.prompt)


def untrained_writer(
    name: str, revision: str, compute: ComputeSettings, decode: DecodeSettings = UNTRAINED_DECODING
) -> VlmWriter:
    return VlmWriter(VlmCaptioner.load(name, revision, compute.hardware()), decode=decode)
