"""How a batch of words is laid out. Every captioner is written once, against this interface.

States are packed as (words, width), with no padding. For attention the words of each image are grouped, so an
image is encoded once however many captions or beams it has. `Teaching` holds whole captions, and `Decoding`
holds one new word for each beam, and a cache.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .vocabulary import START

LstmState = tuple[Tensor, Tensor]
_ROUND_WORDS, _ROUND_WIDTH = 32, 8


class Memory(NamedTuple):
    """A sequence for each image, packed."""

    states: Tensor  # (items, width)
    images: int
    present: Tensor | None = None  # (images, longest) booleans, unless all have the same length

    def grouped(self, states: Tensor) -> Tensor:
        """(items, channels) as (images, longest, channels)."""
        if self.present is None:
            return states.unflatten(0, (self.images, -1))
        return states.new_zeros(*self.present.shape, states.shape[-1]).index_put((self.present,), states)

    def packed(self, grouped: Tensor) -> Tensor:
        return grouped.flatten(0, 1) if self.present is None else grouped[self.present]

    @property
    def mask(self) -> Tensor | None:
        return None if self.present is None else self.present[:, None, None]


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Inputs are (images, heads, length, head width). Returns (images, length, width)."""
    if queries.requires_grad and queries.device.type == "cpu":
        # The CPU's fused kernel takes several times as long as this to find its gradient.
        mixed = attention_weights(queries, keys, mask) @ values
    else:
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask)
    return mixed.transpose(1, 2).flatten(2)


def attention_weights(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
    logits = (queries.contiguous() @ keys.contiguous().transpose(2, 3)).mul_(keys.shape[-1] ** -0.5)
    if mask is not None:
        logits = logits.add_(torch.where(mask, 0.0, -torch.inf).to(logits.dtype))
    return logits.softmax(-1)


class Context(ABC):
    words: Tensor  # (words,) the input at each place
    positions: Tensor  # (words,) how far into its caption each is
    width: int  # the most words that an image has
    traces: dict[str, Tensor] | None = None  # if set, layers leave here what they looked at

    def __init__(self) -> None:
        self.per_image: dict[nn.Module, tuple[Any, ...]] = {}

    @abstractmethod
    def group(self, x: Tensor) -> Tensor:
        """(words, channels) as (images, most words, channels)."""

    @abstractmethod
    def ungroup(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def history(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The keys and values that these words may see, and the mask that keeps each to its own past."""

    @abstractmethod
    def recur(self, lstm: nn.LSTMCell, x: Tensor, initial: LstmState) -> Tensor:
        """Runs an LSTM along each caption, from its image's initial state."""

    def spread(self, x: Tensor) -> Tensor:
        """(images, channels) as (words, channels)."""
        return self.ungroup(x[:, None].expand(-1, self.width, -1))

    def once(self, layer: nn.Module, compute: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Tensors with a row for each image, computed at the first word and kept for the others."""
        if layer not in self.per_image:
            self.per_image[layer] = compute()
        return self.per_image[layer]


class Teaching(Context):
    """Whole captions. Each is given as the words to predict, its end token included."""

    def __init__(
        self, captions: Sequence[Sequence[int] | np.ndarray], owners: Sequence[int], device: torch.device
    ) -> None:
        """`owners` is each caption's image. It does not decrease, and no image is left out."""
        super().__init__()
        self.lengths, self.owners = np.array([len(caption) for caption in captions]), np.asarray(owners, np.int64)
        targets = np.concatenate(captions).astype(np.int64)
        caption = np.repeat(np.arange(len(captions)), self.lengths)
        positions = np.arange(len(targets)) - (self.lengths.cumsum() - self.lengths)[caption]
        words = np.where(positions == 0, START, np.roll(targets, 1))
        counts = np.bincount(self.owners[caption])
        # A CPU compiles a kernel for each new shape, so sizes are rounded up to a few that recur.
        self.count, spare = len(targets), -len(targets) % _ROUND_WORDS
        self.width = -(-max(int(counts.max()), -(-(self.count + spare) // len(counts))) // _ROUND_WIDTH) * _ROUND_WIDTH
        self.shape = (len(counts), self.width)
        taken = (np.arange(self.width) < counts[:, None]).ravel()
        slots = np.concatenate([np.flatnonzero(taken), np.flatnonzero(~taken)[:spare]])
        # An empty slot borrows word 0, and is a caption of its own that nothing else can see.
        filled, member = np.zeros(len(taken), np.int64), -1 - np.arange(len(taken))
        filled[slots], member[taken] = np.arange(len(slots)), caption
        arrays = (*(np.pad(array, (0, spare)) for array in (words, positions)), targets, caption, slots, filled, member)
        self.words, self.positions, self.targets, self.caption, self.slots, self.filled, members = (
            torch.from_numpy(array).to(device, non_blocking=True) for array in arrays
        )
        members = members.view(self.shape)
        self.mask = (members[:, :, None] == members[:, None, :]).tril()[:, None]

    def padded(self, values: Tensor) -> Tensor:
        """`targets` and `caption` cover the captions' words. The states have a few spare rows after those."""
        return functional.pad(values, (0, 0) * (values.ndim - 1) + (0, len(self.words) - self.count))

    def group(self, x: Tensor) -> Tensor:
        return _Gather.apply(x, self.filled, self.slots, None).unflatten(0, self.shape)

    def ungroup(self, x: Tensor) -> Tensor:
        return _Gather.apply(x.flatten(0, 1), self.slots, None, len(self.filled))

    def history(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return keys, values, self.mask

    def recur(self, lstm: nn.LSTMCell, x: Tensor, initial: LstmState) -> Tensor:
        # Longest caption first, so that those still running at each position are a prefix of the batch.
        order = np.argsort(-self.lengths, kind="stable")
        starts = (self.lengths.cumsum() - self.lengths)[order]
        running = [int((self.lengths > position).sum()) for position in range(self.lengths.max())]
        by_position = np.concatenate([starts[:count] + position for position, count in enumerate(running)])
        places, owners = (torch.from_numpy(array).to(x.device) for array in (by_position, self.owners[order]))
        state, outputs = (initial[0][owners], initial[1][owners]), []
        for step in x.index_select(0, places).split(running):
            state = lstm(step, (state[0][: len(step)], state[1][: len(step)]))
            outputs.append(state[0])
        return self.padded(torch.cat(outputs).index_select(0, places.argsort()))


class _Gather(torch.autograd.Function):
    """Rows by index, where no row that matters is taken twice: the gradient is a copy rather than a sum."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, inverse: Tensor | None, count: int | None) -> Tensor:
        ctx.rows, ctx.inverse, ctx.count = rows, inverse, count
        return x.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = gradients
        if ctx.inverse is not None:
            return gradient.index_select(0, ctx.inverse), None, None, None
        spread = gradient.new_zeros(ctx.count, gradient.shape[1]).index_copy_(0, ctx.rows, gradient)
        return spread, None, None, None


class Decoding(Context):
    """One word for each beam. The cache is never reordered: a mask says which entries are a beam's past."""

    def __init__(self, images: int, beams: int, steps: int, device: torch.device) -> None:
        super().__init__()
        self.beams, self.steps, self.step = beams, steps, 0
        self.width = beams
        self.words = torch.full((images * beams,), START, device=device)
        self.positions = torch.zeros_like(self.words)
        self.itself = torch.eye(beams, dtype=torch.bool, device=device)
        self.ancestry = self.itself.repeat(images, 1, 1)  # (images, beams, entries)
        self.per_beam: dict[nn.Module, LstmState] = {}
        self.cache: dict[nn.Module, Tensor] = {}

    def advance(self, words: Tensor, parents: Tensor, kept: Tensor | None = None) -> None:
        """Both are (images, beams): each new beam's word, and the beam that it continues."""
        images = torch.arange(len(words), device=words.device)
        if kept is not None:
            words, parents, images = words[kept], parents[kept], kept
            self.per_image = {
                layer: tuple(None if part is None else part[kept] for part in parts)
                for layer, parts in self.per_image.items()
            }
            self.cache = {layer: self._kept(cache, kept) for layer, cache in self.cache.items()}
        rows = (images[:, None] * self.beams + parents).flatten()
        self.per_beam = {layer: (h[rows], c[rows]) for layer, (h, c) in self.per_beam.items()}
        past = self.ancestry[images[:, None], parents]
        self.ancestry = torch.cat([past, self.itself.expand(len(past), -1, -1)], dim=-1)
        self.step += 1
        self.words = words.flatten()
        self.positions = torch.full_like(self.words, self.step)

    def group(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, self.beams))

    def ungroup(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def history(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if layer not in self.cache:
            images, heads, _, width = keys.shape
            self.cache[layer] = keys.new_empty(images, 2, heads, self.steps * self.beams, width)
        seen = self.cache[layer][..., : (self.step + 1) * self.beams, :]
        seen[:, 0, :, -self.beams :], seen[:, 1, :, -self.beams :] = keys, values
        return seen[:, 0], seen[:, 1], self.ancestry[:, None]

    def recur(self, lstm: nn.LSTMCell, x: Tensor, initial: LstmState) -> Tensor:
        state = self.per_beam.get(lstm) or tuple(part.repeat_interleave(self.beams, 0) for part in initial)
        self.per_beam[lstm] = lstm(x, state)
        return self.per_beam[lstm][0]

    def _kept(self, cache: Tensor, kept: Tensor) -> Tensor:
        used = (self.step + 1) * self.beams
        smaller = cache.new_empty(len(kept), *cache.shape[1:])
        smaller[..., :used, :] = cache[..., :used, :].index_select(0, kept)
        return smaller
