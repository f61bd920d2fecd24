"""The loss of each phase. A batch's loss is a mean over all of it, however many processes share it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..metrics import Cider
from ..models.captioners.base import Captioner
from ..models.captioners.context import Teaching
from ..models.captioners.encoders import Inputs
from ..models.captioners.losses import cross_entropy
from ..models.captioners.search import forbid, sample
from .data import Targets
from .settings import CrossEntropySettings, SelfCriticalSettings

_NEVER = -1e4  # finite, because spare rows multiply their loss by zero


class Batch(NamedTuple):
    inputs: Inputs
    images: np.ndarray  # this process's share
    whole: np.ndarray  # the images of all the processes


# Returns the loss to minimise, and figures for the curves.
Objective = Callable[[Captioner, Batch], tuple[Tensor, dict[str, Tensor | float]]]


def cross_entropy_objective(targets: Targets, settings: CrossEntropySettings, max_words: int) -> Objective:
    """The word loss, plus lambda times the tag loss where the model has one (the PoS paper's 15 to 17)."""
    lengths = np.diff(targets.offsets)
    words_of = np.add.reduceat(np.where(lengths > max_words + 1, max_words, lengths), targets.starts[:-1])

    def objective(model: Captioner, batch: Batch) -> tuple[Tensor, dict[str, Tensor | float]]:
        spans = [(owner, span) for owner, image in enumerate(batch.images) for span in targets.spans(image, max_words)]
        device = model.classify.weight.device
        context = Teaching([targets.words[span] for _, span in spans], [owner for owner, _ in spans], device)
        states = model.decode(model.encode(batch.inputs), context)
        weights = context.padded(torch.full((context.count,), 1 / words_of[batch.whole].sum(), device=device))
        loss = cross_entropy(
            model.classify(states.words), context.padded(context.targets), weights, settings.label_smoothing
        )
        if states.tags is None or targets.tags is None:
            return loss, {"loss": loss.detach()}
        tags = torch.from_numpy(np.concatenate([targets.tags[span] for _, span in spans])).to(device, torch.int64)
        tag_loss = cross_entropy(states.tags, context.padded(tags), weights)
        return loss + settings.tag_weight * tag_loss, {"loss": loss.detach(), "tag_loss": tag_loss.detach()}

    return objective


def self_critical_objective(targets: Targets, settings: SelfCriticalSettings, max_words: int) -> Objective:
    """Raises the probability of the samples whose CIDEr-D beats the baseline. The end token counts."""
    words = targets.words.tolist()
    reward = Cider([[words[span] for span in targets.spans(image)] for image in range(len(targets.starts) - 1)])
    greedy, count = settings.baseline == "greedy", settings.samples

    def objective(model: Captioner, batch: Batch) -> tuple[Tensor, dict[str, Tensor | float]]:
        # Without dropout, so that the gradient is that of the very policy that drew the samples.
        model.eval()
        memories = model.encode(batch.inputs)
        drawn = sample([(model, memories)], count + greedy, max_words, settings.temperature, greedy_first=greedy)
        owners = np.repeat(np.arange(len(drawn)), count + greedy)
        rewards = reward.score([caption for image in drawn for caption in image], batch.images[owners].tolist())
        rewards = rewards.reshape(len(drawn), -1)
        advantages = advantage(rewards, greedy)
        captions = [caption for image in drawn for caption in image[greedy:]]
        device = model.classify.weight.device
        context = Teaching(captions, np.repeat(np.arange(len(drawn)), count).tolist(), device)
        weights = torch.from_numpy(advantages.ravel() / (count * len(batch.whole))).to(device, torch.float32)
        logits = model.classify(model.decode(memories, context).words) / settings.temperature
        # Were the unknown word left in, the model could lower a bad sample's probability by favouring that word,
        # which changes nothing that it says, and the true reward would fall.
        with torch.no_grad():
            forbid(logits, context.positions, _NEVER)
        loss = cross_entropy(logits, context.padded(context.targets), context.padded(weights[context.caption]))
        return loss, {"reward": float(rewards[:, greedy:].mean(1).sum()) / len(batch.whole)}

    return objective


def advantage(rewards: np.ndarray, greedy: bool) -> np.ndarray:
    """`rewards` is (images, samples), after a first column for the greedy caption if that is the baseline."""
    if greedy:
        return rewards[:, 1:] - rewards[:, :1]
    return rewards - (rewards.sum(1, keepdims=True) - rewards) / (rewards.shape[1] - 1)
