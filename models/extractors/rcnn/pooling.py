"""Crops regions out of a feature map, with the results of torchvision's `roi_pool` and `roi_align`.

On a CPU those go value by value, and these move whole channel vectors. Maps are (height, width, channels)
and boxes are in cells. Crops come `batch` boxes at a time, as (boxes, size, size, channels).
"""

from collections.abc import Iterator

import torch
from torch import Tensor


def max_crops(cells: Tensor, boxes: Tensor, size: int, batch: int) -> Iterator[Tensor]:
    """RoIPool. The maximum under every window is computed once, and each bin looks its own up."""
    height, width, channels = cells.shape
    x1, y1, x2, y2 = (boxes.double() + 0.5).floor().float().unbind(1)
    y, h = (part[:, :, None] for part in _bins(y1, y2, size, height))
    x, w = (part[:, None, :] for part in _bins(x1, x2, size, width))
    maxima = _window_maxima(cells, max(int(h.max()), 1), max(int(w.max()), 1))
    places = (((h * maxima.shape[1] + w) * height + y) * width + x) * (h * w > 0)
    for part in places.split(batch):
        yield maxima.view(-1, channels).index_select(0, part.flatten()).unflatten(0, part.shape)


def _bins(first: Tensor, last: Tensor, size: int, length: int) -> tuple[Tensor, Tensor]:
    """Each bin's start and extent along one axis: (boxes, size)."""
    # A GPU divides by a scalar through its reciprocal, which moves some edges across a whole number.
    step = (last - first + 1).clamp(min=1) / torch.full_like(first, size)
    edges = step[:, None] * torch.arange(size + 1, device=step.device)
    start = (edges[:, :-1].floor() + first[:, None]).clamp(0, length).long()
    end = (edges[:, 1:].ceil() + first[:, None]).clamp(0, length).long()
    return start, end - start


def _window_maxima(cells: Tensor, tallest: int, widest: int) -> Tensor:
    """[h, w, y, x] covers h rows from y and w columns from x. [0, 0, 0, 0] is the zero of an empty bin."""
    maxima = cells.new_empty(tallest + 1, widest + 1, *cells.shape)
    maxima[0, 0, 0, 0] = 0
    maxima[1, 1] = cells
    for w in range(1, widest):
        torch.maximum(maxima[1, w, :, :-w], cells[:, w:], out=maxima[1, w + 1, :, :-w])
    for h in range(1, tallest):
        torch.maximum(maxima[h, 1:, :-h], maxima[1, 1:, h:], out=maxima[h + 1, 1:, :-h])
    return maxima


def aligned_crops(cells: Tensor, boxes: Tensor, size: int, batch: int, samples: int, centred: bool) -> Iterator[Tensor]:
    """RoIAlign. Sampling and averaging are linear along each axis, so a crop is two matrix products."""
    height, width, channels = cells.shape
    x1, y1, x2, y2 = (boxes - 0.5 * centred).unbind(1)
    down = _shares(y1, y2, size, height, samples, centred).to(cells.dtype)
    across = _shares(x1, x2, size, width, samples, centred).to(cells.dtype)
    for rows, columns in zip(down.split(batch), across.split(batch), strict=True):
        strips = rows.flatten(0, 1) @ cells.flatten(1)
        yield columns[:, None] @ strips.view(len(rows), size, width, channels)


def _shares(first: Tensor, last: Tensor, size: int, length: int, samples: int, centred: bool) -> Tensor:
    """How much each cell along one axis gives to each bin: (boxes, size, length)."""
    step = ((last - first).clamp(min=0 if centred else 1) / size)[:, None, None]
    count = torch.full_like(step, samples) if samples > 0 else step.ceil()
    bins, ranks, cells = (torch.arange(n).to(step) for n in (size, int(count.max()), length))
    points = first[:, None, None] + step * (bins[:, None] + (ranks + 0.5) / count.clamp(min=1))
    weights = ((ranks < count) & (points >= -1) & (points <= length)) / count.clamp(min=1)
    nearness = (1 - (points.clamp(0, length - 1)[..., None] - cells).abs()).clamp(min=0)
    return (weights[..., None] * nearness).sum(2)
