"""From pictures to the tokens that a pretrained captioner reads."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL.Image import Image

from ..accelerator import accelerate
from ..device import Hardware
from .pretrained import find_model, load_processor
from .tower import vlm_tower


class TokenEncoder:
    def __init__(self, name: str, revision: str | None, hardware: Hardware) -> None:
        weights = find_model(name, revision)
        self.processor = load_processor(weights.path).image_processor
        self.tower = accelerate(vlm_tower, name, weights.revision, hardware=hardware, libraries=["transformers"])
        self.on_cpu = hardware.device.type == "cpu"

    def __call__(self, images: Iterable[Image]) -> list[np.ndarray]:
        """A float16 matrix of (tokens, width) for each picture."""
        pixels = torch.cat([self.processor([image], return_tensors="pt")["pixel_values"][0] for image in images])
        batches = pixels.split(1) if self.on_cpu else [pixels]
        tokens = torch.cat([self.tower(batch)[0] for batch in batches])
        return list(tokens.to("cpu", torch.float16).numpy())
