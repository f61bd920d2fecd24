"""Our Faster R-CNN beside stock detectron2 in float32, on the same seeded weights and photographs.

Run from the checkout, in the detectron2 environment: python -m benchmarks.faster_rcnn [--zoo NAME]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cosine_similarity

from capmill.models.device import Hardware
from capmill.models.extractors.faster_rcnn import FasterRcnn
from tests.models.extractors import seeded_detector as seeded

from .harness import coco_photographs, timed

SIZE, PROPOSALS = 600, 300


@torch.inference_mode()
def features_at(ours: FasterRcnn, stock: Any, image: Image.Image, boxes: Tensor) -> Tensor:
    """Our features for stock detectron2's own pixels and proposals."""
    pixels = seeded.stock_input(stock, image, SIZE).tensor * stock.pixel_std + stock.pixel_mean
    return ours.network.describe(ours.network.maps(pixels)[0], boxes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", help="a zoo model's name, in place of the Visual Genome architecture")
    parser.add_argument("--images", type=int, default=3)
    options = parser.parse_args()
    files = coco_photographs()[: options.images]
    images = [Image.open(file).convert("RGB") for file in files]
    hardware = Hardware.choose("cpu")
    with tempfile.TemporaryDirectory() as name:
        folder, zoo = Path(name), options.zoo
        weights = seeded.write_zoo(folder, zoo) if zoo else seeded.write_visual_genome(folder)
        stock = seeded.stock_model(weights, zoo and seeded.zoo_config(zoo), PROPOSALS)
        ours = FasterRcnn(str(weights), None, hardware, config=zoo, size=SIZE, proposals=PROPOSALS)

    ours(images[:1])  # the first call lays the weights out
    stock_time = our_time = 0.0
    expected, found = [], []
    for image in images:
        seconds, (boxes, _, features, _) = timed(partial(seeded.stock_proposals, stock, image, SIZE))
        stock_time += seconds
        our_time += timed(partial(ours, [image]))[0]
        expected.append(features)
        found.append(features_at(ours, stock, image, boxes))
    expected, found = torch.cat(expected), torch.cat(found)
    centre = expected.mean(0)
    print(f"{len(images)} photographs, {len(expected)} proposals, {torch.get_num_threads()} threads")
    print(f"stock detectron2, float32: {stock_time / len(images):.2f} s an image")
    print(f"ours, {hardware}: {our_time / len(images):.2f} s an image, {stock_time / our_time:.2f}x")
    print(f"lowest cosine on the same proposals: {cosine_similarity(expected, found).min():.5f}")
    print(f"the same, less the mean feature: {cosine_similarity(expected - centre, found - centre).min():.5f}")


if __name__ == "__main__":
    main()
