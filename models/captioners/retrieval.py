"""Train captions that CLIP finds for a picture, and the words that they agree on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

WORDS = 24
# Some captions are near every picture. Each is marked down by this share of its cosine to its nearest few.
_HANDICAP = 0.75
_NEAREST = 32
_MOST_PICTURES = 8192
# In standard deviations of the cosines, whose spread differs from one CLIP to another.
_TEMPERATURE = 0.35
_BLOCK = 256


class _InvertedIndex(NamedTuple):
    captions: Tensor  # the captions that use word 0, then those that use word 1, and so on
    starts: Tensor  # (words,) where each word's captions start
    idf: Tensor  # (words,) inverse document frequency


@dataclass(frozen=True)
class CaptionIndex:
    embeddings: np.ndarray  # (captions, width) float16
    words: np.ndarray  # (captions, longest) word ids, padded with 0
    owners: np.ndarray  # (captions,) a number for each caption's picture, from the hash of its bytes
    handicaps: np.ndarray  # (captions,)
    temperature: np.ndarray  # (1,)

    @classmethod
    def fit(
        cls, embeddings: np.ndarray, words: np.ndarray, owners: np.ndarray, images: np.ndarray, image_owners: np.ndarray
    ) -> "CaptionIndex":
        """`images` are embeddings of train pictures, in a random order."""
        pictures = torch.from_numpy(images[:_MOST_PICTURES])
        picture_owners = image_owners[:_MOST_PICTURES]
        handicaps, variances = [], []
        for start in range(0, len(embeddings), _BLOCK):
            block = slice(start, start + _BLOCK)
            cosines = torch.from_numpy(embeddings[block]).float() @ pictures.T
            variances.append(cosines.var(correction=0))
            is_own_picture = torch.from_numpy(owners[block, None] == picture_owners)
            nearest = cosines.masked_fill_(is_own_picture, 0).topk(min(_NEAREST, len(pictures))).values
            handicaps.append(_HANDICAP * nearest.mean(1))
        deviation = torch.stack(variances).mean(0, keepdim=True).sqrt()
        temperature = _TEMPERATURE * deviation.clamp(min=1e-3)
        return cls(embeddings.astype(np.float16), words, owners, torch.cat(handicaps).numpy(), temperature.numpy())

    def common_words(self, images: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """(images, WORDS, 2): the words most typical of each picture's captions, and the share that has each.

        Captions count by a softmax of their cosine to the picture. A picture's own never count.
        """
        index = self._inverted_index
        found = []
        for start in range(0, len(images), _BLOCK):
            block = slice(start, start + _BLOCK)
            scores = torch.from_numpy(images[block]) @ self._float_embeddings.T
            scores.sub_(torch.from_numpy(self.handicaps)).div_(float(self.temperature[0]))
            is_own_caption = torch.from_numpy(owners[block, None] == self.owners)
            weights = scores.masked_fill_(is_own_caption, -torch.inf).softmax(1).nan_to_num_()
            # For each word, the total weight of the captions that use it.
            shares = functional.embedding_bag(index.captions, weights.T.contiguous(), index.starts, mode="sum").T
            typical = (shares * index.idf).argsort(descending=True, stable=True)[:, :WORDS]
            found.append(torch.stack([typical.float(), shares.gather(1, typical)], -1))
        return torch.cat(found).numpy()

    @cached_property
    def _float_embeddings(self) -> Tensor:
        return torch.from_numpy(self.embeddings).float()

    @cached_property
    def _inverted_index(self) -> _InvertedIndex:
        caption_count = len(self.words)
        captions, positions = self.words.nonzero()
        words = self.words[captions, positions].astype(np.int64)
        # One number for each pair of a word and a caption, so that sorting orders them by word.
        pairs = torch.from_numpy(words * caption_count + captions).unique()
        frequencies = (pairs // caption_count).bincount(minlength=WORDS)
        starts = frequencies.cumsum(0) - frequencies
        return _InvertedIndex(pairs % caption_count, starts, (caption_count / frequencies.clamp(min=1)).log())


def owner_numbers(keys: list[str]) -> np.ndarray:
    return np.array([int(key[:15], 16) for key in keys], np.int64)
