"""How a pretrained captioner is taught, validated and decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..models.captioners.encoders import Inputs
from ..models.captioners.search import Hypothesis, beam_search, sample
from ..models.captioners.settings import DecodeSettings
from ..models.device import keep_freed_memory
from ..models.vlm.captioner import VlmCaptioner
from ..models.vlm.settings import Prompt
from ..models.vlm.stepper import VlmStepper
from .inputs import InputLoader
from .loop import TrainingData
from .objectives import Batch, Figures, Objective
from .settings import TrainSettings
from .vlm_preset import TOKENS_PER_IMAGE

# The beams in a batch, for captions of up to `_USUAL_TOKENS`. The cache grows with the limit, so longer ones get fewer.
_CPU_BEAMS = 160
_GPU_BEAMS = 1024
_USUAL_TOKENS = 48


@dataclass
class VlmData(TrainingData):
    prompt: Prompt
    prefix: np.ndarray  # the prompt's tokens
    captions: list[list[list[int]]]  # the tokens of each caption of each train picture
    train: InputLoader
    validation: InputLoader
    references: list[list[str]]

    pretrained: ClassVar[bool] = True

    def objective(self, phase: str, settings: TrainSettings) -> Objective:
        def cross_entropy(model: VlmCaptioner, batch: Batch) -> tuple[Tensor, Figures]:
            chosen = {image: self._captions_for_step(image, batch.seed) for image in batch.whole.tolist()}
            tokens_in_batch = sum(len(caption) for captions in chosen.values() for caption in captions)
            ours = [chosen[image] for image in batch.images.tolist()]
            total = model.loss(self.prefix, _image_tokens(batch.inputs), ours, settings.xe.label_smoothing)
            loss = total / tokens_in_batch
            return loss, {"loss": loss.detach()}

        return cross_entropy

    def validation_captions(self, model: VlmCaptioner, settings: TrainSettings, only: slice) -> dict[int, str]:
        found = search(model, self.prompt, self.validation, settings.decode, only=only)
        return {place: model.text(best.words, self.prompt) for place, (best, *_) in found.items()}

    def _captions_for_step(self, image: int, seed: int) -> list[list[int]]:
        """A picture with too many tokens gives a different random few for each seed."""
        captions = self.captions[image]
        order = np.random.default_rng([seed, image]).permutation(len(captions))
        fitting = np.cumsum([len(captions[index]) for index in order]) <= TOKENS_PER_IMAGE
        return [captions[index] for index in order[: max(1, fitting.sum())]]


@torch.no_grad()
def search(
    model: VlmCaptioner,
    prompt: Prompt,
    loader: InputLoader,
    settings: DecodeSettings,
    *,
    only: slice = slice(None),
    advance: Callable[[int], None] = lambda count: None,
) -> dict[int, list[Hypothesis]]:
    """Each picture's captions, best first, by its place in the loader. `only` picks among the batches."""
    keep_freed_memory()
    device = model.device
    prefix = model.prefix(prompt)
    beams = 1 if settings.temperature else settings.beam
    beams_in_batch = _CPU_BEAMS if device.type == "cpu" else _GPU_BEAMS
    size = max(1, beams_in_batch * _USUAL_TOKENS // max(_USUAL_TOKENS, settings.max_words) // max(5, beams))
    batches = np.split(loader.in_order(), range(size, loader.count, size))[only]
    found: dict[int, list[Hypothesis]] = {}
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        for batch, inputs in zip(batches, loader.stream(batches, device), strict=True):
            stepper = VlmStepper(model, prefix, _image_tokens(inputs), beams)
            if settings.temperature:
                drawn = sample(stepper, settings.max_words, settings.temperature)
                candidates = [[Hypothesis(words, 0.0)] for (words,) in drawn]
            else:
                candidates = beam_search(stepper, settings)
            found.update(zip(batch.tolist(), candidates, strict=True))
            advance(len(batch))
    return found


def _image_tokens(inputs: Inputs) -> Tensor:
    """(pictures, tokens, width)"""
    memory = inputs["vlm"]
    return memory.states.unflatten(0, (memory.images, -1))
