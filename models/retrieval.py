"""Train captions that CLIP finds for a picture, and the words that they agree on."""

from dataclasses import dataclass

import numpy as np
import torch

NEIGHBOURS, WORDS = 48, 24
_BLOCK = 512


@dataclass(frozen=True)
class CaptionIndex:
    embeddings: np.ndarray  # (captions, width) float16
    words: np.ndarray  # (captions, longest) word ids, padded with 0
    owners: np.ndarray  # (captions,) a number for each caption's picture, from the hash of its bytes

    def nearest(self, images: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """(images, NEIGHBOURS) captions, nearest first, and never a picture's own. Too few are padded with -1."""
        captions, found = torch.from_numpy(self.embeddings).float(), []
        for start in range(0, len(images), _BLOCK):
            block = slice(start, start + _BLOCK)
            cosines = torch.from_numpy(images[block]) @ captions.T
            cosines.masked_fill_(torch.from_numpy(owners[block, None] == self.owners), -torch.inf)
            best, places = cosines.topk(min(NEIGHBOURS, len(captions)))
            found.append(places.masked_fill(best.isinf(), -1).numpy())
        return np.concatenate(found)

    def common_words(self, neighbours: np.ndarray) -> np.ndarray:
        """(images, WORDS, 2): the words most typical of the nearest captions, and the share of them that has each."""
        size = max(int(self.words.max()) + 1, WORDS)
        distinct = np.sort(self.words, axis=1)
        distinct[:, 1:][distinct[:, 1:] == distinct[:, :-1]] = 0
        rarity = np.log(len(distinct) / np.maximum(np.bincount(distinct.ravel(), minlength=size), 1))
        result = np.zeros((len(neighbours), WORDS, 2), np.float32)
        for row, nearest in enumerate(neighbours):
            nearest = nearest[nearest >= 0]
            weights = 1 / np.sqrt(np.arange(len(nearest)) + 4)
            shares = np.bincount(distinct[nearest].ravel(), np.repeat(weights, distinct.shape[1]), size)
            shares[0] = 0
            chosen = np.argsort(-shares * rarity, kind="stable")[:WORDS]
            result[row, :, 0], result[row, :, 1] = chosen, shares[chosen] / max(weights.sum(), 1e-9)
        return result


def owner_numbers(keys: list[str]) -> np.ndarray:
    return np.array([int(key[:15], 16) for key in keys], np.int64)
