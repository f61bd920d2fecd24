"""DETR's input size: time against recall of its own confident boxes at full size, on the COCO photographs."""

import time

import torch
from PIL import Image

from capmill.models.device import Hardware
from capmill.models.extractors.detr import Detr
from capmill.tasks.stages.regions import DETR

from .harness import coco_photographs, match_share, table

CONFIDENT, FULL_SIZE, SIZES = 0.9, 800, (224, 320, 384, 480, 640)


def main() -> None:
    images = [Image.open(path).convert("RGB") for path in coco_photographs()[::4]]
    detector = Detr(DETR, None, Hardware.choose(), size=FULL_SIZE, enlarge=True, adaptive=False, threshold=0)
    rows, full, full_seconds = [], [], 0.0
    for size in (FULL_SIZE, *SIZES):
        detector.size, detector.enlarge = size, size > 480
        detector(images[:1])  # the first call lays the weights out
        start = time.process_time()
        found = [detector([image])[0] for image in images]
        seconds = time.process_time() - start
        if size == FULL_SIZE:
            full, full_seconds = [torch.tensor(r.boxes[r.scores >= CONFIDENT]) for r in found], seconds
        boxes = [torch.tensor(regions.boxes) for regions in found]
        recalls = [f"{match_share(full, boxes, overlap):.1%}" for overlap in (0.5, 0.75)]
        rows.append([size, f"{seconds / full_seconds:.2f}", *recalls])
    print(f"{len(images)} photographs, {sum(map(len, full))} boxes scoring {CONFIDENT} or more at full size")
    table(["short side", "time against full size", "recall at IoU 0.5", "at IoU 0.75"], rows)


if __name__ == "__main__":
    main()
