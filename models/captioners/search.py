"""The one decoder: batched beam search, greedy search and sampling, for any model that has a `Stepper`.

A step reads a single number back from the device: how many images are done. The captions are read at the end.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .base import Captioner
from .context import Memory, true_places
from .decoding import Decoding
from .settings import DecodeSettings
from .vocabulary import END, START, UNKNOWN

Member = tuple[Captioner, list[Memory]]  # a model, and what it encoded of the images
_NO_WORD = -1
_BLOCK = 64
# Dropping the images that are done copies the cache, so it waits until they are this share of the batch.
_SHARE_TO_DROP = 1 / 6


class Hypothesis(NamedTuple):
    words: list[int]  # ends with the end token, unless it ran into the length limit
    score: float


class Stepper(Protocol):
    """A model partway through captioning a batch of images, with `beams` captions for each."""

    images: int  # at the start
    beams: int
    device: torch.device
    end: int  # the token that ends a caption

    def log_probabilities(self) -> Tensor:
        """(images * beams, vocabulary) in float32, for each beam's next token."""
        ...

    def advance(self, words: Tensor, parents: Tensor, kept: Tensor | None) -> None:
        """`words` and `parents` are (images, beams): each new beam's token, and the beam that it continues.

        If `kept` is given, only those images stay in the batch.
        """
        ...


class CaptionerStepper:
    """Steps one captioner, or an ensemble, which averages its members' probabilities."""

    end = END

    def __init__(self, members: Sequence[Member], beams: int) -> None:
        _, (memory, *_) = members[0]
        self.members = members
        self.images = memory.images
        self.beams = beams
        self.device = memory.states.device
        self.contexts = [Decoding(self.images, beams, self.device) for _ in members]

    def log_probabilities(self) -> Tensor:
        each = []
        for (model, memories), context in zip(self.members, self.contexts, strict=True):
            logits = model.classify(model.decode(memories, context).words)
            each.append(logits.log_softmax(-1, dtype=torch.float32))
        scores = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        return forbid(scores, self.contexts[0].positions)

    def advance(self, words: Tensor, parents: Tensor, kept: Tensor | None) -> None:
        for context in self.contexts:
            context.advance(words, parents, kept)


def forbid(scores: Tensor, positions: Tensor, score: float = -math.inf) -> Tensor:
    """Rules out, in place, what no caption may hold: the special words, and an end before the first word."""
    scores[:, START].fill_(score)
    scores[:, UNKNOWN].fill_(score)
    scores[:, END].masked_fill_(positions == 0, score)
    return scores


class _Closed(NamedTuple):
    """The captions that one step of beam search finished, still on the device."""

    images: Tensor  # (images,) their places in the first batch
    words: Tensor  # (images, beams, length)
    scores: Tensor  # (images, beams), minus infinity where no caption was finished


@torch.no_grad()
def beam_search(stepper: Stepper, settings: DecodeSettings) -> list[list[Hypothesis]]:
    """Each image's finished captions, best first. It stops once no open beam can overtake the best of them."""
    beams = stepper.beams
    last_step = settings.max_words
    images = torch.arange(stepper.images, device=stepper.device)
    scores = torch.full((stepper.images, beams), -math.inf, device=stepper.device)
    scores[:, 0].fill_(0)  # the beams start alike, so only one of them counts
    best_finished = torch.full_like(scores[:, 0], -math.inf)
    history = images.new_empty(stepper.images, beams, 0)
    closed = []
    for step in range(last_step + 1):
        totals, parents, words = _best_continuations(scores, stepper.log_probabilities())
        rows = torch.arange(len(images), device=stepper.device)[:, None]
        captions = torch.cat([history[rows, parents], words[..., None]], dim=-1)
        ends = words == stepper.end

        # A caption is finished if it ends while it is among the best, or if it meets the length limit.
        closing = ends[:, :beams] | (step == last_step)
        finished = (totals[:, :beams] / (step + 1) ** settings.length_penalty).masked_fill(~closing, -math.inf)
        closed.append(_Closed(images, captions[:, :beams], finished))
        best_finished = torch.maximum(best_finished, finished.amax(1))
        if step == last_step:
            break

        scores, going_on = totals.masked_fill(ends, -math.inf).topk(beams)
        history = captions[rows, going_on]
        most_favourable_length = last_step + 1 if settings.length_penalty > 0 else step + 2
        done = best_finished >= scores[:, 0] / most_favourable_length**settings.length_penalty
        if beams == 1:
            done |= closing[:, 0]
        # So that an image's captions do not depend on when it leaves the batch.
        scores.masked_fill_(done[:, None], -math.inf)

        kept = _images_to_keep(done)
        if kept is not None and not len(kept):
            break
        stepper.advance(words.gather(1, going_on), parents.gather(1, going_on), kept)
        if kept is not None:
            images, scores, best_finished, history = (rows[kept] for rows in (images, scores, best_finished, history))
    return _hypotheses(closed, stepper, settings.max_words)


@torch.no_grad()
def sample(
    stepper: Stepper, max_words: int, temperature: float = 1.0, greedy_first: bool = False
) -> list[list[list[int]]]:
    """A caption for each beam of each image. With `greedy_first`, the first always takes the likeliest word."""
    *_, (drawn, _) = sampling_steps(stepper, max_words, temperature, greedy_first, drop_done=True)
    return drawn_captions(drawn)


def sampling_steps(
    stepper: Stepper, max_words: int, temperature: float, greedy_first: bool, drop_done: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """After each step, the words so far, and which beams have ended. Only with `drop_done` is anything read back."""
    beams = stepper.beams
    images = torch.arange(stepper.images, device=stepper.device)
    same_beam = torch.arange(beams, device=stepper.device)
    drawn = images.new_full((stepper.images, beams, max_words + 1), _NO_WORD)
    ended = torch.zeros_like(drawn[..., 0], dtype=torch.bool)
    for step in range(max_words + 1):
        scores = stepper.log_probabilities()
        words = _draw(scores / temperature).view(-1, beams)
        if greedy_first:
            words[:, 0] = scores[::beams].argmax(-1)
        ends = words == stepper.end
        past_the_limit = ~ends & (step == max_words)
        drawn[images, :, step] = words.masked_fill(ended | past_the_limit, _NO_WORD)
        ended |= ends
        yield drawn, ended
        if step == max_words:
            break

        kept = _images_to_keep(ended.all(1)) if drop_done else None
        if kept is not None and not len(kept):
            break
        stepper.advance(words, same_beam.expand_as(words), kept)
        if kept is not None:
            images, ended = images[kept], ended[kept]


def drawn_captions(drawn: Tensor) -> list[list[list[int]]]:
    """From the words of `sampling_steps`, each image's captions."""
    return [[[word for word in caption if word != _NO_WORD] for caption in image] for image in drawn.tolist()]


def _images_to_keep(done: Tensor) -> Tensor | None:
    """The images that are not done, or none if it is not yet worth dropping the others."""
    done_count = int(done.sum())
    if done_count <= _SHARE_TO_DROP * len(done):
        return None
    return true_places(~done, len(done) - done_count)


def _best_continuations(scores: Tensor, log_probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's best next steps, best first: their total scores, the beams that they continue, and their words.

    Each beam has one end token, so twice the beam's width always holds enough that go on.
    """
    images, beams = scores.shape
    word_scores, words = _top(log_probabilities, beams + 1)
    words_per_beam = words.shape[1]
    totals = (scores.view(-1, 1) + word_scores).view(images, -1)
    totals, chosen = totals.topk(beams * min(2, words_per_beam))
    return totals, chosen // words_per_beam, words.view(images, -1).gather(1, chosen)


def _hypotheses(closed: list[_Closed], stepper: Stepper, max_words: int) -> list[list[Hypothesis]]:
    found: list[list[Hypothesis]] = [[] for _ in range(stepper.images)]
    for step in closed:
        for image, captions, scores in zip(*(tensor.tolist() for tensor in step), strict=True):
            for words, score in zip(captions, scores, strict=True):
                if math.isfinite(score):
                    found[image].append(Hypothesis(words if words[-1] == stepper.end else words[:max_words], score))
    return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score) for hypotheses in found]


def _draw(logits: Tensor) -> Tensor:
    """A word for each row, from one random number. `multinomial` takes one for every word of the vocabulary."""
    cumulative = logits.softmax(-1).cumsum(-1)
    draws = torch.rand(len(logits), 1, device=logits.device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, draws, right=True).clamp(max=logits.shape[1] - 1)


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` along each row. Finding the best blocks of words first is several times faster on a long vocabulary."""
    rows, words = scores.shape
    if words < 4 * count * _BLOCK:
        return scores.topk(min(count, words))
    words_in_blocks = words // _BLOCK * _BLOCK
    block_maxima = scores[:, :words_in_blocks].view(rows, -1, _BLOCK).amax(-1)
    best_blocks = block_maxima.topk(count).indices
    in_best_blocks = best_blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=scores.device)
    after_last_block = torch.arange(words_in_blocks, words, device=scores.device).expand(rows, -1)
    candidates = torch.cat([in_best_blocks.flatten(1), after_last_block], dim=1)
    values, chosen = scores.gather(1, candidates).topk(count)
    return values, candidates.gather(1, chosen)
