"""Encoders of what is known about an image: its visual features, and its concepts."""

import torch
from torch import Tensor, nn

from .attention import Attention
from .context import Memory, true_places
from .layers import AddNorm, Dropout, FeedForward
from .settings import ModelSettings

Inputs = dict[str, Memory]  # by name: regions, grid, patches, embedding, concepts, retrieved
TOP_CONCEPTS = 5
_GRIDS = ("grid", "patches")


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
        deviation, mean = torch.std_mean(features.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        # A channel that is nearly constant in the sample must not be magnified.
        floor = max(0.5 * float(deviation.mean()), 1e-3)
        self.scale.copy_(1 / deviation.clamp(min=floor))

    def forward(self, features: Tensor) -> Tensor:
        centred = features.to(self.mean.dtype) - self.mean
        return self.linear(centred.mul_(self.scale))


class Block(nn.Module):
    """Self-attention over each image's items (the PoS paper's equations 1 and 2, the concept paper's 5 and 6)."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.add_norm = AddNorm(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, memory: Memory) -> Memory:
        x = self.add_norm(memory.states, self.attention.within(memory))
        return memory._replace(states=self.feed_forward(x))


def blocks(layers: int, settings: ModelSettings) -> nn.Sequential:
    return nn.Sequential(*(Block(settings) for _ in range(layers)))


class VisualEncoder(nn.Module):
    """Whatever the model sees, as one sequence in the order of `settings.sees`."""

    def __init__(self, widths: dict[str, int], settings: ModelSettings, layers: int | None = None) -> None:
        super().__init__()
        self.patch_dropout = settings.patch_dropout
        self.most_patches = settings.most_patches
        self.dropout = Dropout(settings.dropout)
        self.projections = nn.ModuleDict({name: Projection(widths[name], settings.width) for name in settings.sees})
        self.blocks = blocks(settings.depth(settings.visual_layers) if layers is None else layers, settings)

    def fit(self, inputs: Inputs) -> None:
        for name, projection in self.projections.items():
            assert isinstance(projection, Projection)
            projection.fit(inputs[name].states)

    def forward(self, inputs: Inputs) -> Memory:
        parts = []
        for name, project in self.projections.items():
            memory = inputs[name]
            if name in _GRIDS and self.training and self.patch_dropout and memory.present is None:
                memory = _drop_patches(memory, self.patch_dropout, self.most_patches)
            parts.append(memory._replace(states=self.dropout(project(memory.states))))
        return self.blocks(parts[0] if len(parts) == 1 else _concatenate(parts))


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


def _drop_patches(grid: Memory, rate: float, most: int | None) -> Memory:
    """Keeps a random few of each image's patches."""
    device = grid.states.device
    patches = len(grid.states) // grid.images
    count = max(1, round(patches * (1 - rate)))
    if most is not None:
        count = min(count, most)
    kept = torch.rand(grid.images, patches, device=device).argsort(1)[:, :count]
    first_rows = patches * torch.arange(grid.images, device=device)[:, None]
    return grid._replace(states=grid.states.index_select(0, (first_rows + kept).flatten()))


def _concatenate(parts: list[Memory]) -> Memory:
    """For each image, its items of one part after its items of another."""
    groups = [part.grouped(part.states) for part in parts]
    rows = torch.cat(groups, dim=1).flatten(0, 1)
    if all(part.present is None for part in parts):
        return Memory(rows, parts[0].images)
    masks = [
        group.new_ones(group.shape[:2], dtype=torch.bool) if part.present is None else part.present
        for part, group in zip(parts, groups, strict=True)
    ]
    present = torch.cat(masks, dim=1)
    items = sum(len(part.states) for part in parts)
    return Memory(rows.index_select(0, true_places(present, items)), parts[0].images, present)
