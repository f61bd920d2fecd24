"""Bottom-up features (Anderson et al., 2018) from a C4 Faster R-CNN on stock detectron2."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from ..device import Hardware
from ..errors import ModelError
from .rcnn.architecture import dataset_classes, load_model, make_config
from .rcnn.files import ATTRIBUTES, OBJECTS, find_weights
from .rcnn.network import Loaded, Network
from .regions import Regions, choose_boxes

_NMS_OVERLAP = 0.3
_SMALLEST_SIDE = 16  # one cell of res4


class Proposals(NamedTuple):
    """Every region that the network considered."""

    boxes: Tensor  # (proposals, 4) in the original's pixels
    features: Tensor  # (proposals, 2048) float32
    probabilities: Tensor  # (proposals, classes)
    attributes: Tensor | None  # (proposals,)


class FasterRcnn:
    """As in the original recipe, a region's box is the proposal that its features were pooled from."""

    def __init__(
        self,
        name: str,
        revision: str | None,
        hardware: Hardware,
        *,
        config: str | None = None,
        adaptive: bool = False,
        threshold: float = 0.2,
        size: int = 600,
        proposals: int = 300,
        min_size: int = 0,
    ) -> None:
        files = find_weights(name, revision, config)
        settings = make_config(files.config, proposals)
        stock = load_model(files, settings)
        self.name = name
        self.adaptive = adaptive
        self.threshold = threshold
        self.size = size
        self.min_size = min_size  # of a proposal's sides, in the original's pixels
        self.from_caffe = files.config is None
        self.bgr = settings.INPUT.FORMAT == "BGR"
        self.objects = files.objects or dataset_classes(settings)
        self.attributes = files.attributes or []
        head = stock.roi_heads.box_predictor
        _check_names(OBJECTS, self.objects, head.cls_score.out_features - 1)
        if hasattr(head, "attr_score"):
            _check_names(ATTRIBUTES, self.attributes, head.attr_score.out_features - 1)
        self.network = Network(Loaded(files.revision, stock, settings), hardware)

    def __call__(self, images: Iterable[Image]) -> list[Regions]:
        # One at a time: padding would make features depend on an image's neighbours.
        return [self._choose(self.propose(image)) for image in images]

    @torch.inference_mode()
    def propose(self, image: Image) -> Proposals:
        height, width = input_size(*image.size, self.size)
        maps, hidden = self.network.maps(self._pixels(image, height, width))
        # A picture smaller than the least size would be left with no proposal at all.
        min_size = self.min_size if min(image.size) > 2 * self.min_size else 0
        boxes = self.network.propose(hidden, (height, width), min_size * height / image.height)
        features = self.network.describe(maps, boxes) if len(boxes) else None
        if features is None or not features.half().isfinite().all():
            raise ModelError(
                f"{self.name} gives no finite features for a {image.width}x{image.height} picture. "
                "Check that the weights are trained, and that the config is theirs"
            )
        probabilities, attributes = self.network.classify(features)
        boxes = boxes.cpu() / torch.tensor((width, height) * 2) * torch.tensor(image.size * 2)
        return Proposals(boxes, features.cpu(), probabilities.cpu(), attributes)

    def _pixels(self, image: Image, height: int, width: int) -> Tensor:
        """Resized as in training: as floats with no antialiasing for Caffe, by Pillow for detectron2."""
        if not self.from_caffe:
            image = image.resize((width, height), Resampling.BILINEAR)
        pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2).float()
        if self.from_caffe:
            pixels = functional.interpolate(pixels, (height, width), mode="bilinear")
        return pixels.flip(1) if self.bgr else pixels

    def _choose(self, found: Proposals) -> Regions:
        scores = surviving_scores(found.boxes, found.probabilities)
        kept = choose_boxes(scores, self.adaptive, self.threshold)
        return Regions(
            found.boxes[kept].numpy(),
            [self.objects[label] for label in found.probabilities[kept].argmax(1).tolist()],
            scores[kept].numpy(),
            found.features[kept].half().numpy(),
            None if found.attributes is None else [self.attributes[n] for n in found.attributes[kept].tolist()],
        )


def input_size(width: int, height: int, size: int) -> tuple[int, int]:
    """(height, width) with the short side at `size`, unless the long side would pass five thirds of that."""
    scale = min(size / min(width, height), round(size * 5 / 3) / max(width, height))
    return max(_SMALLEST_SIDE, int(height * scale + 0.5)), max(_SMALLEST_SIDE, int(width * scale + 0.5))


def surviving_scores(boxes: Tensor, probabilities: Tensor) -> Tensor:
    """Each box's best probability among the classes in which non-maximum suppression keeps it, or zero."""
    apart = (box_iou(boxes, boxes) <= _NMS_OVERLAP).fill_diagonal_(True).numpy()
    alive = np.ones(probabilities.T.shape, dtype=bool)
    classes = np.arange(len(alive))
    # All classes step through their rankings together, which is 300 steps instead of 1,600 calls.
    for candidates in probabilities.argsort(dim=0, descending=True, stable=True).numpy():
        winners = alive[classes, candidates]
        alive[winners] &= apart[candidates[winners]]
    return (probabilities * torch.from_numpy(alive).T).amax(1)


def _check_names(file: str, names: list[str], count: int) -> None:
    if len(names) != count:
        raise ModelError(
            f"{file} beside the weights has {len(names)} names, and the model has {count} classes. "
            "Give one name a line, with none for the background"
        )
