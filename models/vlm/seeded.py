"""A tiny random model of the same architecture, with which a device can be checked without any download."""

from typing import Any

import numpy as np
import torch

from ..device import Hardware
from .attention import attention_for
from .captioner import VlmCaptioner
from .settings import AdapterSettings
from .stepper import VlmStepper

WIDTH = 32
IMAGE_TOKENS = 4
TILE = 64


def seeded_network(vocabulary: int, image_token: int, attention: str = "eager") -> Any:
    from transformers import AutoModelForImageTextToText, Idefics3Config

    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_attention_heads": 4, "num_hidden_layers": 2}
    config = Idefics3Config(
        vision_config=sizes | {"image_size": TILE, "patch_size": 16},
        text_config=sizes
        | {"vocab_size": vocabulary, "num_key_value_heads": 2, "pad_token_id": 2, "initializer_range": 0.2},
        scale_factor=2,
        image_token_id=image_token,
    )
    torch.manual_seed(0)
    return AutoModelForImageTextToText.from_config(config, attn_implementation=attention).eval().requires_grad_(False)


def seeded_outputs(hardware: Hardware) -> np.ndarray:
    """A training step's loss and gradients, and two steps of decoding, flattened for comparing devices."""
    image_token = 9
    network = seeded_network(64, image_token, attention_for(hardware))
    for weight in network.parameters():
        weight.data = weight.data.to(hardware.dtype)
    model = VlmCaptioner(network, None, end=3, adapter=AdapterSettings(rank=2)).to(hardware.device)
    prefix = np.array([1, *[image_token] * IMAGE_TOKENS, 5])
    images = torch.randn(2, IMAGE_TOKENS, WIDTH).to(hardware.device)
    with hardware.autocast():
        loss = model.loss(prefix, images, [[[10, 11, 3], [12, 3]], [[13, 14, 15, 3]]])
    loss.backward()
    outputs = [loss, *(weight.grad for weight in model.parameters() if weight.grad is not None)]
    with torch.no_grad(), hardware.autocast():
        stepper = VlmStepper(model, prefix, images, beams=2)
        for parents in ([[0, 0], [0, 0]], [[1, 0], [1, 1]]):
            words = torch.tensor([[10, 12], [13, 14]], device=hardware.device)
            stepper.advance(words, torch.tensor(parents, device=hardware.device), None)
            outputs.append(stepper.log_probabilities())
    return torch.cat([output.detach().float().flatten().cpu() for output in outputs]).numpy()
