"""Faster R-CNN weights from a seed, and stock detectron2's own answers for them."""

import json
import pickle

import numpy as np
import torch
from torch import nn

from capmill.models.extractors.rcnn.architecture import build_model, make_config
from capmill.models.extractors.rcnn.files import ATTRIBUTES, OBJECTS, _detectron2_folder, _read_config

ZOO_MODEL = "COCO-Detection/faster_rcnn_R_50_C4_1x"


def zoo_config(name):
    return _read_config(name, _detectron2_folder() / "model_zoo" / "configs")


def seeded_model(settings, seed=0):
    """Scaled so that features stay finite and differ between boxes, and no batch norm is the identity."""
    torch.manual_seed(seed)
    model = build_model(make_config(settings, 300), settings is None, attributes=settings is None)
    for name, value in model.state_dict().items():
        if name.endswith(("norm.weight", "running_var")):
            value.uniform_(0.7, 1.3).mul_(0.25 if "conv3.norm.weight" in name else 1)
        elif name.endswith(("norm.bias", "running_mean")):
            value.normal_(0, 0.02)
        elif value.ndim == 4 and "rpn_head" not in name:
            # Filters that sum to zero respond to the picture, where others would pass on one common mean.
            nn.init.kaiming_normal_(value).sub_(value.mean((1, 2, 3), keepdim=True))
    model.backbone.stem.conv1.weight.data /= 57
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.3)
    return model


def write_visual_genome(folder):
    """The full-size architecture with its label lists. Returns the weights file."""
    (folder / OBJECTS).write_text("".join(f"object {n},synonym\n" for n in range(1600)))
    (folder / ATTRIBUTES).write_text("".join(f"attribute {n}\n" for n in range(400)))
    torch.save(seeded_model(None).state_dict(), folder / "pytorch_model.bin")
    return folder / "pytorch_model.bin"


def write_zoo(folder, name=ZOO_MODEL):
    """A zoo model in the zoo's file format. Returns the weights file, whose config is `name`."""
    arrays = {key: value.numpy() for key, value in seeded_model(zoo_config(name)).state_dict().items()}
    (folder / "model_final.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "a seed"}, 2))
    return folder / "model_final.pkl"


def write_narrow(folder, **changes):
    """A user's own model, cheap enough for whole builds. Returns the weights and config files."""
    settings = zoo_config(ZOO_MODEL)
    settings["MODEL"]["RESNETS"] |= {"WIDTH_PER_GROUP": 8}
    for section, values in changes.items():
        settings["MODEL"][section] = settings["MODEL"].get(section, {}) | values
    (folder / "config.yaml").write_text(json.dumps(settings))
    torch.save({"model": seeded_model(settings).state_dict(), "iteration": 9}, folder / "model_final.pth")
    return folder / "model_final.pth", folder / "config.yaml"


def stock_model(weights, settings, proposals):
    """Loaded by detectron2's own checkpointer."""
    from detectron2.checkpoint import DetectionCheckpointer

    model = build_model(make_config(settings, proposals), settings is None, attributes=settings is None)
    DetectionCheckpointer(model).load(str(weights))
    return model


def stock_input(model, image, size):
    from detectron2.data.transforms import ResizeShortestEdge

    bgr = np.array(image)[:, :, ::-1]
    resized = ResizeShortestEdge(size, round(size * 5 / 3)).get_transform(bgr).apply_image(bgr)
    return model.preprocess_image([{"image": torch.from_numpy(resized.astype("float32").transpose(2, 0, 1))}])


@torch.inference_mode()
def stock_proposals(model, image, size):
    """Boxes in the resized picture's pixels, that picture's (height, width), features and probabilities."""
    batch = stock_input(model, image, size)
    maps = model.backbone(batch.tensor)
    boxes = model.proposal_generator(batch, maps)[0][0].proposal_boxes
    features = model.roi_heads._shared_roi_transform([maps["res4"]], [boxes]).mean((2, 3))
    logits, _ = model.roi_heads.box_predictor(features)
    return boxes.tensor, batch.image_sizes[0], features, logits.softmax(-1)[:, :-1]
