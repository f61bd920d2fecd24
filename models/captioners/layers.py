"""The blocks that every captioner is made of. States are (words, width) or (items, width), packed."""

import math

import torch
from torch import Tensor, nn

from .context import Context, Memory, attend, attention_weights, split_heads
from .settings import ModelSettings

MAX_POSITIONS = 258


class Dropout(nn.Module):
    """On a CPU, one random draw serves eight values: the stock layer would take a fifth of a training step."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.levels = round(rate * 256)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.levels:
            return x
        if x.device.type != "cpu":
            return nn.functional.dropout(x, self.levels / 256)
        noise = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        kept = noise.view(torch.uint8)[: x.numel()].ge_(self.levels).view(x.shape)
        return x * kept.to(x.dtype).mul_(256 / (256 - self.levels))


class AddNorm(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.dropout, self.norm = Dropout(settings.dropout), nn.LayerNorm(settings.width)

    def forward(self, x: Tensor, change: Tensor) -> Tensor:
        return self.norm(x + self.dropout(change))


class FeedForward(nn.Module):
    """AddNorm(FFN(x))."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.up = nn.Linear(settings.width, settings.feed_forward)
        self.down = nn.Linear(settings.feed_forward, settings.width)
        self.dropout, self.add_norm = Dropout(settings.dropout), AddNorm(settings)

    def forward(self, x: Tensor) -> Tensor:
        return self.add_norm(x, self.down(self.dropout(self.up(x).relu_())))


class Attention(nn.Module):
    """Multi-head attention, from words or items to what they may see."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads, width = settings.heads, settings.width
        self.query, self.pairs = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)

    def within(self, memory: Memory) -> Tensor:
        """Each of an image's items sees all of them."""
        queries = split_heads(memory.grouped(self.query(memory.states)), self.heads)
        return self.merge(memory.packed(attend(queries, *self._memory(memory))))

    def causal(self, x: Tensor, source: Tensor, context: Context) -> Tensor:
        """Each word sees `source` at its own place and the earlier ones."""
        history = context.history(self, *self._split(context.group(self.pairs(source))))
        return self.merge(context.ungroup(attend(self._queries(x, context), *history)))

    def cross(self, x: Tensor, memory: Memory, context: Context, trace: str | None = None) -> Tensor:
        """Each word sees its image's items."""
        if len(memory.states) == memory.images:
            # Attention to a single item is that item's value, whatever the query.
            (value,) = context.once(self, lambda: (self.merge(self.pairs(memory.states).chunk(2, dim=-1)[1]),))
            return context.spread(value)
        queries = self._queries(x, context)
        keys, values, mask = context.once(self, lambda: self._memory(memory))
        if trace and context.traces is not None:
            context.traces[trace] = context.ungroup(attention_weights(queries, keys, mask).float().mean(1))
        return self.merge(context.ungroup(attend(queries, keys, values, mask)))

    def _queries(self, x: Tensor, context: Context) -> Tensor:
        return split_heads(context.group(self.query(x)), self.heads)

    def _memory(self, memory: Memory) -> tuple[Tensor, Tensor, Tensor | None]:
        return *self._split(memory.grouped(self.pairs(memory.states))), memory.mask

    def _split(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = pairs.chunk(2, dim=-1)
        return split_heads(keys, self.heads), split_heads(values, self.heads)


class MaskedSelfAttention(nn.Module):
    """AddNorm(MMH(x, x, x))."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention, self.add_norm = Attention(settings), AddNorm(settings)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.add_norm(x, self.attention.causal(x, x, context))


class CrossAttention(nn.Module):
    """AddNorm(MH(x, memory, memory))."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention, self.add_norm = Attention(settings), AddNorm(settings)

    def forward(self, x: Tensor, memory: Memory, context: Context, trace: str | None = None) -> Tensor:
        return self.add_norm(x, self.attention.cross(x, memory, context, trace))


class WordEmbedding(nn.Module):
    """Each word's vector, plus the sinusoids of its position."""

    positions: Tensor

    def __init__(self, words: int, settings: ModelSettings) -> None:
        super().__init__()
        self.words, self.dropout = nn.Embedding(words, settings.width), Dropout(settings.dropout)
        self.scale = math.sqrt(settings.width)
        nn.init.normal_(self.words.weight, std=0.7 / self.scale)
        angles = torch.arange(MAX_POSITIONS)[:, None] * 1e-4 ** (torch.arange(0, settings.width, 2) / settings.width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1), persistent=False)

    def forward(self, context: Context) -> Tensor:
        return self.dropout(self.positions[context.positions].add(self.words(context.words), alpha=self.scale))


class WordEncoder(nn.Module):
    """Embedded words through masked self-attention blocks (the PoS paper's equations 3 and 4)."""

    def __init__(self, words: int, layers: int, settings: ModelSettings) -> None:
        super().__init__()
        self.embed = WordEmbedding(words, settings)
        self.attentions = nn.ModuleList(MaskedSelfAttention(settings) for _ in range(layers))
        self.feed_forwards = nn.ModuleList(FeedForward(settings) for _ in range(layers))

    def forward(self, context: Context) -> Tensor:
        x = self.embed(context)
        for attention, feed_forward in zip(self.attentions, self.feed_forwards, strict=True):
            x = feed_forward(attention(x, context))
        return x
