"""The text being scored: checked and tokenised once, in the forms that the metrics need."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from .errors import MetricError
from .ngrams import Overlap, find_overlaps
from .sentences import Batch, Runs, Sentences, Vocabulary
from .tokenizer import tokenize


@dataclass(frozen=True)
class Corpus:
    """Tokenised captions. `candidates` holds one for each image, for one system after another."""

    candidates: list[str]
    references: list[str]
    groups: Runs
    known_words: Mapping[str, int]
    """The numbering that a fixed IDF uses, if there is one."""

    @cached_property
    def images(self) -> np.ndarray:
        return np.arange(len(self.candidates)) % len(self.groups)

    def items(self) -> Iterator[tuple[str, list[str]]]:
        """Each candidate with its references."""
        for candidate, image in zip(self.candidates, self.images, strict=True):
            start = self.groups.starts[image]
            yield candidate, self.references[start : start + self.groups.lengths[image]]

    @cached_property
    def fields(self) -> Batch:
        """Split at each space, as the COCO tool's ROUGE-L does: "1 1/2" is one token, and so is ""."""
        candidates, references, _ = self._encoded
        return Batch(candidates, self.images, references, self.groups)

    @cached_property
    def words(self) -> Batch:
        """Split at any white space, as its BLEU and CIDEr do. Only the distinct fields are split again."""
        candidates, references, distinct = self._encoded
        words = Vocabulary(self.known_words).encode(distinct)
        return Batch(candidates.expand(words), self.images, references.expand(words), self.groups)

    @cached_property
    def overlaps(self) -> list[Overlap]:
        return find_overlaps(self.words)

    @cached_property
    def _encoded(self) -> tuple[Sentences, Sentences, list[str]]:
        fields = Vocabulary({})
        return fields.encode(self.candidates, " "), fields.encode(self.references, " "), list(fields.ids)


def _is_list(value: object) -> bool:
    """A string or a dict would be scored letter by letter, or by its keys."""
    return type(value) is list or (isinstance(value, Sized) and not isinstance(value, str | Mapping))


def prepare_captions(captions: Sequence[str], tokenized: bool) -> list[str]:
    if not _is_list(captions):
        raise MetricError(f"Captions must come as a list of strings, not as a {type(captions).__name__}.")
    for caption in captions:
        if not isinstance(caption, str):
            raise MetricError(f"A caption must be a string, but one is {caption!r}.")
    return list(captions) if tokenized else tokenize(captions)


def prepare_references(references: Sequence[Sequence[str]], tokenized: bool) -> tuple[list[str], Runs]:
    """All references in one list, and how they divide among the images."""
    if not _is_list(references) or not all(map(_is_list, references)):
        raise MetricError("References must be a list with a list of strings for each image: [[first, second], ...].")
    groups = Runs.of(references)
    if not len(groups):
        raise MetricError("There are no images to score. Give at least one, with its references.")
    if not groups.lengths.all():
        raise MetricError(f"The image at index {groups.lengths.argmin()} has no references. Leave it out.")
    return prepare_captions(list(chain.from_iterable(references)), tokenized), groups
