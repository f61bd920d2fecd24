"""The image tower, as the accelerator takes it. Each change to this file makes every machine convert it again."""

from typing import Any

import torch
from torch import Tensor, nn

from ..accelerator import Frozen
from .pretrained import find_model, load_network


class Tower(nn.Module):
    """The model's own vision layers and connector, without the masks that only padded tiles need."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        vision = network.model.vision_model
        self.embeddings = vision.embeddings
        self.encoder = vision.encoder
        self.norm = vision.post_layernorm
        self.connector = network.model.connector
        self.side = network.config.vision_config.image_size // network.config.vision_config.patch_size

    def forward(self, pixels: Tensor) -> Tensor:
        """From (pictures, 3, tile, tile) to (pictures, tokens, width)."""
        present = torch.ones(pixels.shape[0], self.side, self.side, dtype=torch.bool, device=pixels.device)
        states = self.encoder(self.embeddings(pixels, present)).last_hidden_state
        return self.connector(self.norm(states))


def vlm_tower(name: str, revision: str) -> Frozen:
    """Converted for one picture at a time: a tile's thousand patches already fill a CPU's matrix products."""
    network = load_network(find_model(name, revision).path, torch.float32)
    tile = network.config.vision_config.image_size
    return Frozen(Tower(network), [(torch.rand(1, 3, tile, tile),) for _ in range(2)])
