"""The `transformer` model in stock PyTorch: float32, padded, an image encoded for each caption, and no cache."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from capmill.models.captioners.settings import ModelSettings


class StockTransformer(nn.Module):
    def __init__(self, settings: ModelSettings, words: int, steps: int) -> None:
        super().__init__()
        width, layers, self.steps = settings.width, settings.layers, steps
        self.project, self.embed = nn.Linear(2048, width), nn.Embedding(words, width)
        self.positions, self.classify = nn.Parameter(torch.zeros(64, width)), nn.Linear(width, words)
        self.core = nn.Transformer(width, settings.heads, layers, layers, settings.feed_forward, batch_first=True)
        self.optimizer = torch.optim.Adam(self.parameters(), 1e-5)

    def encode(self, regions: Tensor) -> Tensor:
        return self.core.encoder(self.project(regions))

    def states(self, memory: Tensor, words: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(words.shape[1], words.device)
        return self.core.decoder(self.embed(words) + self.positions[: words.shape[1]], memory, mask)

    def cross_entropy_step(self, regions: Tensor, captions: Tensor) -> None:
        """`captions` is padded with 0."""
        memory = self.train().encode(regions.repeat_interleave(len(captions) // len(regions), 0))
        logits = self.classify(self.states(memory, functional.pad(captions[:, :-1], (1, 0))))
        self._update(functional.cross_entropy(logits.flatten(0, 1), captions.flatten(), ignore_index=0))

    @torch.no_grad()
    def beam_search(self, regions: Tensor, beam: int) -> Tensor:
        images, memory = len(regions), self.eval().encode(regions).repeat_interleave(beam, 0)
        words, scores = memory.new_zeros(images * beam, 1).long(), memory.new_full((images, beam), -torch.inf)
        scores[:, 0] = 0
        for _ in range(self.steps):
            following = self.classify(self.states(memory, words)[:, -1]).log_softmax(-1)
            scores, chosen = (scores.view(-1, 1) + following).view(images, -1).topk(beam)
            parents = chosen // following.shape[1] + beam * torch.arange(images, device=words.device)[:, None]
            words = torch.cat([words[parents.flatten()], chosen.view(-1, 1) % following.shape[1]], dim=1)
        return words

    def self_critical_step(self, regions: Tensor, samples: int) -> None:
        """With random advantages: this side is not charged for a reward."""
        memory = self.eval().encode(regions).repeat_interleave(samples, 0)
        words = memory.new_zeros(len(memory), 1).long()
        with torch.no_grad():
            for _ in range(self.steps):
                words = torch.cat(
                    [words, self.classify(self.states(memory, words)[:, -1]).softmax(-1).multinomial(1)], 1
                )
        logits = self.classify(self.states(memory, words[:, :-1]))
        losses = functional.cross_entropy(logits.transpose(1, 2), words[:, 1:], reduction="none").sum(1)
        self._update((losses * torch.randn_like(losses)).mean())

    def _update(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self.optimizer.step()
