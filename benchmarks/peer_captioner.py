"""The strongest peer: the cached transformer of ruotianluo/ImageCaptioning.pytorch, run from a checkout of it."""

import sys
from argparse import Namespace
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from capmill.models.captioners.settings import ModelSettings

_END = 0


class PeerTransformer:
    """In float32, as its own training script runs it. No caption may end."""

    def __init__(self, checkout: Path, settings: ModelSettings, words: int, steps: int, device: torch.device) -> None:
        sys.path.append(str(checkout))
        options = Namespace(
            vocab_size=words - 1,
            vocab={},
            input_encoding_size=settings.width,
            rnn_size=settings.feed_forward,
            num_layers=settings.layers,
            num_att_heads=settings.heads,
            drop_prob_lm=settings.dropout,
            max_length=steps,
            fc_feat_size=2048,
            att_feat_size=2048,
            att_hid_size=settings.width,
        )
        self.model = import_module("captioning.models.cachedTransformer").TransformerModel(options).to(device)
        self.model.model.generator.proj.bias.data[_END] = -1e4
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-5)

    def cross_entropy_step(self, regions: Tensor, captions: Tensor) -> None:
        """`captions` is padded with 0."""
        previous_words = nn.functional.pad(captions[:, :-1], (1, 0))
        scores = self.model.train()(regions.mean(1), regions, previous_words)
        self._update(nn.functional.nll_loss(scores.flatten(0, 1), captions.flatten(), ignore_index=_END))

    @torch.no_grad()
    def beam_search(self, regions: Tensor, beam: int) -> None:
        self.model.eval()(regions.mean(1), regions, None, opt={"beam_size": beam, "sample_n": 1}, mode="sample")

    def self_critical_step(self, regions: Tensor, samples: int) -> None:
        """It takes the gradient through its sampling. The advantages are random: it is not charged for a reward."""
        options = {"sample_method": "sample", "sample_n": samples}
        words, scores = self.model.train()(regions.mean(1), regions, None, opt=options, mode="sample")
        log_probabilities = scores.gather(2, words[..., None]).sum((1, 2))
        self._update((log_probabilities * torch.randn_like(log_probabilities)).mean())

    def _update(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(self.model.parameters(), 0.1)
        self.optimizer.step()
