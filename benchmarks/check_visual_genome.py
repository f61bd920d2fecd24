"""Checks the real Visual Genome weights against published features of the same photographs.

Run from the checkout, in the detectron2 environment:
    python -m benchmarks.check_visual_genome PUBLISHED_FEATURES COCO_FOLDER [--weights FILE]
Each published region is matched with our proposal that overlaps it most. The other proposals are the control.
"""

import argparse
import itertools
import sys
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_iou

from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.extractors.faster_rcnn import FasterRcnn
from capmill.models.extractors.rcnn.files import VISUAL_GENOME
from capmill.storage.errors import DataError
from capmill.storage.feature_files import ImageFeatures, read_features
from capmill.storage.sources.files import coco_id


def compare(detector: FasterRcnn, published: ImageFeatures, image: Image.Image) -> Tensor:
    """(3, regions): the overlap with the best proposal, the cosine to it, and the median cosine to all."""
    if published.boxes is None:
        raise DataError("These features have no boxes to match. Give a TSV or an HDF5 file")
    ours = detector.propose(image)
    overlap, nearest = box_iou(torch.from_numpy(published.boxes), ours.boxes).max(1)
    cosines = normalize(torch.from_numpy(published.features).float()) @ normalize(ours.features).T
    return torch.stack([overlap, cosines.gather(1, nearest[:, None])[:, 0], cosines.median(1).values])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--weights", default=VISUAL_GENOME)
    parser.add_argument("--images", type=int, default=5)
    parser.add_argument("--least", type=float, default=0.95, help="the median cosine that passes")
    options = parser.parse_args()
    files = {coco_id(path.name): path for path in options.photographs.rglob("*.jpg")}
    present = (record for record in read_features(options.features) if record.image_id in files)
    detector = FasterRcnn(options.weights, None, Hardware.choose(), min_size=16)
    results = [
        compare(detector, record, Image.open(files[record.image_id]).convert("RGB"))
        for record in itertools.islice(present, options.images)
    ]
    if not results:
        raise DataError(f"{options.photographs} has none of the images in {options.features}. Give COCO's folder")
    overlap, cosine, control = torch.cat(results, dim=1).median(1).values.tolist()
    print(f"{len(results)} images: median overlap {overlap:.3f}, cosine {cosine:.4f} (control {control:.4f})")
    if cosine < options.least or 1 - cosine > (1 - control) / 2:
        sys.exit(f"Failed: the cosine should reach {options.least}, and be twice as near to 1 as the control")
    print("Passed")


if __name__ == "__main__":
    try:
        main()
    except (DataError, ModelError) as error:
        sys.exit(str(error))
