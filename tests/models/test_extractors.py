"""The real weights, beside the libraries' own code."""

import json

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.ops import box_iou

from capmill.models import clip as clip_module
from capmill.models.clip import Clip
from capmill.models.detr import Detr, find_weights, input_size, pool
from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.tasks.regions import DETR

MODEL = "ViT-B-32-quickgelu"
TEXTS = ["A dog.", "Two men in café chairs, talking about the weather", "word " * 200]
HARDWARE = [
    pytest.param(("cpu", "auto"), id="cpu"),
    pytest.param(("cpu", "float32"), id="cpu-float32"),
    pytest.param(("cuda", "auto"), id="cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.fixture(scope="module")
def photographs():
    china, flower = map(Image.fromarray, load_sample_images().images)
    return [china, flower.transpose(Image.Transpose.ROTATE_90), flower.resize((150, 97)), china.resize((2000, 100))]


@torch.no_grad()
def stock_clip(name, pretrained, images):
    model, _, preprocess = open_clip.create_model_and_transforms(name, pretrained)
    pixels = torch.stack([preprocess(image) for image in images])
    embeddings = model.eval().encode_image(pixels, normalize=True)
    texts = model.encode_text(open_clip.get_tokenizer(name)(TEXTS), normalize=True)
    model.visual.output_tokens = name == MODEL
    return embeddings.numpy(), texts.numpy(), model.visual(pixels)[1]


@pytest.fixture(scope="module")
def expected(photographs):
    return stock_clip(MODEL, "openai", photographs)


@pytest.mark.parametrize("hardware", HARDWARE)
def test_clip_equals_open_clip(photographs, expected, hardware):
    clip = Clip(MODEL, "openai", None, Hardware.choose(*hardware))
    embeddings, grids = clip.embed_images(photographs)
    assert (embeddings * expected[0]).sum(1).min() > 0.995
    assert (clip.embed_texts(TEXTS) * expected[1]).sum(1).min() > 0.999
    assert grids.shape == (4, 49, 768)
    assert torch.cosine_similarity(torch.tensor(grids).float().flatten(1), expected[2].flatten(1)).min() > 0.995
    assert clip.embed_images(photographs[1:2])[0][0] @ embeddings[1] > 0.999
    assert clip.embed_texts(TEXTS[:1])[0] @ clip.embed_texts(TEXTS)[0] > 0.999
    squashed = clip.embed_images(photographs[:1], squash=True)[0][0]
    assert squashed @ clip.embed_images([photographs[0].resize((224, 224))])[0][0] > 0.995 > squashed @ embeddings[0]


@pytest.mark.parametrize(
    ("vision", "custom_text", "patches"),
    [
        ({"layers": 2, "width": 64, "patch_size": 16}, False, 16),
        ({"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}, False, 4),
        ({"timm_model_name": "convnext_atto", "timm_pool": "", "timm_proj": "linear"}, True, 4),
    ],
    ids=["vit-gelu", "resnet", "timm"],
)
def test_other_kinds_of_open_clip_model_from_a_file(tmp_path, photographs, vision, custom_text, patches):
    name, path = f"tiny-{tmp_path.name}", tmp_path / "weights.pt"
    config = {"embed_dim": 32, "vision_cfg": vision | {"image_size": 64}, "custom_text": custom_text}
    (tmp_path / f"{name}.json").write_text(json.dumps(config | {"text_cfg": {"width": 32, "heads": 2, "layers": 2}}))
    open_clip.add_model_config(tmp_path / f"{name}.json")
    torch.manual_seed(0)
    torch.save(open_clip.create_model(name).state_dict(), path)
    clip, stock = (
        Clip(name, str(path), None, Hardware.choose("cpu", "float32")),
        stock_clip(name, str(path), photographs),
    )
    embeddings, grids = clip.embed_images(photographs)
    np.testing.assert_allclose(embeddings[:3], stock[0][:3], atol=2e-3)
    np.testing.assert_allclose(clip.embed_texts(TEXTS), stock[1], atol=1e-4)
    assert grids.shape[1] == patches
    with pytest.raises(ModelError, match="has changed"):
        clip_module.find_weights(name, str(path), "0" * 64)
    torch.save({"logit_scale": torch.ones(())}, path)
    with pytest.raises(ModelError, match="does not hold weights"):
        Clip(name, str(path), None, Hardware.choose("cpu"))


@pytest.mark.parametrize(
    ("find", "message"),
    [
        (lambda: clip_module.find_weights("ViT-B/33", "openai"), "nearest names are ViT-B-3"),
        (lambda: clip_module.find_weights(MODEL, "opnai"), "a file or a tag .*openai"),
        (lambda: find_weights("/no/such/folder"), "/no/such/folder"),
        (lambda: Hardware.choose("cuda:63"), "no GPU"),
    ],
)
def test_what_cannot_load_is_an_error_with_the_remedy(find, message):
    with pytest.raises(ModelError, match=message):
        find()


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
    return boxes, labels, pool(maps, boxes / torch.tensor(image.size * 2))


@pytest.mark.parametrize("hardware", HARDWARE)
def test_detr_equals_transformers(photographs, stock_detections, hardware):
    detr = Detr(DETR, None, Hardware.choose(*hardware), size=320, enlarge=False, adaptive=False, threshold=0.2)
    others = [photographs[3], Image.new("RGB", (1, 1)), photographs[1].transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    *rest, found = detr([*others, photographs[1]])
    boxes, labels, features = stock_detections
    overlaps, matches = box_iou(boxes, torch.tensor(found.boxes)).max(1)
    assert overlaps.min() > 0.85 and found.labels[matches[0]] == labels[0]
    assert torch.cosine_similarity(features, torch.tensor(found.features).float()[matches]).min() > 0.995
    for regions in (found, *rest):
        assert regions.features.shape == (36, 2048) and np.isfinite(regions.features).all()
        assert (np.diff(regions.scores) <= 0).all() and (regions.boxes >= 0).all()
    np.testing.assert_allclose(detr(photographs[1:2])[0].boxes[0], found.boxes[0], atol=1)
    detr.adaptive = True
    for detr.threshold, count in ((1, 10), (0, 100), (float(found.scores[19] + found.scores[20]) / 2, 20)):
        assert abs(len(detr(photographs[1:2])[0].labels) - count) <= (count == 20)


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
