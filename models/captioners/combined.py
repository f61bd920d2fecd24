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
        self.crosses = nn.ModuleList(CrossAttention(settings) for _ in self.layers)

    def encode(self, inputs: Inputs) -> list[Memory]:
        return [self.visual(inputs), self.concepts(inputs)]

    def decode(self, memories: list[Memory], context: Context) -> States:
        (visual, concepts), language, (x, tags) = memories, self.language(context), self.tag_predictor(context)
        for cross, layer in zip(self.crosses, self.layers, strict=True):
            x = layer(cross(x, concepts, context), language, visual, context)
        return States(x, tags)
