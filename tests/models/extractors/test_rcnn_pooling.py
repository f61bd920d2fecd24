import pytest
import torch
from torchvision.ops import roi_align, roi_pool

from capmill.models.extractors.rcnn.pooling import aligned_crops, max_crops

SHAPES = [(38, 63), (5, 3), (1, 1)]


def scene(height, width):
    """Boxes of every size, some empty and some over the edge."""
    generator = torch.Generator().manual_seed(0)
    corners = torch.rand(200, 2, 2, generator=generator) * torch.tensor([width + 3, height + 3])
    boxes = corners.sort(1).values.flatten(1)
    boxes[50:60, 2:] = boxes[50:60, :2]
    return torch.randn(1, 5, height, width, generator=generator), boxes


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [7, 14])
def test_max_crops_equal_roi_pool(shape, size):
    maps, boxes = scene(*shape)
    boxes[:50] = (boxes[:50] * 2).round() / 2  # halves round up, not to even
    crops = torch.cat(list(max_crops(maps[0].permute(1, 2, 0), boxes, size, batch=64)))
    assert torch.equal(crops.permute(0, 3, 1, 2), roi_pool(maps, [boxes], size))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("centred", [True, False])
def test_aligned_crops_equal_roi_align(shape, samples, centred):
    maps, boxes = scene(*shape)
    crops = torch.cat(list(aligned_crops(maps[0].permute(1, 2, 0), boxes, 14, 64, samples, centred)))
    expected = roi_align(maps, [boxes], 14, sampling_ratio=samples, aligned=centred)
    torch.testing.assert_close(crops.permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)
