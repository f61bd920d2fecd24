"""The multi-encoder transformer architecture (META) of the concept paper. With one encoder it is the baseline."""

from typing import ClassVar

from torch import Tensor, nn

from .base import Captioner, States
from .context import Context, Memory
from .encoders import ConceptEncoder, Inputs, VisualEncoder
from .layers import CrossAttention, FeedForward, MaskedSelfAttention, WordEmbedding
from .settings import ModelSettings


class MetaLayer(nn.Module):
    """Self-attention, attention to each encoder in turn, and a feed-forward network (equation 7)."""

    def __init__(self, encoders: int, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = MaskedSelfAttention(settings)
        self.cross_attentions = nn.ModuleList(CrossAttention(settings) for _ in range(encoders))
        self.feed_forward = FeedForward(settings)

    def forward(self, x: Tensor, memories: list[Memory], context: Context) -> Tensor:
        x = self.self_attention(x, context)
        for cross_attention, memory in zip(self.cross_attentions, memories, strict=True):
            is_visual = memory is memories[-1]
            x = cross_attention(x, memory, context, trace="attention" if is_visual else None)
        return self.feed_forward(x)


class Transformer(Captioner):
    """META over the visual encoder alone. A subclass adds encoders, which the decoder attends to first."""

    replayable = True
    encoders: ClassVar[int] = 1

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        self.visual = VisualEncoder(widths, settings)
        self.embed = WordEmbedding(words, settings)
        self.layers = nn.ModuleList(MetaLayer(self.encoders, settings) for _ in range(settings.layers))

    def encode(self, inputs: Inputs) -> list[Memory]:
        return [self.visual(inputs)]

    def decode(self, memories: list[Memory], context: Context) -> States:
        x = self.embed(context)
        for layer in self.layers:
            x = layer(x, memories, context)
        return States(x)


class ConceptMeta(Transformer):
    """CM-META."""

    uses_concepts = True
    encoders = 2

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        self.concepts = ConceptEncoder(widths["concepts"], settings)

    def encode(self, inputs: Inputs) -> list[Memory]:
        return [self.concepts(inputs), self.visual(inputs)]
