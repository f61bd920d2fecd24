"""How a batch is laid out. Every captioner is written once, against this interface, for training and for search.

States are packed as (words, width), with no padding. For attention, the words of each image are grouped, so that an
image is encoded once however many captions or beams it has. There are two kinds of `Context`: `TeacherForcing` holds
whole captions, and `Decoding` holds one new word for each beam, and a cache of keys and values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

LstmState = tuple[Tensor, Tensor]  # the hidden state and the cell state


class Memory(NamedTuple):
    """A sequence of items, such as regions or patches, for each image. The sequences are packed end to end."""

    states: Tensor  # (items, width)
    images: int
    present: Tensor | None = None  # (images, longest) booleans, unless all have the same length

    def grouped(self, states: Tensor) -> Tensor:
        """(items, channels) as (images, longest, channels), padded with zeros."""
        if self.present is None:
            return states.unflatten(0, (self.images, -1))
        padded = states.new_zeros(self.present.numel(), states.shape[-1])
        padded.index_copy_(0, true_places(self.present, len(states)), states)
        return padded.unflatten(0, self.present.shape)

    def packed(self, grouped: Tensor) -> Tensor:
        """The inverse of `grouped`."""
        rows = grouped.flatten(0, 1)
        if self.present is None:
            return rows
        return rows.index_select(0, true_places(self.present, len(self.states)))

    @property
    def mask(self) -> Tensor | None:
        """For attention to these items."""
        return None if self.present is None else self.present[:, None, None]


def true_places(flags: Tensor, count: int) -> Tensor:
    """Where the `count` true values of the flattened `flags` are. `nonzero` would wait for the device to count them."""
    return flags.flatten().to(torch.uint8).argsort(descending=True, stable=True)[:count]


class Context(ABC):
    words: Tensor  # (words,) the input at each place
    positions: Tensor  # (words,) how far into its caption each is
    group_size: int  # the number of rows that each image has once they are grouped
    traces: dict[str, Tensor] | None = None  # if set, layers leave here what they looked at

    def __init__(self) -> None:
        self.per_image: dict[nn.Module, tuple[Any, ...]] = {}

    @abstractmethod
    def group(self, x: Tensor) -> Tensor:
        """(words, channels) as (images, group size, channels)."""

    @abstractmethod
    def ungroup(self, x: Tensor) -> Tensor:
        """The inverse of `group`."""

    @abstractmethod
    def history(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The keys and values that these words may see, and the causal mask that keeps each to its own past.

        The keys and values may go on beyond the end of the mask, with zeros.
        """

    @abstractmethod
    def recur(self, lstm: nn.LSTMCell, x: Tensor, initial: LstmState) -> Tensor:
        """Runs an LSTM along each caption, from its image's initial state."""

    def spread(self, x: Tensor) -> Tensor:
        """(images, channels) as (words, channels): each word gets its image's row."""
        return self.ungroup(x[:, None].expand(-1, self.group_size, -1))

    def once(self, layer: nn.Module, compute: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Tensors with a row for each image, computed at the first word and kept for the others."""
        if layer not in self.per_image:
            self.per_image[layer] = compute()
        return self.per_image[layer]
