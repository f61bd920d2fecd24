"""Builds the stock detectron2 model that a set of files describes, with the Visual Genome changes."""

# pyright: reportMissingImports=false

from typing import Any

from torch import Tensor, nn

from ...errors import ModelError
from .checkpoint import load_strictly, read_weights
from .files import ModelFiles

# The stem and res5 differ from detectron2's too, in ways that its config cannot express.
VISUAL_GENOME_CONFIG = {
    "MODEL": {
        "PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
        "RESNETS": {"DEPTH": 101},
        "ANCHOR_GENERATOR": {"SIZES": [[64, 128, 256, 512]]},
        "RPN": {"CONV_DIMS": [512], "PRE_NMS_TOPK_TEST": 6000},
        "ROI_HEADS": {"NAME": "Res5ROIHeads", "NUM_CLASSES": 1600},
        "ROI_BOX_HEAD": {"POOLER_TYPE": "ROIPool"},
    }
}
_C4 = ("GeneralizedRCNN", "build_resnet_backbone", "RPN", "StandardRPNHead", "Res5ROIHeads")


class CaffeStem(nn.Module):
    """Caffe's max-pool has no padding and rounds up, which shifts every later map by half a cell."""

    def __init__(self, conv1: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1
        self.pool = nn.MaxPool2d(3, stride=2, ceil_mode=True)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.pool(self.conv1(pixels).relu_())


def make_config(settings: dict[str, Any] | None, proposals: int) -> Any:
    from detectron2.config import CfgNode, get_cfg

    config = get_cfg()
    config.set_new_allowed(True)  # training scripts add keys of their own
    try:
        config.merge_from_other_cfg(CfgNode(VISUAL_GENOME_CONFIG if settings is None else settings))
    except (ValueError, AssertionError) as error:
        raise ModelError(f"The detectron2 config is not valid: {error}. Correct that key") from error
    model = config.MODEL
    parts = (model.BACKBONE.NAME, model.PROPOSAL_GENERATOR.NAME, model.RPN.HEAD_NAME, model.ROI_HEADS.NAME)
    if (model.META_ARCHITECTURE, *parts) != _C4:
        raise ModelError(
            f"The config describes {model.META_ARCHITECTURE} with {', '.join(parts)}, which has no res5 "
            f"features to give. Use a C4 Faster R-CNN: {', '.join(_C4)}"
        )
    if (width := 8 * model.RESNETS.RES2_OUT_CHANNELS) != 2048:
        raise ModelError(f"The config's res5 is {width} wide. Use a model with 2048-d features")
    model.DEVICE = "cpu"
    model.RPN.POST_NMS_TOPK_TEST = proposals
    return config


def build_model(config: Any, visual_genome: bool, attributes: bool) -> Any:
    """The model with its weights still random."""
    from detectron2 import modeling

    try:
        model = modeling.build_model(config).eval()
    except (AssertionError, KeyError, ValueError) as error:
        raise ModelError(f"detectron2 cannot build this config ({error!r}). Correct the config") from error
    if visual_genome:
        model.backbone.stem = CaffeStem(model.backbone.stem.conv1)
        _dilate(model.roi_heads.res5)
    if attributes:
        predictor = model.roi_heads.box_predictor
        predictor.cls_embedding = nn.Embedding(config.MODEL.ROI_HEADS.NUM_CLASSES + 1, 256)
        predictor.fc_attr = nn.Linear(2048 + 256, 512)
        predictor.attr_score = nn.Linear(512, 400 + 1)
    return model


def _dilate(res5: Any) -> None:
    res5[0].conv1.stride = res5[0].shortcut.stride = (1, 1)
    for block in res5:
        block.conv2.dilation = block.conv2.padding = (2, 2)


def load_model(files: ModelFiles, config: Any) -> Any:
    weights = read_weights(files.path)
    visual_genome = files.config is None
    attributes = visual_genome and any("attr" in name for name in weights)
    model = build_model(config, visual_genome, attributes)
    load_strictly(model, weights, files.path)
    return model.requires_grad_(False)


def dataset_classes(config: Any) -> list[str]:
    """The class names of the config's training set if detectron2 knows them, or else the class numbers."""
    from detectron2.data import MetadataCatalog

    count = config.MODEL.ROI_HEADS.NUM_CLASSES
    known = (MetadataCatalog.get(name).get("thing_classes", []) for name in config.DATASETS.TRAIN)
    return next((list(names) for names in known if len(names) == count), [str(n) for n in range(count)])
