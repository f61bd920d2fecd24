"""The layout for search: one new word for each beam, and a cache of the earlier words' keys and values."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .context import Context, LstmState
from .vocabulary import START

# The cache grows by this many words at a time. A CPU multiplies by a whole tensor much faster than by a part of one.
_GROWTH = 4


class Decoding(Context):
    """The cache is never reordered when beams change places: a mask says which of its entries are a beam's past."""

    def __init__(self, images: int, beams: int, device: torch.device) -> None:
        super().__init__()
        self.beams = self.group_size = beams
        self.step = 0
        self.words = torch.full((images * beams,), START, device=device)
        self.positions = torch.zeros_like(self.words)
        self.own_entry = torch.eye(beams, dtype=torch.bool, device=device)
        self.ancestry = self.own_entry.repeat(images, 1, 1)  # (images, beams, cache entries)
        self.lstm_states: dict[nn.Module, LstmState] = {}
        self.cache: dict[nn.Module, Tensor] = {}  # (keys and values, images, heads, entries, head width)

    def advance(self, words: Tensor, parents: Tensor, kept: Tensor | None = None) -> None:
        """`words` and `parents` are (images, beams): each new beam's word, and the beam that it continues.

        If `kept` is given, only those images stay in the batch.
        """
        if kept is None:
            images = torch.arange(len(words), device=words.device)
        else:
            images = kept
            words = words[kept]
            parents = parents[kept]
            self._keep_images(kept)
        rows = (images[:, None] * self.beams + parents).flatten()
        self.lstm_states = {lstm: (hidden[rows], cell[rows]) for lstm, (hidden, cell) in self.lstm_states.items()}
        past = self.ancestry[images[:, None], parents]
        self.ancestry = torch.cat([past, self.own_entry.expand(len(past), -1, -1)], dim=-1)
        self.step += 1
        self.words = words.flatten()
        self.positions = torch.full_like(self.words, self.step)

    def group(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, self.beams))

    def ungroup(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def history(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if layer not in self.cache:
            images, heads, _, head_width = keys.shape
            self.cache[layer] = keys.new_empty(2, images, heads, 0, head_width)
        start = self.step * self.beams
        if start == self.cache[layer].shape[3]:
            self.cache[layer] = functional.pad(self.cache[layer], (0, 0, 0, _GROWTH * self.beams))
        all_keys, all_values = self.cache[layer].unbind()
        all_keys[:, :, start : start + self.beams] = keys
        all_values[:, :, start : start + self.beams] = values
        return all_keys, all_values, self.ancestry[:, None]

    def recur(self, lstm: nn.LSTMCell, x: Tensor, initial: LstmState) -> Tensor:
        if lstm not in self.lstm_states:
            self.lstm_states[lstm] = (self.spread(initial[0]), self.spread(initial[1]))
        hidden, cell = lstm(x, self.lstm_states[lstm])
        self.lstm_states[lstm] = (hidden, cell)
        return hidden

    def _keep_images(self, kept: Tensor) -> None:
        for layer, tensors in self.per_image.items():
            self.per_image[layer] = tuple(None if tensor is None else tensor[kept] for tensor in tensors)
        self.cache = {layer: cache.index_select(1, kept) for layer, cache in self.cache.items()}
