"""Encoders of what is known about an image: its visual features, and its concepts."""

import torch
from torch import Tensor, nn

from .context import Memory
from .layers import AddNorm, Attention, Dropout, FeedForward
from .settings import ModelSettings

Inputs = dict[str, Memory]  # by name: regions, grid, embedding, concepts
TOP_CONCEPTS = 5


class Projection(nn.Module):
    """Standardises features by the train split's statistics, and maps them to the model's width."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, width)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, features: Tensor) -> None:
        spread, mean = torch.std_mean(features.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        # A channel that is nearly constant in the sample must not be magnified.
        self.scale.copy_(1 / spread.clamp(min=max(0.5 * float(spread.mean()), 1e-3)))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear((features.to(self.mean.dtype) - self.mean).mul_(self.scale))


class Block(nn.Module):
    """Self-attention over each image's items (the PoS paper's equations 1 and 2, the concept paper's 5 and 6)."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention, self.add_norm, self.feed_forward = Attention(settings), AddNorm(settings), FeedForward(settings)

    def forward(self, memory: Memory) -> Memory:
        return memory._replace(states=self.feed_forward(self.add_norm(memory.states, self.attention.within(memory))))


def blocks(layers: int, settings: ModelSettings) -> nn.Sequential:
    return nn.Sequential(*(Block(settings) for _ in range(layers)))


class VisualEncoder(nn.Module):
    """Whatever the model sees, as one sequence in the order of `settings.sees`."""

    def __init__(self, widths: dict[str, int], settings: ModelSettings, layers: int | None = None) -> None:
        super().__init__()
        self.patch_dropout, self.dropout = settings.patch_dropout, Dropout(settings.dropout)
        self.projections = nn.ModuleDict({name: Projection(widths[name], settings.width) for name in settings.sees})
        self.blocks = blocks(settings.depth(settings.visual_layers) if layers is None else layers, settings)

    def forward(self, inputs: Inputs) -> Memory:
        parts = []
        for name, project in self.projections.items():
            memory = self._thinned(inputs[name]) if name == "grid" and self.training else inputs[name]
            parts.append(memory._replace(states=self.dropout(project(memory.states))))
        return self.blocks(parts[0] if len(parts) == 1 else _joined(parts))

    def _thinned(self, grid: Memory) -> Memory:
        if not self.patch_dropout:
            return grid
        patches = len(grid.states) // grid.images
        kept = torch.rand(grid.images, patches).argsort(1)[:, : max(1, round(patches * (1 - self.patch_dropout)))]
        rows = (kept + patches * torch.arange(grid.images)[:, None]).flatten().to(grid.states.device)
        return grid._replace(states=grid.states.index_select(0, rows))


class ConceptEncoder(nn.Module):
    """The concept vector as one item, as in the paper, or as an item for each of its strongest concepts."""

    def __init__(self, concepts: int, settings: ModelSettings) -> None:
        super().__init__()
        self.as_tokens = settings.concepts == "tokens"
        self.table = nn.Parameter(0.5 * torch.randn(concepts, settings.width))
        self.blocks = blocks(settings.depth(settings.visual_layers), settings)
        self.dropout = Dropout(settings.dropout)
        if self.as_tokens:
            self.strength = nn.Linear(1, settings.width)

    def forward(self, inputs: Inputs) -> Memory:
        memory = inputs["concepts"]
        if self.as_tokens:
            weights, concepts = memory.states.topk(min(TOP_CONCEPTS, len(self.table)))
            strengths = self.strength(weights.to(self.table.dtype).view(-1, 1))
            states = nn.functional.embedding(concepts.flatten(), self.table) + strengths
        else:
            states = memory.states.to(self.table.dtype) @ self.table
        return self.blocks(memory._replace(states=self.dropout(states)))


def _joined(parts: list[Memory]) -> Memory:
    groups = [part.grouped(part.states) for part in parts]
    present = None
    if any(part.present is not None for part in parts):
        whole = [group.new_ones(group.shape[:2], dtype=torch.bool) for group in groups]
        present = torch.cat([all_ if p.present is None else p.present for p, all_ in zip(parts, whole, strict=True)], 1)
    joined = Memory(parts[0].states, parts[0].images, present)
    return joined._replace(states=joined.packed(torch.cat(groups, dim=1)))
