"""The layout for training: every word of every caption at once, each given the true words before it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..device import to_device
from .context import Context, LstmState
from .vocabulary import START

# Each new shape costs a CPU a compiled kernel and a GPU a recorded graph, so sizes are rounded up to a few that recur.
# These are the steps for the number of words, and for the size of an image's group.
_CPU_STEPS = (32, 8)
_GPU_STEPS = (128, 32)


class TeacherForcing(Context):
    """Whole captions. Each is given as the words to predict, its end token included.

    The first `count` rows of the states are the captions' words. A few spare rows follow, to round the size up.
    """

    def __init__(
        self, captions: Sequence[Sequence[int] | np.ndarray], owners: Sequence[int], device: torch.device
    ) -> None:
        """`owners` is each caption's image. It does not decrease, and no image is left out."""
        super().__init__()
        words_step, group_step = _CPU_STEPS if device.type == "cpu" else _GPU_STEPS
        self.device = device
        self.owners = np.asarray(owners, np.int64)
        self.lengths = np.array([len(caption) for caption in captions])
        self.starts = self.lengths.cumsum() - self.lengths

        targets = np.concatenate(captions).astype(np.int64)
        caption_of_word = np.repeat(np.arange(len(captions)), self.lengths)
        positions = np.arange(len(targets)) - self.starts[caption_of_word]
        previous_words = np.where(positions == 0, START, np.roll(targets, 1))
        self.count = len(targets)
        self.rows = rows = round_up(self.count, words_step)
        spare_rows = rows - self.count

        words_per_image = np.bincount(self.owners[caption_of_word])
        self.images = len(words_per_image)
        fullest_image = int(words_per_image.max())
        even_share = math.ceil(rows / self.images)
        self.group_size = round_up(max(fullest_image, even_share), group_step)

        # A slot is a place in the grouped layout. The spare rows take the first slots that no word needs.
        holds_word = (np.arange(self.group_size) < words_per_image[:, None]).ravel()
        slot_of_row = np.concatenate([np.flatnonzero(holds_word), np.flatnonzero(~holds_word)[:spare_rows]])
        # An empty slot borrows row 0. It counts as a caption of its own, so that nothing else can see it.
        row_of_slot = np.zeros(len(holds_word), np.int64)
        row_of_slot[slot_of_row] = np.arange(rows)
        caption_of_slot = -1 - np.arange(len(holds_word))
        caption_of_slot[holds_word] = caption_of_word

        self.words = self.as_rows(previous_words)
        self.positions = self.as_rows(positions)
        self.targets = self.as_rows(targets)
        self.slot_of_row = to_device(slot_of_row, device)
        self.row_of_slot = to_device(row_of_slot, device)
        slots = to_device(caption_of_slot, device).view(self.images, self.group_size)
        same_caption = slots[:, :, None] == slots[:, None, :]
        self.causal_mask = same_caption.tril()[:, None]

    def as_rows(self, values: np.ndarray) -> Tensor:
        """From a value for each word, to a tensor on the device with zeros for the spare rows."""
        padded = np.zeros(self.rows, values.dtype)
        padded[: self.count] = values
        return to_device(padded, self.device)

    def group(self, x: Tensor) -> Tensor:
        slots = _RowsToSlots.apply(x, self.row_of_slot, self.slot_of_row)
        return slots.unflatten(0, (self.images, self.group_size))

    def ungroup(self, x: Tensor) -> Tensor:
        return _SlotsToRows.apply(x.flatten(0, 1), self.slot_of_row)

    def history(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return keys, values, self.causal_mask

    def recur(self, lstm: nn.LSTMCell, x: Tensor, initial: LstmState) -> Tensor:
        # Longest caption first, so that those still running at each position are a prefix of the batch.
        order = np.argsort(-self.lengths, kind="stable")
        starts = self.starts[order]
        running = [int((self.lengths > position).sum()) for position in range(self.lengths.max())]
        rows_by_position = np.concatenate([starts[:count] + position for position, count in enumerate(running)])
        rows = to_device(rows_by_position, x.device)
        owners = to_device(self.owners[order], x.device)

        hidden, cell = (state[owners] for state in initial)
        outputs = []
        for words in x.index_select(0, rows).split(running):
            hidden, cell = lstm(words, (hidden[: len(words)], cell[: len(words)]))
            outputs.append(hidden)
        in_order = torch.cat(outputs).index_select(0, rows.argsort())
        return functional.pad(in_order, (0, 0, 0, self.rows - self.count))


def round_up(number: int, step: int) -> int:
    return math.ceil(number / step) * step


class _RowsToSlots(torch.autograd.Function):
    """`index_select`, whose gradient is a plain copy here rather than a sum, since empty slots affect nothing."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, row_of_slot: Tensor, slot_of_row: Tensor) -> Tensor:
        ctx.slot_of_row = slot_of_row
        return rows.index_select(0, row_of_slot)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0].index_select(0, ctx.slot_of_row), None, None


class _SlotsToRows(torch.autograd.Function):
    """`index_select`, whose gradient is a plain copy here rather than a sum, since no slot is taken twice."""

    @staticmethod
    def forward(ctx: Any, slots: Tensor, slot_of_row: Tensor) -> Tensor:
        ctx.slot_of_row = slot_of_row
        ctx.shape = slots.shape
        return slots.index_select(0, slot_of_row)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,) = gradients
        return gradient.new_zeros(ctx.shape).index_copy_(0, ctx.slot_of_row, gradient), None
