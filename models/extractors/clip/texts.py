"""CLIP's text embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...accelerator import Frozen, accelerate
from ...device import Hardware
from .catalogue import LIBRARIES, Checkpoint, find_architecture, find_weights
from .packing import pack
from .stock import load_model
from .tokenizer import BytePairTokenizer, load_tokenizer

_ROW = 96  # places: longer rows waste fewer at their ends, and spend more on attention


class TextEncoder:
    """Keeps no state between calls, so several threads can share it."""

    def __init__(self, model: str, pretrained: str, revision: str | None, hardware: Hardware) -> None:
        checkpoint = find_weights(model, pretrained, revision)
        architecture = find_architecture(model, pretrained, checkpoint.revision)
        self.tokenizer = load_tokenizer(architecture)
        self.network = accelerate(
            clip_texts, checkpoint, architecture, hardware=hardware, libraries=(*LIBRARIES, "transformers")
        )

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Returns unit embeddings (texts, width) in float32. Fastest when many of the texts begin alike."""
        lay_out = _packed if self.network.notes["packed"] else _padded
        (embeddings,) = self.network(*lay_out(self.tokenizer(texts), self.tokenizer.length))
        return functional.normalize(embeddings).cpu().numpy()


class PackedTower(nn.Module):
    """open_clip's text transformer on the rows of `pack`. Its own `encode_text` takes only texts padded to 77."""

    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.clip = clip

    def forward(self, tokens: Tensor, positions: Tensor, sees: Tensor, ends: Tensor) -> Tensor:
        clip = self.clip
        x = clip.token_embedding(tokens) + functional.embedding(positions, clip.positional_embedding)
        x = clip.transformer(x, attn_mask=torch.where(sees[:, None], 0.0, -1e4))
        return clip.ln_final(x.flatten(0, 1).index_select(0, ends)) @ clip.text_projection


class PaddedTower(nn.Module):
    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.clip = clip

    def forward(self, tokens: Tensor) -> Tensor:
        return self.clip.encode_text(tokens)


def clip_texts(checkpoint: Checkpoint, architecture: Checkpoint) -> Frozen:
    clip = load_model(checkpoint)
    del clip.visual
    tokenizer = load_tokenizer(architecture)
    packed = isinstance(tokenizer, BytePairTokenizer) and _can_pack(clip)
    lay_out = _packed if packed else _padded
    texts = (["a dog " * 99, "two cats " * 99, "a bird"], ["a man on a horse"])
    examples = [lay_out(tokenizer(batch), tokenizer.length) for batch in texts]
    return Frozen((PackedTower if packed else PaddedTower)(clip), examples, {"packed": packed})


def _can_pack(clip: Any) -> bool:
    """Whether the tower is causal and is read at a text's end token, as OpenAI's is."""
    import open_clip

    if type(clip) is not open_clip.CLIP:
        return False
    return clip.attn_mask is not None and clip.text_pool_type == "argmax" and isinstance(clip.text_projection, Tensor)


def _packed(texts: list[list[int]], length: int) -> tuple[Tensor, ...]:
    # The tower reads a text at its first end token, which has the highest id and which a caption may spell out.
    texts = [tokens[: tokens.index(max(tokens)) + 1] for tokens in texts]
    return tuple(map(torch.from_numpy, pack(texts, max(_ROW, length))))


def _padded(texts: list[list[int]], length: int) -> tuple[Tensor, ...]:
    return (torch.tensor([tokens + [0] * (length - len(tokens)) for tokens in texts]),)
