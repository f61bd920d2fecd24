"""The language model's attention on a CPU, given to transformers through its interface for attention functions."""

from typing import Any

from torch import Tensor, nn

from ..device import Hardware

_GROUPED = "capmill_grouped"


def attention_for(hardware: Hardware) -> str:
    """On a CPU and at these lengths, plain matrix products beat the fused kernel, above all in the backward pass."""
    from transformers import AttentionInterface, AttentionMaskInterface

    if hardware.device.type != "cpu":
        return "sdpa"
    AttentionInterface.register(_GROUPED, grouped_attention)
    AttentionMaskInterface.register(_GROUPED, AttentionMaskInterface()["eager"])
    return _GROUPED


def grouped_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Query heads that share a key head become rows of one product. `eager` would copy the whole cache for each.

    `query` is (batch, heads, length, width), and `key` and `value` are (batch, key heads, cached + length, width).
    """
    batch, heads, length, width = query.shape
    key_heads = key.shape[1]
    grouped = query.reshape(batch, key_heads, -1, width)
    scores = (grouped @ key.mT * scaling).view(batch, heads, length, -1)
    weights = (scores if mask is None else scores + mask).softmax(-1).to(value.dtype)
    mixed = weights.view(batch, key_heads, -1, key.shape[2]) @ value
    return mixed.view(batch, heads, length, width).transpose(1, 2).contiguous(), None
