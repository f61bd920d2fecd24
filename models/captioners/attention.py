"""The one attention block."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .context import Context, Memory
from .settings import ModelSettings


class Attention(nn.Module):
    """Multi-head attention, from words or items to what they may see."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.plain_on_cpu = settings.cpu_attention == "plain"
        self.query = nn.Linear(settings.width, settings.width)
        self.key_value = nn.Linear(settings.width, 2 * settings.width)
        self.output = nn.Linear(settings.width, settings.width)

    def within(self, memory: Memory) -> Tensor:
        """Self-attention: each of an image's items sees all of them."""
        queries = self._split_heads(memory.grouped(self.query(memory.states)))
        keys, values = self._keys_and_values(memory.grouped(self.key_value(memory.states)))
        return self.output(memory.packed(self._attend(queries, keys, values, memory.mask)))

    def causal(self, x: Tensor, source: Tensor, context: Context) -> Tensor:
        """Each word sees `source` at its own place and the earlier ones."""
        keys, values = self._keys_and_values(context.group(self.key_value(source)))
        keys, values, mask = context.history(self, keys, values)
        queries = self._split_heads(context.group(self.query(x)))
        return self.output(context.ungroup(self._attend(queries, keys, values, mask)))

    def cross(self, x: Tensor, memory: Memory, context: Context, trace: str | None = None) -> Tensor:
        """Each word sees its image's items. If the context keeps traces, the weights are left under `trace`."""
        if len(memory.states) == memory.images:
            return self._single_item(memory, context)

        def project_memory() -> tuple[Tensor, Tensor, Tensor | None]:
            keys, values = self._keys_and_values(memory.grouped(self.key_value(memory.states)))
            return keys.contiguous(), values.contiguous(), memory.mask

        queries = self._split_heads(context.group(self.query(x)))
        keys, values, mask = context.once(self, project_memory)
        if trace and context.traces is not None:
            mean_of_heads = attention_weights(queries, keys, mask).float().mean(1)
            context.traces[trace] = context.ungroup(mean_of_heads)
        return self.output(context.ungroup(self._attend(queries, keys, values, mask)))

    def _single_item(self, memory: Memory, context: Context) -> Tensor:
        """Attention to a single item is that item's value, whatever the query."""

        def project_value() -> tuple[Tensor]:
            _, value = self.key_value(memory.states).chunk(2, dim=-1)
            return (self.output(value),)

        (value,) = context.once(self, project_value)
        return context.spread(value)

    def _keys_and_values(self, key_value: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = key_value.chunk(2, dim=-1)
        return self._split_heads(keys), self._split_heads(values)

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Inputs are (images, heads, length, head width). Returns (images, length, width)."""
        # The CPU's fused kernel is slow for a few queries, and several times slower at finding its gradient.
        if queries.device.type == "cpu" and (self.plain_on_cpu or queries.requires_grad):
            mixed = attention_weights(queries, keys, mask) @ values.contiguous()
        else:
            length = keys.shape[2] if mask is None else mask.shape[-1]
            mixed = functional.scaled_dot_product_attention(queries, keys[:, :, :length], values[:, :, :length], mask)
        return mixed.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
    """Keys beyond the end of the mask are hidden."""
    logits = queries.contiguous() @ keys.contiguous().transpose(2, 3)
    logits.mul_(keys.shape[-1] ** -0.5)
    if mask is not None:
        visible = functional.pad(mask, (0, keys.shape[2] - mask.shape[-1]))
        logits.add_(torch.where(visible, 0.0, -torch.inf).to(logits.dtype))
    return logits.softmax(-1)
