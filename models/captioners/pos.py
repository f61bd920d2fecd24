"""The part-of-speech-guided transformers. Equation numbers are that paper's."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ..text import TAGS
from .attention import Attention
from .base import Captioner, States
from .context import Context, Memory
from .encoders import Inputs, VisualEncoder
from .layers import AddNorm, CrossAttention, FeedForward, MaskedSelfAttention, WordEncoder
from .settings import ModelSettings


class TagPredictor(nn.Module):
    """The self-attention PoS predictor, with an embedding of its own (equations 4 and 5)."""

    def __init__(self, words: int, settings: ModelSettings) -> None:
        super().__init__()
        self.encoder = WordEncoder(words, settings.tag_layers, settings)
        self.classify = nn.Linear(settings.width, len(TAGS))

    def forward(self, context: Context) -> tuple[Tensor, Tensor]:
        """Returns the states that guide the decoder, and the logits of the next word's tag."""
        states = self.encoder(context)
        return states, self.classify(states)


class SingleAttentionLayer(nn.Module):
    """The tag states query the words, once those have seen the image (equations 6 to 9)."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = MaskedSelfAttention(settings)
        self.visual = CrossAttention(settings)
        self.guided = Attention(settings)
        self.add_norm = AddNorm(settings)
        self.feed_forward = FeedForward(settings)
        # Equation 8 adds back the tag states alone, so this attention is the image's only way through the layer.
        # From small random weights it takes epochs to open, so it starts by passing its values on unchanged.
        nn.init.eye_(self.guided.key_value.weight[settings.width :])
        nn.init.eye_(self.guided.output.weight)

    def forward(self, x: Tensor, syntax: Tensor, visual: Memory, context: Context) -> Tensor:
        x = self.self_attention(x, context)
        fused = self.visual(x, visual, context, trace="attention")
        guided = self.guided.causal(syntax, fused, context)
        return self.feed_forward(self.add_norm(syntax, guided))


class GatedController(nn.Module):
    """Mixes visual and language context, word by word (equations 12 and 13)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(3 * width, 1, bias=False)

    def forward(self, visual: Tensor, state: Tensor, language: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs are (words, width). Returns the mix and the weight given to vision."""
        weight = self.gate(torch.cat([visual, state, language], dim=-1)).sigmoid()
        return torch.lerp(language, visual, weight), weight


class DualAttentionLayer(nn.Module):
    """The tag stream attends to the image and to the words, and a gate weighs the two (equations 10 to 13)."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = MaskedSelfAttention(settings)
        self.visual = Attention(settings)
        self.language = Attention(settings)
        self.controller = GatedController(settings.width)
        self.add_norm = AddNorm(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, x: Tensor, language: Tensor, visual: Memory, context: Context) -> Tensor:
        x = self.self_attention(x, context)
        visual_context = self.visual.cross(x, visual, context, trace="attention")
        language_context = self.language.causal(x, language, context)
        mixed, weight = self.controller(visual_context, x, language_context)
        if context.traces is not None:
            context.traces["gate"] = weight[:, 0]
        return self.feed_forward(self.add_norm(x, mixed))


class PosCaptioner(Captioner):
    uses_tags = True
    replayable = True
    layer: ClassVar[type[nn.Module]]

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        self.visual = VisualEncoder(widths, settings)
        self.language = WordEncoder(words, settings.depth(settings.language_layers), settings)
        self.tag_predictor = TagPredictor(words, settings)
        self.layers = nn.ModuleList(self.layer(settings) for _ in range(settings.layers))

    def encode(self, inputs: Inputs) -> list[Memory]:
        return [self.visual(inputs)]

    def decode(self, memories: list[Memory], context: Context) -> States:
        language = self.language(context)
        syntax, tags = self.tag_predictor(context)
        # Single attention starts from the words and consults the tags; dual attention does the opposite.
        x, other = (language, syntax) if self.layer is SingleAttentionLayer else (syntax, language)
        for layer in self.layers:
            x = layer(x, other, memories[0], context)
        return States(x, tags)


class SingleAttentionCaptioner(PosCaptioner):
    layer = SingleAttentionLayer


class DualAttentionCaptioner(PosCaptioner):
    layer = DualAttentionLayer
