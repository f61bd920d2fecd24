"""The real weights, beside transformers' own code."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.ops import box_iou

from capmill.models.accelerator_cpu import Compiled
from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.extractors.detr import Detr, find_weights, input_size
from capmill.models.extractors.detr_stock import Body, Heads, Positions
from capmill.models.extractors.pixels import Normalize
from capmill.models.extractors.regions import pool
from capmill.tasks.stages.regions import DETR


@pytest.fixture(scope="module")
@torch.no_grad()
def stock_detections(photographs):
    from transformers import AutoImageProcessor, DetrForObjectDetection

    model, image = DetrForObjectDetection.from_pretrained(DETR).eval(), photographs[1]
    processor = AutoImageProcessor.from_pretrained(DETR, size={"shortest_edge": 320, "longest_edge": 533})
    inputs = processor(images=image, return_tensors="pt")
    (found,) = processor.post_process_object_detection(model(**inputs), 0, [image.size[::-1]])
    best = found["scores"].argsort(descending=True)[:3]
    boxes = torch.minimum(found["boxes"][best].clamp(min=0), torch.tensor(image.size * 2))
    maps = model.model.backbone(**inputs)[-1][0][0]
    labels = [model.config.id2label[label] for label in found["labels"][best].tolist()]
    return boxes, labels, lambda corners: pool(maps, corners / torch.tensor(image.size * 2))


def test_detr_equals_transformers(photographs, stock_detections, hardware):
    detr = Detr(DETR, None, hardware, size=320, enlarge=False, adaptive=False, threshold=0.2)
    assert {isinstance(part, Compiled) for part in (detr.body, detr.positions, detr.heads)} == {
        hardware.device.type == "cpu"
    }
    others = [photographs[3], Image.new("RGB", (1, 1)), photographs[1].transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    *rest, found = detr([*others, photographs[1]])
    boxes, labels, stock_features = stock_detections
    overlaps, matches = box_iou(boxes, torch.tensor(found.boxes)).max(1)
    assert overlaps.min() > 0.85 and found.labels[matches[0]] == labels[0]
    features = torch.tensor(found.features).float()
    assert torch.cosine_similarity(stock_features(boxes)[0], features[matches[0]], 0) > 0.999
    # The other boxes score about 0.02, and bfloat16 moves such guesses. So each region is compared in its own box.
    assert torch.cosine_similarity(stock_features(torch.tensor(found.boxes)), features).min() > 0.995
    for regions in (found, *rest):
        assert regions.features.shape == (36, 2048) and np.isfinite(regions.features).all()
        assert (np.diff(regions.scores) <= 0).all() and (regions.boxes >= 0).all()
    np.testing.assert_allclose(detr(photographs[1:2])[0].boxes[0], found.boxes[0], atol=1)
    detr.adaptive = True
    for detr.threshold, count in ((1, 10), (0, 100), (float(found.scores[19] + found.scores[20]) / 2, 20)):
        assert abs(len(detr(photographs[1:2])[0].labels) - count) <= (count == 20)


@torch.no_grad()
def test_a_dilated_detr_that_transformers_saved(tmp_path, photographs):
    from transformers import DetrConfig, DetrForObjectDetection

    config = DetrConfig(dilation=True, num_labels=91)
    stock = DetrForObjectDetection.from_pretrained(DETR, config=config).eval()
    stock.save_pretrained(tmp_path)
    options = {"size": 224, "enlarge": False, "adaptive": False, "threshold": 0.2}
    pixels = torch.tensor(np.array(photographs[2]))[None]
    expected = stock(Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(pixels))
    detr = Detr(str(tmp_path), None, Hardware.choose("cpu", "float32"), **options)
    maps, logits, boxes = detr.network(pixels)
    assert maps.shape[2:] == (7, 10)
    torch.testing.assert_close(logits, expected.logits, atol=2e-3, rtol=0)
    torch.testing.assert_close(boxes, expected.pred_boxes, atol=1e-3, rtol=0)  # a fifth of a pixel
    _, queries = Body(stock.model)(pixels, Positions(stock.model)(torch.zeros(1, 1, 7, 10)))
    torch.testing.assert_close(Heads(stock)(queries)[1], expected.pred_boxes, atol=2e-4, rtol=0)
    tensors = load_file(tmp_path / "model.safetensors")
    for lost in ("decoder.layers.5.", "layer3.2.", "layer4."):
        (folder := tmp_path / lost).mkdir()
        (folder / "config.json").write_bytes((tmp_path / "config.json").read_bytes())
        save_file({name: tensor for name, tensor in tensors.items() if lost not in name}, folder / "model.safetensors")
        with pytest.raises(ModelError, match=f"not a whole DETR.*lacks.*{lost}"):
            Detr(str(folder), None, Hardware.choose("cpu"), **options)


def test_a_missing_folder_is_named():
    with pytest.raises(ModelError, match="/no/such/folder"):
        find_weights("/no/such/folder")


def test_a_box_pools_the_cells_that_it_covers():
    maps = torch.tensor([[[1.0, 3.0], [5.0, 7.0]]])
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.25, 0, 1, 0.5], [1, 1, 1, 1]])
    assert pool(maps, boxes)[:, 0].tolist() == pytest.approx([4, 1, (0.25 + 1.5) / 0.75, 7])


@pytest.mark.parametrize(
    ("size", "enlarge", "expected"),
    [((4000, 3000), False, (480, 640)), ((500, 375), False, (375, 500)), ((500, 375), True, (480, 640)),
     ((32, 32), False, (224, 224)), ((100_000, 10), False, (1, 800))],
)  # fmt: skip
def test_input_size(size, enlarge, expected):
    assert input_size(*size, 480, enlarge) == expected
