"""Both papers at once, which is where `fusion` started. It is here so that the comparison can be made again."""

from torch import nn

from .base import States
from .context import Context, Memory
from .encoders import ConceptEncoder, Inputs
from .layers import CrossAttention
from .pos import DualAttentionCaptioner
from .settings import ModelSettings


class PosMeta(DualAttentionCaptioner):
    """Tag-guided dual attention, with META's attention to the concept encoder before each layer."""

    uses_concepts = True

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        self.concepts = ConceptEncoder(widths["concepts"], settings)
        self.cross_attentions = nn.ModuleList(CrossAttention(settings) for _ in self.layers)

    def encode(self, inputs: Inputs) -> list[Memory]:
        return [self.visual(inputs), self.concepts(inputs)]

    def decode(self, memories: list[Memory], context: Context) -> States:
        visual, concepts = memories
        language = self.language(context)
        x, tags = self.tag_predictor(context)
        for cross_attention, layer in zip(self.cross_attentions, self.layers, strict=True):
            x = cross_attention(x, concepts, context)
            x = layer(x, language, visual, context)
        return States(x, tags)
