"""The loss of each phase. A batch's loss is a mean over all of it, however many processes share it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..metrics import Cider
from ..models.captioners.base import Captioner
from ..models.captioners.context import Memory
from ..models.captioners.encoders import Inputs
from ..models.captioners.losses import cross_entropy
from ..models.captioners.search import CaptionerStepper, drawn_captions, forbid, sample, sampling_steps
from ..models.captioners.teacher_forcing import TeacherForcing
from ..models.device import Hardware
from .data import Targets
from .graphs import Graphs, Outputs
from .settings import CrossEntropySettings, SelfCriticalSettings

_NEVER = -1e4  # finite, because spare rows multiply their loss by zero


class Batch(NamedTuple):
    inputs: Inputs
    images: np.ndarray  # this process's share, as places among the train images
    whole: np.ndarray  # the images of all the processes
    seed: int = 0  # for choices that all the processes must make alike; it differs from step to step


Figures = Mapping[str, Tensor | float]  # for the curves; the processes' figures are added up
# Takes the model and a batch, and returns this process's part of the loss.
Objective = Callable[[Any, Batch], tuple[Tensor, Figures]]


class Prepared(NamedTuple):
    """All that a loss reads of a batch, on the device."""

    inputs: Inputs
    context: TeacherForcing
    weights: Tensor  # of each word's loss
    tags: Tensor | None = None


class Replayable(ABC):
    """An objective in two halves: the host's work, and a loss that a CUDA graph can replay."""

    @abstractmethod
    def prepare(self, model: Captioner, batch: Batch, hardware: Hardware) -> tuple[Prepared, Figures]: ...

    @abstractmethod
    def loss(self, model: Captioner, prepared: Prepared) -> tuple[Tensor, Outputs]: ...


@dataclass
class CrossEntropy(Replayable):
    """The word loss, plus lambda times the tag loss where the model has one (the PoS paper's 15 to 17)."""

    targets: Targets
    settings: CrossEntropySettings
    max_words: int

    def __call__(self, model: Captioner, batch: Batch) -> tuple[Tensor, Figures]:
        return self.loss(model, self._prepare(batch, model.device))

    def prepare(self, model: Captioner, batch: Batch, hardware: Hardware) -> tuple[Prepared, Figures]:
        return self._prepare(batch, hardware.device), {}

    def loss(self, model: Captioner, prepared: Prepared) -> tuple[Tensor, Outputs]:
        inputs, context, weights, tags = prepared
        states = model.decode(model.encode(inputs), context)
        loss = cross_entropy(model.classify(states.words), context.targets, weights, self.settings.label_smoothing)
        if states.tags is None or tags is None:
            return loss, {"loss": loss.detach()}
        tag_loss = cross_entropy(states.tags, tags, weights)
        return loss + self.settings.tag_weight * tag_loss, {"loss": loss.detach(), "tag_loss": tag_loss.detach()}

    def _prepare(self, batch: Batch, device: torch.device) -> Prepared:
        targets = self.targets
        spans_of = {image: targets.spans_for_step(image, self.max_words, batch.seed) for image in batch.whole.tolist()}
        words_in_batch = sum(span.stop - span.start for spans in spans_of.values() for span in spans)
        spans = [span for image in batch.images for span in spans_of[image]]
        owners = [owner for owner, image in enumerate(batch.images) for _ in spans_of[image]]

        context = TeacherForcing([targets.words[span] for span in spans], owners, device)
        weights = context.as_rows(np.full(context.count, 1 / words_in_batch, np.float32))
        if targets.tags is None:
            return Prepared(batch.inputs, context, weights)
        tags = np.concatenate([targets.tags[span] for span in spans], dtype=np.int64)
        return Prepared(batch.inputs, context, weights, context.as_rows(tags))


class SelfCritical(Replayable):
    """Raises the probability of the samples whose CIDEr-D beats the baseline. The end token counts.

    It runs without dropout, so that the gradient is that of the very policy that drew the samples.
    """

    def __init__(self, targets: Targets, settings: SelfCriticalSettings, max_words: int) -> None:
        words = targets.words.tolist()
        self.cider = Cider([[words[span] for span in targets.spans(image)] for image in range(len(targets.starts) - 1)])
        self.settings = settings
        self.max_words = max_words
        self.greedy = settings.baseline == "greedy"
        self.first_sample = 1 if self.greedy else 0  # the greedy caption comes before an image's samples
        self.beams = self.first_sample + settings.samples
        self.sampler: Graphs | None = None

    def __call__(self, model: Captioner, batch: Batch) -> tuple[Tensor, Figures]:
        memories = model.eval().encode(batch.inputs)
        stepper = CaptionerStepper([(model, memories)], self.beams)
        drawn = sample(stepper, self.max_words, self.settings.temperature, self.greedy)
        # Autocast would reuse the weights that it converted while sampling, and those pass no gradient back.
        torch.clear_autocast_cache()
        context = self._context(drawn, model.device)
        logits = self._logits(model, memories, context)
        # A GPU works through the forward pass above while the host computes the rewards.
        weights, figures = self._weights(drawn, context, batch)
        return cross_entropy(logits, context.targets, weights), figures

    def prepare(self, model: Captioner, batch: Batch, hardware: Hardware) -> tuple[Prepared, Figures]:
        def steps(inputs: Inputs) -> Iterator[Outputs]:
            stepper = CaptionerStepper([(model, model.eval().encode(inputs))], self.beams)
            for words, ended in sampling_steps(stepper, self.max_words, self.settings.temperature, self.greedy):
                yield {"words": words, "done": ended.all()}

        self.sampler = self.sampler or Graphs(steps, hardware, parts=self.max_words + 1)
        with torch.no_grad(), hardware.autocast():
            words = self.sampler(batch.inputs, until=lambda step: bool(step["done"]))["words"]
        drawn = drawn_captions(words)
        context = self._context(drawn, hardware.device)
        weights, figures = self._weights(drawn, context, batch)
        return Prepared(batch.inputs, context, weights), figures

    def loss(self, model: Captioner, prepared: Prepared) -> tuple[Tensor, Outputs]:
        logits = self._logits(model, model.eval().encode(prepared.inputs), prepared.context)
        return cross_entropy(logits, prepared.context.targets, prepared.weights), {}

    def _context(self, drawn: list[list[list[int]]], device: torch.device) -> TeacherForcing:
        samples = [caption for image in drawn for caption in image[self.first_sample :]]
        owners = np.repeat(np.arange(len(drawn)), self.settings.samples).tolist()
        return TeacherForcing(samples, owners, device)

    def _logits(self, model: Captioner, memories: list[Memory], context: TeacherForcing) -> Tensor:
        logits = model.classify(model.decode(memories, context).words) / self.settings.temperature
        # Were the unknown word left in, the model could lower a bad sample's probability by favouring that word,
        # which changes nothing that it says, and the true reward would fall.
        with torch.no_grad():
            return forbid(logits, context.positions, _NEVER)

    def _weights(self, drawn: list[list[list[int]]], context: TeacherForcing, batch: Batch) -> tuple[Tensor, Figures]:
        """Each word's weight is its caption's advantage."""
        captions = [caption for image in drawn for caption in image]
        rewards = self.cider.score(captions, np.repeat(batch.images, self.beams).tolist()).reshape(len(drawn), -1)
        of_captions = advantage(rewards, self.greedy).ravel() / (self.settings.samples * len(batch.whole))
        weights = context.as_rows(np.repeat(of_captions.astype(np.float32), context.lengths))
        return weights, {"reward": float(rewards[:, self.first_sample :].mean(1).sum()) / len(batch.whole)}


def advantage(rewards: np.ndarray, greedy: bool) -> np.ndarray:
    """`rewards` is (images, samples), after a first column for the greedy caption if that is the baseline."""
    if greedy:
        return rewards[:, 1:] - rewards[:, :1]
    mean_of_the_others = (rewards.sum(1, keepdims=True) - rewards) / (rewards.shape[1] - 1)
    return rewards - mean_of_the_others
