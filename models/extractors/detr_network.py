"""DETR's layers, from a checkpoint that transformers saved. Importing transformers would take longer than loading."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ..device import Hardware
from .kernels import Bottleneck, Conv, attend
from .tensors import Tensors

_SUPPORTED = ("detr", "sine", "relu")
_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3), "resnet152": (3, 8, 36, 3)}


class Network:
    def __init__(self, config: dict[str, Any], tensors: Tensors, hardware: Hardware) -> None:
        if (config["model_type"], config["position_embedding_type"], config["activation_function"]) != _SUPPORTED:
            raise ValueError("its config.json must name detr, sine positions and relu")
        model = tensors / "model"
        self.backbone = _resnet(model / "backbone.conv_encoder.model", config, hardware)
        self.project = _conv(model / "input_projection", None, False, hardware)
        self.encoder, self.decoder = (
            [
                _Layer(model / f"{part}.layers" / number, config[f"{part}_attention_heads"], part, hardware)
                for number in range(config[f"{part}_layers"])
            ]
            for part in ("encoder", "decoder")
        )
        self.queries = model["query_position_embeddings.weight"][None].to(hardware.device, hardware.dtype, copy=True)
        # In bfloat16 a box's corners would be rounded to several pixels.
        exact = Hardware(hardware.device, torch.float32)
        self.norm = (model / "decoder.layernorm").layer_norm(exact.device, exact.dtype)
        self.classify = (tensors / "class_labels_classifier").linear(exact)
        self.locate = nn.Sequential(
            *((tensors / "bbox_predictor.layers" / n).linear(exact, "relu" if n < 2 else "none") for n in range(3))
        )

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the ResNet's maps, and each query's class logits and box."""
        maps = self.backbone(pixels)
        memory = self.project(maps).flatten(2).transpose(1, 2)
        places = _positions(maps.shape[2], maps.shape[3], memory.shape[2]).to(memory)
        for layer in self.encoder:
            memory = layer(memory, places)
        keys = memory + places
        x = torch.zeros_like(self.queries).repeat(len(pixels), 1, 1)
        for layer in self.decoder:
            x = layer(x, self.queries, keys, memory)
        x = self.norm(x.float())
        return maps, self.classify(x), self.locate(x).sigmoid()


def _positions(rows: int, columns: int, width: int) -> Tensor:
    """(rows x columns, width): sinusoids of each cell's row, then of its column, a side being one full turn."""

    def waves(cells: int) -> Tensor:
        turns = torch.arange(1, cells + 1) / cells
        angles = 2 * math.pi * turns[:, None] * 1e-4 ** (torch.arange(0, width, 4) / width)
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    return torch.cat([waves(rows).repeat_interleave(columns, 0), waves(columns).repeat(rows, 1)], dim=1)


def _conv(
    layer: Tensors, norm: Tensors | None, relu: bool, hardware: Hardware, stride: int = 1, dilation: int = 1
) -> Conv:
    weight = layer["weight"]
    shape = {"stride": stride, "dilation": dilation, "padding": dilation * (weight.shape[2] // 2)}
    pairs = {name: (value, value) for name, value in shape.items()}
    conv = SimpleNamespace(weight=weight, bias=layer["bias"] if norm is None else None, groups=1, **pairs)
    statistics = ("weight", "bias", "running_mean", "running_var")
    return Conv(conv, None if norm is None else SimpleNamespace(**{n: norm[n] for n in statistics}), relu, hardware)


def _resnet(net: Tensors, config: dict[str, Any], hardware: Hardware) -> nn.Sequential:
    """In a dilated one, as in DETR-DC5, the last stage keeps its resolution."""

    def block(layers: Tensors, first: bool, stride: int, dilation: int) -> Bottleneck:
        return Bottleneck(
            _conv(layers / "conv1", layers / "bn1", True, hardware),
            _conv(layers / "conv2", layers / "bn2", True, hardware, *((stride, 1) if first else (1, dilation))),
            _conv(layers / "conv3", layers / "bn3", True, hardware),
            _conv(layers / "downsample.0", layers / "downsample.1", False, hardware, stride) if first else None,
        )

    described = config.get("backbone_config") or config  # where transformers 5 and 4 each put it
    name, dilated = described["backbone"], described.get("output_stride") == 16 or described.get("dilation")
    if name not in _DEPTHS:
        raise ValueError(f"its backbone is {name}, not {' or '.join(_DEPTHS)}")
    shapes = [(1, 1), (2, 1), (2, 1), (1, 2) if dilated else (2, 1)]
    stem = _conv(net / "conv1", net / "bn1", True, hardware, stride=2)
    blocks = [
        block(net / f"layer{stage + 1}" / number, number == 0, *shapes[stage])
        for stage, depth in enumerate(_DEPTHS[name])
        for number in range(depth)
    ]
    return nn.Sequential(stem, nn.MaxPool2d(3, 2, 1), *blocks)


class _Attention:
    def __init__(self, layer: Tensors, name: str, heads: int, hardware: Hardware) -> None:
        self.heads, self.norm = heads, (layer / f"{name}_layer_norm").layer_norm(hardware.device, hardware.dtype)
        self.query, self.key, self.value, self.merge = (
            (layer / name / f"{part}_proj").linear(hardware) for part in ("q", "k", "v", "out")
        )

    def __call__(self, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = (self.query(queries), self.key(keys), self.value(values))
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        return self.norm(self.merge.add(attend(q, k, v), x))


class _Layer:
    """An encoder or decoder layer. Positions are added to queries and keys, never to values."""

    def __init__(self, layer: Tensors, heads: int, part: str, hardware: Hardware) -> None:
        self.own = _Attention(layer, "self_attn", heads, hardware)
        if part == "decoder":
            self.cross = _Attention(layer, "encoder_attn", heads, hardware)
        self.up, self.down = (layer / "fc1").linear(hardware, "relu"), (layer / "fc2").linear(hardware)
        self.norm = (layer / "final_layer_norm").layer_norm(hardware.device, hardware.dtype)

    def __call__(self, x: Tensor, places: Tensor, *memory: Tensor) -> Tensor:
        placed = x + places
        x = self.own(x, placed, placed, x)
        if memory:
            x = self.cross(x, x + places, *memory)
        return self.norm(self.down.add(self.up(x), x))
