"""Decoding with a pretrained captioner, in which a picture's beams share one row and one copy of the prefix."""

import math

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from .captioner import VlmCaptioner


class VlmStepper:
    """The cache is only ever appended to. Each beam has a mask of the entries that are its own past.

    So the prefix is computed once a picture, and choosing among the beams reorders those masks and not the cache.
    """

    def __init__(self, model: VlmCaptioner, prefix: np.ndarray, images: Tensor, beams: int) -> None:
        """`images` has each picture's tokens: (pictures, tokens, width)."""
        self.model = model
        self.images = len(images)
        self.beams = beams
        self.device = images.device
        self.end = model.end
        self.cache = DynamicCache()
        self.position = len(prefix)
        self.has_begun = False
        positions = torch.arange(len(prefix), device=self.device)
        causal = (positions[:, None] >= positions).expand(self.images, -1, -1)
        states = model(model.embed_prefix(prefix, images), positions[None], causal, self.cache)
        self.states = states[:, -1:].expand(-1, beams, -1)  # (images, beams, width)
        self.visible = causal[:, -1:].expand(-1, beams, -1)  # (images, beams, cached)

    def log_probabilities(self) -> Tensor:
        scores = self.model.logits(self.states.flatten(0, 1)).log_softmax(-1, dtype=torch.float32)
        if not self.has_begun:
            scores[:, self.end].fill_(-math.inf)
        return scores

    def advance(self, words: Tensor, parents: Tensor, kept: Tensor | None) -> None:
        past = self.visible.take_along_dim(parents[..., None], dim=1)
        if kept is not None:
            past = past[kept]
            words = words[kept]
            self.cache.batch_select_indices(kept)
        itself = torch.eye(self.beams, dtype=torch.bool, device=self.device).expand(len(words), -1, -1)
        self.visible = torch.cat([past, itself], dim=-1)
        positions = torch.full((1, self.beams), self.position, device=self.device)
        self.states = self.model(self.model.embed(words), positions, self.visible, self.cache)
        self.position += 1
        self.has_begun = True
