"""CM-LSTM: concepts start an LSTM over the words, whose states are merged with the image's features."""

import torch
from torch import Tensor, nn

from .base import Captioner, States
from .context import Context, Memory
from .encoders import Inputs, VisualEncoder
from .layers import Dropout
from .settings import ModelSettings


class ConceptLstm(Captioner):
    uses_concepts = True

    def __init__(self, settings: ModelSettings, words: int, widths: dict[str, int]) -> None:
        super().__init__(settings, words, widths)
        width = settings.width
        self.visual = VisualEncoder(widths, settings, layers=0)
        self.start = nn.Linear(widths["concepts"], 2 * width)
        self.embed = nn.Embedding(words, width)
        self.lstm = nn.LSTMCell(width, width)
        self.merge = nn.Sequential(
            nn.Linear(3 * width, settings.feed_forward),
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(settings.feed_forward, width),
            nn.LayerNorm(width),
        )
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(settings.dropout)

    def encode(self, inputs: Inputs) -> list[Memory]:
        concepts = inputs["concepts"]
        start = self.start(concepts.states.to(self.start.weight.dtype))
        pooled = {name: Memory(_mean(inputs[name]), concepts.images) for name in self.visual.projections}
        return [concepts._replace(states=start), self.visual(pooled)]

    def decode(self, memories: list[Memory], context: Context) -> States:
        start, visual = memories
        hidden, cell, image = context.once(self, lambda: (*start.states.chunk(2, dim=-1), _mean(visual)))
        words = self.dropout(self.embed(context.words))
        language = self.norm(context.recur(self.lstm, words, (hidden, cell)))
        vision = context.spread(image)
        merged = self.merge(torch.cat([language, vision, language * vision], dim=-1))
        return States(self.dropout(merged))


def _mean(memory: Memory) -> Tensor:
    """The model has no attention, so it sees regions or a grid as their mean."""
    grouped = memory.grouped(memory.states).float()
    counts = grouped.shape[1] if memory.present is None else memory.present.sum(1, keepdim=True)
    return (grouped.sum(1) / counts).to(memory.states.dtype)
