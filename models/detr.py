"""Regions from DETR's boxes, pooled from the last map of its ResNet."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from PIL.Image import Image
from torch import Tensor, nn

from .device import Hardware
from .errors import ModelError
from .kernels import Bottleneck, Conv, Linear, attend
from .pixels import normalize, resize
from .regions import Regions, choose_boxes
from .weights import Weights, hub_weights, local_weights

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SMALLEST_SIDE = 224
_LONGEST_TO_SHORTEST = 1333 / 800


def find_weights(name: str, revision: str | None = None) -> Weights:
    """`name` is a repository on the hub, or a folder that `save_pretrained` wrote."""
    if Path(name).is_dir():
        return Weights(Path(name), local_weights(Path(name) / "model.safetensors", revision).revision)
    config = hub_weights(name, lambda: hf_hub_download(name, "config.json", revision=revision))
    hub_weights(name, lambda: hf_hub_download(name, "model.safetensors", revision=config.revision))
    return Weights(config.path.parent, config.revision)


def input_size(width: int, height: int, size: int, enlarge: bool) -> tuple[int, int]:
    """(height, width) with the short side at `size`, and the long side capped as in DETR's training."""
    short, long = sorted((width, height))
    target = size if enlarge else min(size, max(short, _SMALLEST_SIDE))
    scale = min(target / short, round(size * _LONGEST_TO_SHORTEST) / long)
    return max(1, int(height * scale + 1e-6)), max(1, int(width * scale + 1e-6))


class Detr:
    def __init__(
        self,
        name: str,
        revision: str | None,
        hardware: Hardware,
        *,
        size: int,
        enlarge: bool,
        adaptive: bool,
        threshold: float,
    ) -> None:
        stock = _load(find_weights(name, revision).path)
        self.hardware, self.size, self.enlarge = hardware, size, enlarge
        self.adaptive, self.threshold = adaptive, threshold
        self.labels: dict[int, str] = stock.config.id2label
        model, heads = stock.model, stock.config.encoder_attention_heads
        self.backbone = _resnet(model.backbone.model, hardware)
        self.project = Conv(model.input_projection, None, False, hardware)
        self.positions = model.position_embedding
        self.encoder = [_Layer(layer, heads, hardware) for layer in model.encoder.layers]
        self.decoder = [_Layer(layer, heads, hardware) for layer in model.decoder.layers]
        self.queries = model.query_position_embeddings.weight[None].to(hardware.device, hardware.dtype)
        # In bfloat16 a box's corners would be rounded to several pixels.
        self.norm = model.decoder.layernorm.to(hardware.device)
        self.classify = stock.class_labels_classifier.to(hardware.device)
        self.locate = stock.bbox_predictor.to(hardware.device)

    @torch.inference_mode()
    def __call__(self, images: list[Image]) -> list[Regions]:
        # Padding would make features depend on an image's neighbours, so only equal sizes share a batch.
        by_size: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            by_size[input_size(*image.size, self.size, self.enlarge)].append(index)
        found: dict[int, Regions] = {}
        for size, indices in by_size.items():
            pixels = [resize(images[index], *size, "bilinear") for index in indices]
            outputs = self._detect(normalize(pixels, _MEAN, _STD, self.hardware))
            for index, *output in zip(indices, *outputs, strict=True):
                found[index] = self._regions(images[index], *output)
        return [found[index] for index in range(len(images))]

    def _detect(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the ResNet's maps, and each query's class logits and box."""
        maps = self.backbone(pixels)
        memory = self.project(maps).flatten(2).transpose(1, 2)
        places = self.positions(torch.Size((1, *maps.shape[1:])), maps.device, torch.float32)
        places = places.flatten(2).transpose(1, 2).to(memory.dtype, memory_format=torch.contiguous_format)
        for layer in self.encoder:
            memory = layer(memory, places)
        keys = memory + places
        x = torch.zeros_like(self.queries).repeat(len(pixels), 1, 1)
        for layer in self.decoder:
            x = layer(x, self.queries, keys, memory)
        x = self.norm(x.float())
        return maps, self.classify(x), self.locate(x).sigmoid()

    def _regions(self, image: Image, maps: Tensor, logits: Tensor, boxes: Tensor) -> Regions:
        scores, labels = logits.softmax(-1)[:, :-1].max(-1)
        kept = choose_boxes(scores, self.adaptive, self.threshold)
        centre, half = boxes[kept, :2], boxes[kept, 2:] / 2
        corners = torch.cat([centre - half, centre + half], dim=-1).clamp(0, 1)
        return Regions(
            (corners.cpu() * torch.tensor(image.size * 2)).numpy(),
            [self.labels[label] for label in labels[kept].tolist()],
            scores[kept].cpu().numpy(),
            pool(maps, corners).half().cpu().numpy(),
        )


def pool(maps: Tensor, corners: Tensor) -> Tensor:
    """The mean of (channels, rows, columns) over each box, a cell counting by how much of it is inside.

    `corners` is (boxes, 4) as fractions of the picture. Returns (boxes, channels).
    """

    def overlap(low: Tensor, high: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=maps.device)
        low = low.clamp(max=1 - 1e-3)
        high = torch.maximum(high, low + 1e-3)
        inside = (torch.minimum(high[:, None], edges[1:]) - torch.maximum(low[:, None], edges[:-1])).clamp(min=0)
        return inside / inside.sum(1, keepdim=True)

    rows = overlap(corners[:, 1], corners[:, 3], maps.shape[1])
    columns = overlap(corners[:, 0], corners[:, 2], maps.shape[2])
    shares = (rows[:, :, None] * columns[:, None, :]).flatten(1)
    return shares.to(maps.dtype) @ maps.flatten(1).T


def _load(folder: Path) -> Any:
    from transformers import DetrForObjectDetection
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        loaded: Any = DetrForObjectDetection.from_pretrained(folder, output_loading_info=True)
    except Exception as error:  # whatever the folder holds, it is not this model
        raise ModelError(f"{folder} does not hold a DETR model: {str(error).splitlines()[0]}") from error
    model, report = loaded
    if report["missing_keys"] or not hasattr(model.model.backbone.model, "layer4"):
        raise ModelError(f"{folder} is not a whole DETR on a ResNet. Set regions.weights to one that is")
    return model.eval().requires_grad_(False)


def _resnet(net: Any, hardware: Hardware) -> nn.Sequential:
    blocks = [
        Bottleneck(
            Conv(block.conv1, block.bn1, True, hardware),
            Conv(block.conv2, block.bn2, True, hardware),
            Conv(block.conv3, block.bn3, True, hardware),
            block.downsample and Conv(block.downsample[0], block.downsample[1], False, hardware),
        )
        for block in (*net.layer1, *net.layer2, *net.layer3, *net.layer4)
    ]
    return nn.Sequential(Conv(net.conv1, net.bn1, True, hardware), net.maxpool, *blocks)


class _Attention(nn.Module):
    def __init__(self, stock: Any, norm: nn.Module, heads: int, hardware: Hardware) -> None:
        super().__init__()
        self.heads, self.norm = heads, norm.to(hardware.device, hardware.dtype)
        self.query, self.key, self.value, self.merge = (
            Linear.like(layer, hardware) for layer in (stock.q_proj, stock.k_proj, stock.v_proj, stock.o_proj)
        )

    def forward(self, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = (self.query(queries), self.key(keys), self.value(values))
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        return self.norm(self.merge.add(attend(q, k, v), x))


class _Layer(nn.Module):
    """An encoder or decoder layer. Positions are added to queries and keys, never to values."""

    def __init__(self, stock: Any, heads: int, hardware: Hardware) -> None:
        super().__init__()
        self.own = _Attention(stock.self_attn, stock.self_attn_layer_norm, heads, hardware)
        if hasattr(stock, "encoder_attn"):
            self.cross = _Attention(stock.encoder_attn, stock.encoder_attn_layer_norm, heads, hardware)
        self.up, self.down = (
            Linear.like(stock.mlp.fc1, hardware, "relu"),
            Linear.like(stock.mlp.fc2, hardware),
        )
        self.norm = stock.final_layer_norm.to(hardware.device, hardware.dtype)

    def forward(self, x: Tensor, places: Tensor, *memory: Tensor) -> Tensor:
        placed = x + places
        x = self.own(x, placed, placed, x)
        if memory:
            x = self.cross(x, x + places, *memory)
        return self.norm(self.down.add(self.up(x), x))
