"""Small extractors with seeded random weights, for checking a device where nothing can be downloaded."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from ..device import Hardware
from .clip.catalogue import CONFIG, FOLDER, Preprocessing
from .clip.images import ImageEncoder
from .clip.texts import TextEncoder
from .detr import Detr
from .patches import PatchEncoder
from .pixels import noise

type Check = Callable[[Hardware], np.ndarray]
_TEXTS = ("a dog runs", "a dog runs on the grass", "two people in a boat")


def seeded_extractors(folder: Path) -> dict[str, Check]:
    """Writes weights under `folder`. Each check runs one extractor whole, and gives a vector for each input."""
    clip = FOLDER + str(write_clip(folder / "clip"))
    timm = FOLDER + str(write_timm(folder / "timm"))
    detr = str(write_detr(folder / "detr"))
    pictures = [Image.fromarray(pixels).resize((300, 240)) for pixels in noise(3, 6, 8).numpy()]

    def regions(hardware: Hardware) -> np.ndarray:
        """Random weights rank boxes by chance, so all are kept, and averaged."""
        detector = Detr(detr, None, hardware, size=224, enlarge=False, adaptive=True, threshold=0)
        return np.stack([found.features.astype(np.float32).mean(0) for found in detector(pictures)])

    return {
        "clip": lambda hardware: ImageEncoder(clip, "", None, hardware, Preprocessing())(pictures)[0],
        "caption_clip": lambda hardware: TextEncoder(clip, "", None, hardware)(_TEXTS),
        "patches": lambda hardware: (
            PatchEncoder(timm, None, None, hardware)(pictures, 7).grids.astype(np.float32).reshape(3, -1)
        ),
        "regions": regions,
    }


def write_clip(folder: Path, **preprocessing: object) -> Path:
    import open_clip

    vision = {"image_size": 64, "patch_size": 16, "width": 64, "layers": 2}
    config: dict[str, Any] = {"embed_dim": 32, "vision_cfg": vision, "text_cfg": {"width": 32, "heads": 2, "layers": 2}}
    folder.mkdir(parents=True)
    (folder / CONFIG).write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return folder


def write_timm(folder: Path, architecture: str = "test_vit") -> Path:
    import timm

    torch.manual_seed(0)
    model = timm.create_model(architecture)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(
        json.dumps({"architecture": architecture, "pretrained_cfg": model.pretrained_cfg})
    )
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder


def write_detr(folder: Path) -> Path:
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(embedding_size=16, hidden_sizes=[16, 32, 32, 64], depths=[1, 1, 1, 1])
    sizes: dict[str, Any] = {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    torch.manual_seed(0)
    DetrForObjectDetection(DetrConfig(backbone_config=backbone, num_queries=12, **sizes)).save_pretrained(folder)
    return folder
