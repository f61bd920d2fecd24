"""The loss of each phase. A batch's loss is a mean over all of it, however many processes share it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..metrics import Cider
from ..models.captioners.base import Captioner
from ..models.captioners.encoders import Inputs
from ..models.captioners.losses import cross_entropy
from ..models.captioners.search import CaptionerStepper, forbid, sample
from ..models.captioners.teacher_forcing import TeacherForcing
from ..models.device import to_device
from .data import Targets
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


def cross_entropy_objective(targets: Targets, settings: CrossEntropySettings, max_words: int) -> Objective:
    """The word loss, plus lambda times the tag loss where the model has one (the PoS paper's 15 to 17)."""

    def objective(model: Captioner, batch: Batch) -> tuple[Tensor, Figures]:
        spans_of = {image: targets.spans_for_step(image, max_words, batch.seed) for image in batch.whole.tolist()}
        words_in_batch = sum(span.stop - span.start for spans in spans_of.values() for span in spans)
        spans = [span for image in batch.images for span in spans_of[image]]
        owners = [owner for owner, image in enumerate(batch.images) for _ in spans_of[image]]

        context = TeacherForcing([targets.words[span] for span in spans], owners, model.device)
        states = model.decode(model.encode(batch.inputs), context)
        weights = context.padded(torch.full((context.count,), 1 / words_in_batch, device=model.device))
        logits = model.classify(states.words)
        loss = cross_entropy(logits, context.padded(context.targets), weights, settings.label_smoothing)
        if states.tags is None or targets.tags is None:
            return loss, {"loss": loss.detach()}

        tags = np.concatenate([targets.tags[span] for span in spans], dtype=np.int64)
        tag_loss = cross_entropy(states.tags, context.padded(to_device(tags, model.device)), weights)
        return loss + settings.tag_weight * tag_loss, {"loss": loss.detach(), "tag_loss": tag_loss.detach()}

    return objective


def self_critical_objective(targets: Targets, settings: SelfCriticalSettings, max_words: int) -> Objective:
    """Raises the probability of the samples whose CIDEr-D beats the baseline. The end token counts."""
    words = targets.words.tolist()
    cider = Cider([[words[span] for span in targets.spans(image)] for image in range(len(targets.starts) - 1)])
    greedy = settings.baseline == "greedy"
    first_sample = 1 if greedy else 0  # the greedy caption comes before an image's samples
    beams = first_sample + settings.samples

    def objective(model: Captioner, batch: Batch) -> tuple[Tensor, Figures]:
        # Without dropout, so that the gradient is that of the very policy that drew the samples.
        model.eval()
        memories = model.encode(batch.inputs)
        stepper = CaptionerStepper([(model, memories)], beams)
        drawn = sample(stepper, max_words, settings.temperature, greedy_first=greedy)
        # Autocast would reuse the weights that it converted while sampling, and those pass no gradient back.
        torch.clear_autocast_cache()

        samples = [caption for image in drawn for caption in image[first_sample:]]
        owners = np.repeat(np.arange(len(drawn)), settings.samples).tolist()
        context = TeacherForcing(samples, owners, model.device)
        logits = model.classify(model.decode(memories, context).words) / settings.temperature
        # Were the unknown word left in, the model could lower a bad sample's probability by favouring that word,
        # which changes nothing that it says, and the true reward would fall.
        with torch.no_grad():
            forbid(logits, context.positions, _NEVER)

        # A GPU works through the forward pass above while the host computes the rewards.
        captions = [caption for image in drawn for caption in image]
        rewards = cider.score(captions, np.repeat(batch.images, beams).tolist()).reshape(len(drawn), beams)
        caption_weights = advantage(rewards, greedy).ravel() / (settings.samples * len(batch.whole))
        weights = to_device(caption_weights.astype(np.float32), model.device)[context.caption_of_word]
        loss = cross_entropy(logits, context.padded(context.targets), context.padded(weights))
        return loss, {"reward": float(rewards[:, first_sample:].mean(1).sum()) / len(batch.whole)}

    return objective


def advantage(rewards: np.ndarray, greedy: bool) -> np.ndarray:
    """`rewards` is (images, samples), after a first column for the greedy caption if that is the baseline."""
    if greedy:
        return rewards[:, 1:] - rewards[:, :1]
    mean_of_the_others = (rewards.sum(1, keepdims=True) - rewards) / (rewards.shape[1] - 1)
    return rewards - mean_of_the_others
