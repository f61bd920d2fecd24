import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity
from torchvision.ops import nms

from capmill.models.accelerator import accelerate
from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.extractors.faster_rcnn import FasterRcnn, input_size, surviving_scores
from capmill.models.extractors.rcnn import network
from capmill.models.extractors.rcnn.files import OBJECTS

from . import seeded_detector as seeded

FLOAT32 = Hardware.choose("cpu", "float32")


def picture(width=200, height=150, seed=0):
    """Coloured blobs at two scales."""
    random = np.random.default_rng(seed)
    coarse, fine = (Image.fromarray(random.integers(0, 256, (n, n, 3), dtype=np.uint8)) for n in (6, 40))
    return Image.blend(coarse.resize((width, height)), fine.resize((width, height)), 0.4)


def detector(weights, config=None, hardware=FLOAT32, **options):
    options = {"size": 192, "proposals": 48} | options
    return FasterRcnn(str(weights), None, hardware, config=config and str(config), **options)


def scores_class_by_class(boxes, probabilities):
    best = torch.zeros(len(boxes))
    for scores in probabilities.T:
        kept = nms(boxes, scores, 0.3)
        best[kept] = torch.maximum(best[kept], scores[kept])
    return best


def assert_equals_stock(weights, config, image):
    stock = seeded.stock_model(weights, seeded.zoo_config(str(config)), 48)
    boxes, (height, width), features, probabilities = seeded.stock_proposals(stock, image, 192)
    scores, kept = scores_class_by_class(boxes, probabilities).sort(descending=True, stable=True)
    kept, scale = kept[:36], torch.tensor([image.width / width, image.height / height] * 2)
    (regions,) = detector(weights, config)([image])
    assert regions.features.shape == (36, 2048)
    np.testing.assert_allclose(regions.boxes, (boxes[kept] * scale).numpy(), atol=0.01)
    np.testing.assert_allclose(regions.scores, scores[:36].numpy(), atol=1e-3)
    np.testing.assert_allclose(regions.features, features[kept].numpy(), rtol=1e-3, atol=1e-4)
    return regions, probabilities[kept].argmax(1).tolist()


@pytest.fixture
def unconverted(monkeypatch):
    """For tests of what happens around the convolutions, each of which would spend seconds on converting them."""
    monkeypatch.setattr(network, "accelerate", partial(accelerate, convert=False))


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    return seeded.write_narrow(tmp_path_factory.mktemp("narrow"))


@pytest.fixture(scope="module")
def visual_genome(tmp_path_factory):
    return seeded.write_visual_genome(tmp_path_factory.mktemp("visual_genome"))


def test_suppression_equals_torchvisions_class_by_class():
    torch.manual_seed(0)
    boxes, probabilities = torch.rand(120, 2, 2).sort(1).values.flatten(1), torch.rand(120, 9)
    scores = surviving_scores(boxes, probabilities)
    assert torch.equal(scores, scores_class_by_class(boxes, probabilities))
    assert (scores < probabilities.amax(1)).any()


@pytest.mark.parametrize(
    ("picture_size", "expected"),
    [((640, 480), (600, 800)), ((333, 500), (901, 600)), ((640, 240), (375, 1000)), ((5000, 1), (16, 1000))],
)
def test_input_size(picture_size, expected):
    assert input_size(*picture_size, 600) == expected


@pytest.mark.detectron2
def test_a_zoo_model_equals_stock_detectron2(tmp_path):
    from detectron2.data import MetadataCatalog

    regions, classes = assert_equals_stock(seeded.write_zoo(tmp_path), seeded.ZOO_MODEL, picture())
    assert regions.labels == [MetadataCatalog.get("coco_2017_train").thing_classes[n] for n in classes]
    assert (regions.boxes.dtype, regions.features.dtype, regions.attributes) == ("float32", "float16", None)


@pytest.mark.detectron2
@pytest.mark.parametrize(
    "changes",
    [
        {"RESNETS": {"NORM": "GN", "WIDTH_PER_GROUP": 32}, "ROI_BOX_HEAD": {"POOLER_TYPE": "ROIAlign"}},
        {"RESNETS": {"NORM": "BN", "STRIDE_IN_1X1": False, "NUM_GROUPS": 2}, "RPN": {"CONV_DIMS": [64, 32]}},
        {"ROI_HEADS": {"NUM_CLASSES": 3}, "ROI_BOX_HEAD": {"POOLER_TYPE": "ROIPool", "POOLER_RESOLUTION": 7}},
    ],
)
def test_a_users_own_model_equals_stock_detectron2(tmp_path, changes):
    assert_equals_stock(*seeded.write_narrow(tmp_path, **changes), picture(230, 410))


@pytest.mark.detectron2
def test_visual_genome_has_its_four_changes(visual_genome):
    stock = seeded.stock_model(visual_genome, None, 12)
    ramp = torch.arange(36.0).view(1, 1, 6, 6)
    assert stock.backbone.stem.pool(ramp)[0, 0].tolist() == [[14, 16, 17], [26, 28, 29], [32, 34, 35]]
    assert stock.proposal_generator.rpn_head.conv.out_channels == 512
    assert [block.conv2.dilation for block in stock.roi_heads.res5] == [(2, 2)] * 3
    assert stock.roi_heads.res5(torch.zeros(1, 1024, 3, 3)).shape == (1, 2048, 3, 3)

    image = picture(260, 192)  # already at its input size, where the two ways of resizing agree
    boxes, _, features, probabilities = seeded.stock_proposals(stock, image, 192)
    ours = detector(visual_genome, proposals=12)
    found, (regions,) = ours.propose(image), ours([image])
    torch.testing.assert_close(found.boxes, boxes, atol=0.01, rtol=0)
    torch.testing.assert_close(found.features, features, atol=1e-4, rtol=1e-4)
    head = stock.roi_heads.box_predictor
    joined = torch.cat([features, head.cls_embedding.weight[probabilities.argmax(1)]], 1)
    attributes = head.attr_score(head.fc_attr(joined).relu())[:, :400].argmax(1).tolist()
    pairs = zip(probabilities.argmax(1).tolist(), attributes, strict=True)
    expected = sorted((f"object {label}", f"attribute {attribute}") for label, attribute in pairs)
    assert sorted(zip(regions.labels, regions.attributes, strict=True)) == expected


@pytest.mark.detectron2
def test_visual_genome_shrinks_pictures_without_antialiasing(visual_genome):
    large = np.random.default_rng(0).integers(0, 256, (288, 288, 3), dtype=np.uint8)
    ours = detector(visual_genome, size=96, proposals=4)
    shrunk, sampled = (ours.propose(Image.fromarray(pixels)) for pixels in (large, large[1::3, 1::3]))
    torch.testing.assert_close(shrunk.features, sampled.features)
    torch.testing.assert_close(shrunk.boxes, 3 * sampled.boxes)


@pytest.mark.detectron2
def test_small_proposals_are_dropped_by_their_size_in_the_original(narrow):
    def sides(image, min_size):
        boxes = detector(*narrow, size=96, proposals=200, min_size=min_size).propose(image).boxes
        return (boxes[:, 2:] - boxes[:, :2]).amin(1)

    for image in (picture(64, 48), picture(160, 120)):  # one is enlarged, and one shrunk
        assert sides(image, 0).min() < 16 <= sides(image, 16).min() + 1e-3 < 22
    assert len(sides(picture(8, 8), 16))


@pytest.mark.detectron2
def test_bfloat16_stays_within_cosine_099(visual_genome):
    pixels = torch.from_numpy(np.array(picture())).permute(2, 0, 1)[None].float()
    boxes = torch.tensor([[0, 0, 200, 150], [20, 30, 90, 60], [120, 10, 140, 140.0]])
    networks = (detector(visual_genome, hardware=Hardware.choose("cpu", p)).network for p in ("float32", "bfloat16"))
    exact, fast = (each.describe(each.maps(pixels)[0], boxes) for each in networks)
    assert cosine_similarity(exact - exact.mean(0), fast - exact.mean(0)).min() > 0.99


@pytest.mark.detectron2
def test_anchors_in_the_file_are_used(narrow, tmp_path, unconverted):
    weights = torch.load(narrow[0])["model"]
    weights["proposal_generator.anchor_generator.cell_anchors.0"] = torch.tensor([[0, 0, 8, 8.0]] * 15)
    torch.save(weights, tmp_path / "model.pth")
    boxes = detector(tmp_path / "model.pth", narrow[1]).propose(picture(256, 192)).boxes
    assert (boxes[:, 2:] - boxes[:, :2]).max() < 20


@pytest.mark.detectron2
def test_adaptive_keeps_10_to_100_by_the_threshold(narrow):
    def scores(threshold):
        return detector(*narrow, adaptive=True, threshold=threshold, proposals=110, size=320)([picture()])[0].scores

    most = scores(0)
    assert [len(most), len(scores(float(most[22]))), len(scores(1.1))] == [100, 23, 10]


@pytest.mark.detectron2
def test_neighbours_threads_and_odd_shapes_change_nothing(narrow):
    ours, images = detector(*narrow), [picture(), picture(90, 300, 1), picture(1, 1), picture(900, 2)]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda image: ours([image])[0], images))
    for image, one, other in zip(images, alone, ours(images), strict=True):
        np.testing.assert_array_equal(one.features, other.features)
        assert ((one.boxes >= 0) & (one.boxes <= image.size * 2)).all()


@pytest.mark.detectron2
def test_label_names_come_from_beside_the_weights(tmp_path, unconverted):
    files = seeded.write_narrow(tmp_path, ROI_HEADS={"NUM_CLASSES": 2})
    numbers = detector(*files)([picture()])[0].labels
    (tmp_path / OBJECTS).write_text("cat\ndog\n")
    assert detector(*files)([picture()])[0].labels == [["cat", "dog"][int(n)] for n in numbers]
    (tmp_path / OBJECTS).write_text("background\ncat\ndog\n")
    with pytest.raises(ModelError, match="has 3 names, and the model has 2"):
        detector(*files)


@pytest.mark.detectron2
@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ({}, r"do not fit the architecture: \d+ misshapen"),
        ({"ROI_HEADS": {"NAME": "StandardROIHeads"}}, "Use a C4 Faster R-CNN"),
        ({"RESNETS": {"RES2_OUT_CHANNELS": 64}}, "512 wide"),
        ({"RESNETS": {"DEPTH": 51}}, "cannot build this config"),
        ({"RESNETS": {"DEPTH": "deep"}}, "not valid.*DEPTH"),
    ],
)
def test_the_wrong_architecture_is_refused(narrow, tmp_path, model, complaint):
    config = {"MODEL": {"ROI_HEADS": {"NAME": "Res5ROIHeads"}} | model}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=complaint):
        detector(narrow[0], tmp_path / "config.yaml")


@pytest.mark.detectron2
@pytest.mark.parametrize("name", ["backbone.stem.conv1.weight", "roi_heads.res5.2.conv3.weight"])
def test_weights_that_diverge_give_an_error(narrow, tmp_path, name):
    weights = torch.load(narrow[0])["model"]
    weights[name] *= 1e30
    torch.save(weights, tmp_path / "model.pth")
    with pytest.raises(ModelError, match="no finite features"):
        detector(tmp_path / "model.pth", narrow[1])([picture()])
