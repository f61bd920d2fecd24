"""A loaded detectron2 C4 model, frozen into the device's fastest kernels."""

import warnings
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ...device import Hardware
from ..kernels import Bottleneck, Conv
from .architecture import CaffeStem
from .pooling import aligned_crops, max_crops

# detectron2's anchor generator relies on meshgrid's default, which a user can do nothing about.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")

# On a CPU, res5's maps for a few boxes stay in the cache. A GPU wants many at once.
_CPU_BOXES, _GPU_BOXES = 12, 300


class Network:
    """The convolutions run in the hardware's precision. Boxes and scores are always float32."""

    def __init__(self, stock: Any, config: Any, hardware: Hardware) -> None:
        self.hardware = hardware
        stem, heads = stock.backbone.stem, stock.roi_heads
        blocks = (block for stage in stock.backbone.stages for block in stage)
        self.backbone = nn.Sequential(_stem(stem, hardware), *(_block(block, hardware) for block in blocks))
        self.res5 = nn.Sequential(*(_block(block, hardware) for block in heads.res5))
        self.predictor = heads.box_predictor.to(hardware.device)
        self.proposer = stock.proposal_generator.to(hardware.device)
        hidden = [layer for layer in self.proposer.rpn_head.conv.modules() if isinstance(layer, nn.Conv2d)]
        self.proposer_trunk = nn.Sequential(*(Conv(layer, None, True, hardware) for layer in hidden))
        self.proposer.rpn_head.conv = nn.Identity()
        self.mean, self.std = stock.pixel_mean.to(hardware.device), stock.pixel_std.to(hardware.device)
        self.stride = stock.backbone.output_shape()["res4"].stride
        self.crops = _cropper(config.MODEL.ROI_BOX_HEAD, hardware)

    def maps(self, pixels: Tensor) -> Tensor:
        """res4 of (1, 3, height, width) pixels from 0 to 255, in the model's own channel order."""
        pixels = (pixels.to(self.hardware.device) - self.mean) / self.std
        return self.backbone(pixels.to(self.hardware.dtype, memory_format=torch.channels_last))

    def propose(self, maps: Tensor, size: tuple[int, int]) -> Tensor:
        """(proposals, 4) in the pixels of an input of this (height, width)."""
        hidden = self.proposer_trunk(maps).float()
        proposals, _ = self.proposer(SimpleNamespace(image_sizes=[size]), {"res4": hidden})
        return proposals[0].proposal_boxes.tensor

    def describe(self, maps: Tensor, boxes: Tensor) -> Tensor:
        """(boxes, 2048): the mean of res5 over each box."""
        crops = self.crops(maps[0].permute(1, 2, 0).contiguous(), boxes / self.stride)
        described = (self.res5(crop.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) for crop in crops)
        return torch.cat([cells.flatten(1, 2).mean(1).float() for cells in described])

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each box's class probabilities, and its attribute if there are any. Background comes last."""
        head = self.predictor
        logits = head.cls_score(features)
        if not hasattr(head, "attr_score"):
            return logits.softmax(-1)[:, :-1], None
        joined = torch.cat([features, head.cls_embedding(logits.argmax(-1))], dim=-1)
        return logits.softmax(-1)[:, :-1], head.attr_score(head.fc_attr(joined).relu())[:, :-1].argmax(-1)


class _Unfused(nn.Module):
    """Runs a part that cannot be folded, such as group norm or a deformable convolution, as it is."""

    def __init__(self, stock: nn.Module, hardware: Hardware) -> None:
        super().__init__()
        self.stock = stock.to(hardware.device)

    def forward(self, x: Tensor) -> Tensor:
        return self.stock(x.float().contiguous()).to(x.dtype, memory_format=torch.channels_last)


def _folds(conv: Any) -> bool:
    return isinstance(conv, nn.Conv2d) and hasattr(getattr(conv, "norm", None), "running_var")


def _stem(stem: Any, hardware: Hardware) -> nn.Module:
    if not _folds(stem.conv1):
        return _Unfused(stem, hardware)
    pool = stem.pool if isinstance(stem, CaffeStem) else nn.MaxPool2d(3, stride=2, padding=1)
    return nn.Sequential(Conv(stem.conv1, stem.conv1.norm, True, hardware), pool)


def _block(block: Any, hardware: Hardware) -> nn.Module:
    if not _folds(block.conv2) or not hasattr(block, "conv3"):
        return _Unfused(block, hardware)
    first, second, third = (Conv(c, c.norm, True, hardware) for c in (block.conv1, block.conv2, block.conv3))
    shortcut = block.shortcut and Conv(block.shortcut, block.shortcut.norm, False, hardware)
    return Bottleneck(first, second, third, shortcut)


def _cropper(head: Any, hardware: Hardware) -> partial:
    size, batch = head.POOLER_RESOLUTION, _CPU_BOXES if hardware.device.type == "cpu" else _GPU_BOXES
    if head.POOLER_TYPE == "ROIPool":
        return partial(max_crops, size=size, batch=batch)
    centred = head.POOLER_TYPE == "ROIAlignV2"
    return partial(aligned_crops, size=size, batch=batch, samples=head.POOLER_SAMPLING_RATIO, centred=centred)
