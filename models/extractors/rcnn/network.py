"""A loaded detectron2 C4 model, with its convolutions in the accelerator. Boxes and scores are always float32."""

# pyright: reportMissingImports=false

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...accelerator import Frozen, accelerate
from ...device import Hardware
from .pooling import aligned_crops, max_crops

# detectron2's anchor generator relies on meshgrid's default, which a user can do nothing about.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")

# On a CPU, res5's maps for a few boxes stay in the cache. A GPU wants many at once.
_CPU_BOXES = 12
_GPU_BOXES = 300


@dataclass(frozen=True)
class Loaded:
    revision: str  # of the weights and the config
    model: Any = field(repr=False)
    config: Any = field(repr=False)


class Network:
    def __init__(self, loaded: Loaded, hardware: Hardware) -> None:
        self.backbone = accelerate(rcnn_backbone, loaded, hardware=hardware, libraries=["detectron2"])
        self.res5 = accelerate(rcnn_res5, loaded, hardware=hardware, libraries=["detectron2"])
        self.proposer = loaded.model.proposal_generator.to(hardware.device)
        self.predictor = loaded.model.roi_heads.box_predictor.to(hardware.device)
        self.stride = loaded.model.backbone.output_shape()["res4"].stride
        self.crops = _cropper(loaded.config.MODEL.ROI_BOX_HEAD, hardware)

    def maps(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """res4, and the proposal head's hidden map. Pixels are (1, 3, height, width), in the model's channel order."""
        maps, hidden = self.backbone(pixels)
        return maps, hidden

    def candidates(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Every anchor's box (anchors, 4), and its objectness (anchors,)."""
        head = self.proposer.rpn_head
        (anchors,) = self.proposer.anchor_generator([hidden])
        deltas = head.anchor_deltas(hidden).permute(0, 2, 3, 1).reshape(-1, 4)
        objectness = head.objectness_logits(hidden).permute(0, 2, 3, 1).flatten()
        return self.proposer.box2box_transform.apply_deltas(deltas, anchors.tensor), objectness

    def propose(self, hidden: Tensor, size: tuple[int, int], min_side: float) -> Tensor:
        """(proposals, 4) in the pixels of an input of this (height, width)."""
        from detectron2.modeling.proposal_generator.proposal_utils import find_top_rpn_proposals

        boxes, objectness = self.candidates(hidden)
        # The original drops small boxes before it takes the best few thousand, and detectron2 only after.
        inside = torch.minimum(boxes.clamp(min=0), boxes.new_tensor(size[::-1] * 2))
        large = (inside[:, 2:] - inside[:, :2]).amin(1) >= min_side
        proposer = self.proposer
        (found,) = find_top_rpn_proposals(
            [boxes[large][None]],
            [objectness[large][None]],
            [size],
            proposer.nms_thresh,
            proposer.pre_nms_topk[False],
            proposer.post_nms_topk[False],
            proposer.min_box_size,
            training=False,
        )
        return found.proposal_boxes.tensor

    def describe(self, maps: Tensor, boxes: Tensor) -> Tensor:
        """(boxes, 2048): the mean of res5 over each box."""
        crops = self.crops(maps[0].permute(1, 2, 0).contiguous(), boxes / self.stride)
        return torch.cat([self.res5(crop)[0] for crop in crops])

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each box's class probabilities, and its attribute if there are any. Background comes last."""
        head = self.predictor
        logits = head.cls_score(features)
        if not hasattr(head, "attr_score"):
            return logits.softmax(-1)[:, :-1], None
        joined = torch.cat([features, head.cls_embedding(logits.argmax(-1))], dim=-1)
        return logits.softmax(-1)[:, :-1], head.attr_score(head.fc_attr(joined).relu())[:, :-1].argmax(-1)


class Backbone(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.mean = nn.Buffer(model.pixel_mean)
        self.std = nn.Buffer(model.pixel_std)
        self.resnet = model.backbone
        self.proposal_trunk = model.proposal_generator.rpn_head.conv

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.resnet((pixels - self.mean) / self.std)["res4"]
        return maps, self.proposal_trunk(maps)


class Res5(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.blocks = model.roi_heads.res5

    def forward(self, crops: Tensor) -> Tensor:
        """(boxes, size, size, channels) to (boxes, 2048)."""
        return self.blocks(crops.permute(0, 3, 1, 2)).mean((2, 3))


def rcnn_backbone(loaded: Loaded) -> Frozen:
    return Frozen(Backbone(loaded.model), [(255 * torch.rand(1, 3, *size),) for size in ((64, 96), (77, 50))])


def rcnn_res5(loaded: Loaded) -> Frozen:
    size = loaded.config.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
    channels = loaded.model.backbone.output_shape()["res4"].channels
    return Frozen(Res5(loaded.model), [(torch.rand(boxes, size, size, channels),) for boxes in (2, 1)])


def _cropper(head: Any, hardware: Hardware) -> partial:
    size = head.POOLER_RESOLUTION
    batch = _CPU_BOXES if hardware.device.type == "cpu" else _GPU_BOXES
    if head.POOLER_TYPE == "ROIPool":
        return partial(max_crops, size=size, batch=batch)
    centred = head.POOLER_TYPE == "ROIAlignV2"
    return partial(aligned_crops, size=size, batch=batch, samples=head.POOLER_SAMPLING_RATIO, centred=centred)
