"""The one decoder: batched, cached beam search, greedy search and sampling, for one model or an ensemble."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .base import Captioner
from .context import Decoding, Memory
from .settings import DecodeSettings
from .vocabulary import END, START, UNKNOWN

Member = tuple[Captioner, list[Memory]]  # a model, and what it encoded of the images
_BLOCK = 64


class Hypothesis(NamedTuple):
    words: list[int]  # ends with END, unless it ran into the length limit
    score: float


def forbid(scores: Tensor, positions: Tensor, score: float = -math.inf) -> Tensor:
    """Rules out, in place, what no caption may hold: the special words, and an end before the first word."""
    scores[:, START] = scores[:, UNKNOWN] = score
    scores[:, END].masked_fill_(positions == 0, score)
    return scores


class _Stepper:
    """Gives the log-probabilities of each beam's next word. An ensemble averages its members' probabilities."""

    def __init__(self, members: Sequence[Member], beams: int, max_words: int) -> None:
        self.models = [model for model, _ in members]
        self.memories = [memories for _, memories in members]
        self.images, self.device = self.memories[0][0].images, self.memories[0][0].states.device
        self.contexts = [Decoding(self.images, beams, max_words + 1, self.device) for _ in members]

    def log_probabilities(self) -> Tensor:
        each = [
            model.classify(model.decode(memories, context).words).log_softmax(-1, dtype=torch.float32)
            for model, memories, context in zip(self.models, self.memories, self.contexts, strict=True)
        ]
        scores = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        return forbid(scores, self.contexts[0].positions)

    def advance(self, words: Tensor, parents: Tensor, done: Tensor) -> Tensor:
        """Returns the images that stay. Dropping those that are done copies the cache, so it waits for a few."""
        kept = (~done).nonzero()[:, 0] if int(done.sum()) * 6 > len(done) else None
        for context in self.contexts:
            context.advance(words, parents, kept)
        return torch.arange(len(done), device=done.device) if kept is None else kept


@torch.no_grad()
def beam_search(members: Sequence[Member], settings: DecodeSettings) -> list[list[Hypothesis]]:
    """Each image's finished captions, best first. It stops once no open beam can overtake the best of them."""
    beams, limit, penalty = settings.beam, settings.max_words, settings.length_penalty
    stepper = _Stepper(members, beams, limit)
    images = torch.arange(stepper.images, device=stepper.device)
    scores = torch.full((len(images), beams), -math.inf, device=images.device)
    scores[:, 0] = 0
    best, history = torch.full_like(scores[:, 0], -math.inf), images.new_empty(len(images), beams, 0)
    finished: list[list[Hypothesis]] = [[] for _ in images]
    for step in range(limit + 1):
        following, words = _top(stepper.log_probabilities(), beams + 1)
        # Each beam has one end token, so twice the beam's width always holds enough that go on.
        totals, chosen = (
            (scores.view(-1, 1) + following).view(len(images), -1).topk(min(2 * beams, beams * words.shape[1]))
        )
        parents, words = chosen // words.shape[1], words.view(len(images), -1).gather(1, chosen)
        rows, ends = torch.arange(len(images), device=images.device)[:, None], words == END
        closing = (ends | (step == limit)) & totals.isfinite()
        closing[:, beams:] = False
        ranked = totals / (step + 1) ** penalty
        best = torch.maximum(best, ranked.masked_fill(~closing, -math.inf).amax(1))
        row, column = closing.nonzero().unbind(1)
        closed = (images[row], history[row, parents[row, column]], ends[row, column], ranked[row, column])
        for image, before, ended, score in zip(*(part.tolist() for part in closed), strict=True):
            finished[image].append(Hypothesis([*before, END] if ended else before, score))
        scores, going_on = totals.masked_fill(ends, -math.inf).topk(beams)
        parents, words = parents.gather(1, going_on), words.gather(1, going_on)
        done = best >= scores[:, 0] / (limit + 1 if penalty > 0 else step + 2) ** penalty
        done |= closing[:, 0] & (beams == 1)
        if step == limit or done.all():
            break
        history = torch.cat([history[rows, parents], words[..., None]], dim=-1)
        scores[done] = -math.inf  # so that an image's captions do not depend on when it leaves the batch
        kept = stepper.advance(words, parents, done)
        images, scores, best, history = images[kept], scores[kept], best[kept], history[kept]
    return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in finished]


@torch.no_grad()
def sample(
    members: Sequence[Member],
    count: int,
    max_words: int,
    temperature: float = 1.0,
    greedy_first: bool = False,
) -> list[list[list[int]]]:
    """`count` captions for each image. With `greedy_first`, the first always takes the likeliest word."""
    stepper = _Stepper(members, count, max_words)
    images = torch.arange(stepper.images, device=stepper.device)
    drawn = images.new_full((len(images), count, max_words + 1), START)
    ended = torch.zeros_like(drawn[..., 0], dtype=torch.bool)
    for step in range(max_words + 1):
        scores = stepper.log_probabilities()
        running = (scores / temperature).softmax(-1).cumsum(-1)
        # One draw a word, where `multinomial` makes one for every word of the vocabulary.
        draws = torch.rand(len(running), 1, device=running.device) * running[:, -1:]
        words = torch.searchsorted(running, draws, right=True).clamp(max=running.shape[1] - 1).view(-1, count)
        if greedy_first:
            words[:, 0] = scores[::count].argmax(-1)
        drawn[images, :, step] = words.masked_fill(ended | ((step == max_words) & (words != END)), START)
        ended |= words == END
        if step == max_words or ended.all():
            break
        kept = stepper.advance(words, torch.arange(count, device=words.device).expand_as(words), ended.all(1))
        images, ended = images[kept], ended[kept]
    return [[[word for word in caption if word != START] for caption in image] for image in drawn.tolist()]


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` along each row. Finding the best blocks first is several times faster on a long vocabulary."""
    rows, words = scores.shape
    if words < 4 * count * _BLOCK:
        return scores.topk(min(count, words))
    whole = words // _BLOCK * _BLOCK
    blocks = scores[:, :whole].view(rows, -1, _BLOCK).amax(-1).topk(count).indices
    inside = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=scores.device)).flatten(1)
    places = torch.cat([inside, torch.arange(whole, words, device=scores.device).expand(rows, -1)], dim=1)
    values, chosen = scores.gather(1, places).topk(count)
    return values, places.gather(1, chosen)
