"""Losses over packed words."""

from typing import Any

import torch
from torch import Tensor


class _WeightedCrossEntropy(torch.autograd.Function):
    """The stock loss makes four float32 copies of the logits, which are a training step's largest tensor."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> Tensor:
        chosen = logits.gather(1, targets[:, None])[:, 0].float()
        average = logits.mean(-1).float() if smoothing else 0
        probabilities = logits.softmax(-1)
        # From the likeliest word, whose probability is never too small for bfloat16's log.
        normaliser = logits.amax(-1).float() - probabilities.amax(-1).float().log()
        ctx.save_for_backward(probabilities, targets, weights)
        ctx.smoothing = smoothing
        return ((normaliser - (1 - smoothing) * chosen - smoothing * average) * weights).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        probabilities, targets, weights = ctx.saved_tensors
        change = probabilities - ctx.smoothing / probabilities.shape[1]
        at_target = change.gather(1, targets[:, None]).float() - (1 - ctx.smoothing)
        change.scatter_(1, targets[:, None], at_target.to(change.dtype))
        return change.mul_((gradients[0] * weights).to(change.dtype)[:, None]), None, None, None


def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    """The weighted sum of each word's loss. With advantages as weights, it is the self-critical loss."""
    loss: Any = _WeightedCrossEntropy.apply(logits, targets, weights, smoothing)
    return loss
