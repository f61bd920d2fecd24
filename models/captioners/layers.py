"""The blocks that every captioner is made of. States are (words, width) or (items, width), packed."""

import math

import torch
from torch import Tensor, nn

from .attention import Attention
from .context import Context, Memory
from .settings import MAX_WORDS, ModelSettings

_POSITIONS = MAX_WORDS + 2
_BYTE_VALUES = 256


class Dropout(nn.Module):
    """On a CPU, one random draw serves eight values: the stock layer would take a fifth of a training step."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.threshold = round(rate * _BYTE_VALUES)  # a value is dropped if its random byte is below this

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.threshold:
            return x
        if x.device.type != "cpu":
            return nn.functional.dropout(x, self.threshold / _BYTE_VALUES)
        draws = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64).random_(-(2**63), None)
        random_bytes = draws.view(torch.uint8)[: x.numel()].view(x.shape)
        kept = random_bytes.ge_(self.threshold).to(x.dtype)
        return x * kept.mul_(_BYTE_VALUES / (_BYTE_VALUES - self.threshold))


class AddNorm(nn.Module):
    """A residual connection, then layer normalisation."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, residual: Tensor, update: Tensor) -> Tensor:
        if residual.device.type == "cpu":
            # Autocast leaves embeddings in float32, and every later sum would follow them and be converted back.
            residual = residual.to(update.dtype)
        return self.norm(residual + self.dropout(update))


class FeedForward(nn.Module):
    """AddNorm(FFN(x))."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.up = nn.Linear(settings.width, settings.feed_forward)
        self.down = nn.Linear(settings.feed_forward, settings.width)
        self.dropout = Dropout(settings.dropout)
        self.add_norm = AddNorm(settings)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(self.up(x).relu_())
        return self.add_norm(x, self.down(hidden))


class MaskedSelfAttention(nn.Module):
    """AddNorm(MMH(x, x, x))."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.add_norm = AddNorm(settings)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.add_norm(x, self.attention.causal(x, x, context))


class CrossAttention(nn.Module):
    """AddNorm(MH(x, memory, memory))."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.add_norm = AddNorm(settings)

    def forward(self, x: Tensor, memory: Memory, context: Context, trace: str | None = None) -> Tensor:
        return self.add_norm(x, self.attention.cross(x, memory, context, trace))


class WordEmbedding(nn.Module):
    """Each word's vector, plus the sinusoids of its position."""

    positions: Tensor

    def __init__(self, words: int, settings: ModelSettings) -> None:
        super().__init__()
        self.words = nn.Embedding(words, settings.width)
        self.dropout = Dropout(settings.dropout)
        self.scale = math.sqrt(settings.width)
        nn.init.normal_(self.words.weight, std=0.7 / self.scale)
        frequencies = 1e-4 ** (torch.arange(0, settings.width, 2) / settings.width)
        angles = torch.arange(_POSITIONS)[:, None] * frequencies
        sinusoids = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        self.register_buffer("positions", sinusoids, persistent=False)

    def forward(self, context: Context) -> Tensor:
        positions = self.positions[context.positions]
        return self.dropout(positions.add(self.words(context.words), alpha=self.scale))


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
