"""Losses over packed words."""

from typing import Any

import torch
from torch import Tensor


class _WeightedCrossEntropy(torch.autograd.Function):
    """The stock loss makes four float32 copies of the logits, which are a training step's largest tensor."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:
        target_logit = logits.gather(1, targets[:, None])[:, 0].float()
        mean_logit = logits.mean(-1).float() if smoothing else 0
        probabilities = logits.softmax(-1)
        # From the likeliest word, whose probability is never too small for bfloat16's log.
        log_sum_exp = logits.amax(-1).float() - probabilities.amax(-1).float().log()
        ctx.save_for_backward(probabilities, targets, weights)
        ctx.smoothing = smoothing
        losses = log_sum_exp - (1 - smoothing) * target_logit - smoothing * mean_logit
        return (losses * weights).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        """The gradient of a word's loss is its probabilities minus its smoothed target."""
        probabilities, targets, weights = ctx.saved_tensors
        gradient = probabilities - ctx.smoothing / probabilities.shape[1]
        at_target = gradient.gather(1, targets[:, None]).float() - (1 - ctx.smoothing)
        gradient.scatter_(1, targets[:, None], at_target.to(gradient.dtype))
        scale = (gradients[0] * weights).to(gradient.dtype)
        return gradient.mul_(scale[:, None]), None, None, None


def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    """The weighted sum of each word's loss. With advantages as weights, it is the self-critical loss."""
    loss: Any = _WeightedCrossEntropy.apply(logits, targets, weights, smoothing)
    return loss
