"""CLIP through open_clip: pooled embeddings, patch grids and text embeddings."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.pretrained import download_pretrained, download_pretrained_from_hf
from open_clip.transformer import ResidualAttentionBlock, VisionTransformer
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .device import Hardware
from .errors import ModelError
from .kernels import Linear, attend
from .pixels import normalize, resize
from .weights import Weights, hub_weights, local_weights

_QUICK_GELU = 1.702
_LONGEST_ASPECT = 8
# The mean and deviation that leave pixels as -128 to 127, which bfloat16 holds exactly.
_WHOLE_NUMBERS = (128 / 255,) * 3, (1 / 255,) * 3


def find_weights(model: str, pretrained: str, revision: str | None = None) -> Weights:
    """`pretrained` is one of open_clip's tags for the model, or a checkpoint file."""
    if model not in open_clip.list_models():
        nearest = difflib.get_close_matches(model, open_clip.list_models(), 3, 0)
        raise ModelError(f"open_clip has no model {model!r}. The nearest names are {', '.join(nearest)}")
    config = open_clip.get_pretrained_cfg(model, pretrained)
    if not config:
        if Path(pretrained).is_file():
            return local_weights(Path(pretrained), revision)
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(model)) or "none"
        raise ModelError(f"{model} has no weights {pretrained!r}. Set clip.pretrained to a file or a tag ({tags})")
    if not config.get("hf_hub"):
        return local_weights(Path(download_pretrained(config)), revision)
    repository, _, file = config["hf_hub"].rpartition("/")
    return hub_weights(f"{model} ({pretrained})", lambda: download_pretrained_from_hf(repository, file, revision))


class Clip:
    """Keeps no state between calls, so several threads can share it. Embeddings have unit length."""

    def __init__(self, model: str, pretrained: str, revision: str | None, hardware: Hardware) -> None:
        weights = find_weights(model, pretrained, revision)
        config = open_clip.get_pretrained_cfg(model, pretrained)
        try:
            with _SkipRandomWeights():
                # Given a path, open_clip forgets what the tag says about the activation and the pixels.
                self.model: Any = open_clip.create_model(
                    model,
                    str(weights.path),
                    force_quick_gelu=config.get("quick_gelu", False),
                    force_preprocess_cfg={k: config[k] for k in ("mean", "std", "interpolation") if k in config},
                    require_pretrained=True,
                )
        except Exception as error:  # whatever the file holds, it is not this model
            cause = str(error).strip().splitlines()[0]
            raise ModelError(f"{weights.path} does not hold weights for {model}: {cause}") from error
        self.hardware = hardware
        self.tokenizer = open_clip.get_tokenizer(model)
        self.preprocess = open_clip.get_model_preprocess_cfg(self.model)
        self.causal = type(self.model) is open_clip.CLIP and self.model.text_pool_type == "argmax"
        self.causal = self.causal and self.model.attn_mask is not None
        self.normal = self.preprocess["mean"], self.preprocess["std"]
        if type(self.model.visual) is VisionTransformer:
            _fuse(self.model.visual.transformer, hardware, causal=False)
            self.model.visual.add_module("conv1", _Patches(self.model.visual.conv1, *self.normal, hardware))
            self.normal = _WHOLE_NUMBERS
        if self.causal:
            _fuse(self.model.transformer, hardware, causal=True)
        self.model.eval().requires_grad_(False).to(hardware.device, hardware.dtype)

    @torch.inference_mode()
    def embed_images(self, images: Iterable[Image], squash: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Returns embeddings (images, width) in float32 and grids (images, patches, channels) in float16."""
        pixels = [self._square(image, squash) for image in images]
        batch = normalize(pixels, *self.normal, self.hardware)
        output = self.model.visual.forward_intermediates(batch, indices=1, normalize_intermediates=True)
        grid = output["image_intermediates"][-1].flatten(2).transpose(1, 2)
        return _unit(output["image_features"]), grid.half().contiguous().cpu().numpy()

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Returns (texts, width) in float32. Fastest when the texts are of similar length."""
        model, tokens = self.model, self.tokenizer(list(texts))
        if not self.causal:
            return _unit(model.encode_text(torch.as_tensor(tokens).to(self.hardware.device)))
        # Under a causal mask the padding after the end token changes nothing, so it is never computed.
        ends = torch.as_tensor(tokens).argmax(-1)
        length = int(ends.max()) + 1
        x = model.token_embedding(torch.as_tensor(tokens)[:, :length].to(self.hardware.device))
        x = model.transformer(x + model.positional_embedding[:length], attn_mask=model.attn_mask[:length, :length])
        x, projection = model.ln_final(x[torch.arange(len(x)), ends]), model.text_projection
        if projection is not None:
            x = projection(x) if isinstance(projection, nn.Linear) else x @ projection
        return _unit(x)

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """How many tokens `embed_texts` needs for each text."""
        tokens = torch.as_tensor(self.tokenizer(list(texts)))
        return (tokens.argmax(-1) + 1).tolist() if self.causal else [tokens.shape[1]] * len(texts)

    def _square(self, image: Image, squash: bool) -> Tensor:
        size, mode = self.preprocess["size"], self.preprocess["interpolation"]
        side = size if isinstance(size, int) else size[0]
        if squash:
            return resize(image, side, side, mode)
        short = min(image.size)
        if max(image.size) > _LONGEST_ASPECT * short:
            # Only the centre is kept, and a sliver scaled up whole would fill the memory.
            left, top = (max(0, length - 3 * short) // 2 for length in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        width, height = (int(side * length / short) for length in image.size)
        top, left = round((height - side) / 2), round((width - side) / 2)
        return resize(image, height, width, mode)[..., top : top + side, left : left + side]


def _unit(vectors: Tensor) -> np.ndarray:
    return functional.normalize(vectors.float(), dim=-1).cpu().numpy()


class _SkipRandomWeights(TorchFunctionMode):
    """Drawing weights that the checkpoint then replaces takes most of the time to load a model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


class _Patches(nn.Module):
    """A convolution whose stride is its size, as the matrix product that it is, on pixels from -128 to 127."""

    def __init__(self, conv: nn.Conv2d, mean: Sequence[float], std: Sequence[float], hardware: Hardware) -> None:
        super().__init__()
        self.size = conv.kernel_size
        weight = conv.weight.permute(0, 2, 3, 1) / (255 * torch.tensor(std))
        bias = (weight * (128 - 255 * torch.tensor(mean))).sum((1, 2, 3)) + (0 if conv.bias is None else conv.bias)
        self.project = Linear(weight.flatten(1), bias, hardware)

    def forward(self, x: Tensor) -> Tensor:
        height, width = self.size
        patches = x.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 4, 5, 1)
        return self.project(patches.flatten(3)).permute(0, 3, 1, 2)


class _Block(nn.Module):
    """open_clip's residual attention block on fused kernels."""

    def __init__(self, block: Any, hardware: Hardware, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = block.attn.num_heads, causal
        self.first_norm, self.second_norm = block.ln_1, block.ln_2
        self.qkv = Linear(block.attn.in_proj_weight, block.attn.in_proj_bias, hardware)
        self.merge = Linear.like(block.attn.out_proj, hardware)
        up, down = block.mlp.c_fc, block.mlp.c_proj
        # QuickGELU(x) is swish(1.702 x) / 1.702, and both constants fold into the weights.
        scale, activation = (1, "gelu") if isinstance(block.mlp.gelu, nn.GELU) else (_QUICK_GELU, "swish")
        self.up = Linear(up.weight * scale, up.bias * scale, hardware, activation)
        self.down = Linear(down.weight / scale, down.bias, hardware)

    def forward(self, x: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = self.merge.add(attend(q, k, v, self.causal), x)
        return self.down.add(self.up(self.second_norm(x)), x)


def _fuse(transformer: Any, hardware: Hardware, causal: bool) -> None:
    """Replaces the standard blocks. Any other kind runs as open_clip wrote it."""
    for index, block in enumerate(transformer.resblocks):
        standard = type(block) is ResidualAttentionBlock and isinstance(block.ls_1, nn.Identity)
        if standard and getattr(block.mlp.gelu, "approximate", "none") == "none":
            transformer.resblocks[index] = _Block(block, hardware, causal)
