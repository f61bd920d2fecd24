"""Train captions that CLIP finds for a picture, and the words that they agree on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

WORDS = 24
# Some captions are near every picture. Each is marked down by this share of its cosine to its nearest few.
_HANDICAP, _NEAREST, _MOST_PICTURES = 0.75, 32, 8192
# In standard deviations of the cosines, whose spread differs from one CLIP to another.
_TEMPERATURE = 0.35
_BLOCK = 256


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
        pictures, others = torch.from_numpy(images[:_MOST_PICTURES]), image_owners[:_MOST_PICTURES]
        handicaps, variances = [], []
        for start in range(0, len(embeddings), _BLOCK):
            cosines = torch.from_numpy(embeddings[start : start + _BLOCK]).float() @ pictures.T
            variances.append(cosines.var(correction=0))
            cosines.masked_fill_(torch.from_numpy(owners[start : start + _BLOCK, None] == others), 0)
            handicaps.append(_HANDICAP * cosines.topk(min(_NEAREST, len(pictures))).values.mean(1))
        temperature = _TEMPERATURE * torch.stack(variances).mean(0, keepdim=True).sqrt().clamp(min=1e-3)
        return cls(embeddings.astype(np.float16), words, owners, torch.cat(handicaps).numpy(), temperature.numpy())

    def common_words(self, images: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """(images, WORDS, 2): the words most typical of each picture's captions, and the share of them that has each.

        Captions count by a softmax of their cosine to the picture. A picture's own never count.
        """
        captions, users, starts, rarity = self._tables
        found = []
        for start in range(0, len(images), _BLOCK):
            block = slice(start, start + _BLOCK)
            scores = (torch.from_numpy(images[block]) @ captions.T).sub_(torch.from_numpy(self.handicaps))
            scores.div_(float(self.temperature[0]))
            scores.masked_fill_(torch.from_numpy(owners[block, None] == self.owners), -torch.inf)
            weights = scores.softmax(1).nan_to_num_().T.contiguous()
            shares = torch.nn.functional.embedding_bag(users, weights, starts, mode="sum").T
            chosen = (shares * rarity).argsort(descending=True, stable=True)[:, :WORDS]
            found.append(torch.stack([chosen.float(), shares.gather(1, chosen)], -1))
        return torch.cat(found).numpy()

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The embeddings in float32; the captions that use each word, and where each word's start; its rarity."""
        count, (rows, columns) = len(self.words), self.words.nonzero()
        pairs = torch.from_numpy(self.words[rows, columns].astype(np.int64) * count + rows).unique()
        uses = (pairs // count).bincount(minlength=WORDS)
        rarity = (count / uses.clamp(min=1)).log()
        return torch.from_numpy(self.embeddings).float(), pairs % count, uses.cumsum(0) - uses, rarity


def owner_numbers(keys: list[str]) -> np.ndarray:
    return np.array([int(key[:15], 16) for key in keys], np.int64)
