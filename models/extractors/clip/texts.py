"""CLIP's text embeddings."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...device import Hardware
from ..kernels import Linear, attend
from .catalogue import Pretrained, open_clip_module
from .layers import blocks, split, unit

# A CPU compiles a kernel for each new shape, so sizes are rounded up to a few that recur.
_ROUND_NODES, _ROUND_LENGTH = 32, 8


class TextEncoder:
    """Keeps no state between calls, so several threads can share it."""

    def __init__(self, model: str, pretrained: str, revision: str | None, hardware: Hardware) -> None:
        found = Pretrained.find(model, pretrained, revision)
        self.tower = (_TextTransformer if found.is_plain("text_cfg") else _StockTower)(found, hardware)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Returns unit embeddings (texts, width) in float32. Fastest when many of the texts begin alike."""
        return unit(self.tower(list(texts)))


class _StockTower:
    def __init__(self, found: Pretrained, hardware: Hardware) -> None:
        import open_clip

        self.model, self.tokenize, self.device = found.stock, open_clip.get_tokenizer(found.name), hardware.device
        del self.model.visual
        self.model.to(hardware.device, hardware.dtype)

    def __call__(self, texts: list[str]) -> Tensor:
        return self.model.encode_text(torch.as_tensor(self.tokenize(texts)).to(self.device))


class _TextTransformer:
    """Under a causal mask a token's state depends only on the tokens up to it, so each prefix is computed once."""

    def __init__(self, found: Pretrained, hardware: Hardware) -> None:
        config, tensors, self.hardware = found.config["text_cfg"], found.tensors(), hardware
        self.heads, self.length = config.get("heads", 8), config.get("context_length", 77)
        self.tokenize = open_clip_module("tokenizer").tokenize
        self.tokens, self.positions = (
            tensors[name].to(hardware.device) for name in ("token_embedding.weight", "positional_embedding")
        )
        self.blocks = blocks(tensors, config["layers"], found.quick_gelu, hardware)
        self.norm = (tensors / "ln_final").layer_norm(hardware.device, hardware.dtype)
        self.project = Linear(tensors["text_projection"].T, None, hardware)

    def __call__(self, texts: list[str]) -> Tensor:
        tree = _PrefixTree(self.tokenize(texts, self.length).numpy(), self.hardware.device)
        x = (self.tokens[tree.tokens] + self.positions[tree.positions]).to(self.hardware.dtype)
        for block in self.blocks:
            attended = tree.attend(block.before(x), self.heads)
            if block is self.blocks[-1]:
                x, attended = x[tree.ends], attended[tree.ends]
            x = block.after(x, attended)
        return self.project(self.norm(x))


class _PrefixTree:
    """Texts as nodes, one for each distinct prefix up to the end token."""

    def __init__(self, tokens: np.ndarray, device: torch.device) -> None:
        order = np.lexsort(tokens.T[::-1])
        tokens = tokens[order]
        ends = tokens.argmax(1)  # the end token has the highest id
        new = np.arange(tokens.shape[1]) <= ends[:, None]
        new[1:] &= np.logical_or.accumulate(tokens[1:] != tokens[:-1], axis=1)
        nodes = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0), axis=0)
        # Attention alone sees whole texts, in groups of about one length. A node is read from the first that has it.
        lengths = np.minimum(-(-(ends + 1) // _ROUND_LENGTH) * _ROUND_LENGTH, tokens.shape[1])
        groups = [(lengths == length, slice(length)) for length in np.unique(lengths)]
        paths, firsts = (np.concatenate([array[group].ravel() for group in groups]) for array in (nodes, new))
        per_node = (tokens[new], new.nonzero()[1], np.flatnonzero(firsts)[paths[firsts].argsort()])
        self.tokens, self.positions, self.places = (
            torch.from_numpy(np.pad(array, (0, -len(array) % _ROUND_NODES))).to(device) for array in per_node
        )
        self.paths = [torch.from_numpy(nodes[group]).to(device) for group in groups]
        self.ends = torch.from_numpy(nodes[np.arange(len(nodes)), ends][order.argsort()]).to(device)

    def attend(self, qkv: Tensor, heads: int) -> Tensor:
        """(nodes, 3 width) to (nodes, width)."""
        grouped = (torch.embedding(qkv, paths) for paths in self.paths)
        attended = [attend(*split(group, heads), causal=True).flatten(0, 1) for group in grouped]
        return torch.cat(attended).index_select(0, self.places)
