"""The real weights, beside the libraries' own code."""

import json
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_images
from torchvision.ops import box_iou

from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.extractors.clip import catalogue
from capmill.models.extractors.clip.images import ImageEncoder
from capmill.models.extractors.clip.texts import TextEncoder
from capmill.models.extractors.detr import Detr, find_weights, input_size, pool
from capmill.tasks.stages.regions import DETR
from tests.small import tiny_clip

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
    see, read = (kind(MODEL, "openai", None, Hardware.choose(*hardware)) for kind in (ImageEncoder, TextEncoder))
    embeddings, grids = see(photographs)
    assert (embeddings * expected[0]).sum(1).min() > 0.995
    assert (read(TEXTS) * expected[1]).sum(1).min() > 0.999
    assert grids.shape == (4, 49, 768)
    assert torch.cosine_similarity(torch.tensor(grids).float().flatten(1), expected[2].flatten(1)).min() > 0.995
    assert see(photographs[1:2])[0][0] @ embeddings[1] > 0.999
    assert read(TEXTS[:1])[0] @ read(TEXTS)[0] > 0.999
    squashed = see(photographs[:1], squash=True)[0][0]
    assert squashed @ see([photographs[0].resize((224, 224))])[0][0] > 0.995 > squashed @ embeddings[0]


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
    see, read = (kind(name, str(path), None, Hardware.choose("cpu", "float32")) for kind in (ImageEncoder, TextEncoder))
    stock = stock_clip(name, str(path), photographs)
    embeddings, grids = see(photographs)
    np.testing.assert_allclose(embeddings[:3], stock[0][:3], atol=2e-3)
    np.testing.assert_allclose(read(TEXTS), stock[1], atol=1e-4)
    assert grids.shape[1] == patches
    with pytest.raises(ModelError, match="has changed"):
        catalogue.find_weights(name, str(path), "0" * 64)
    torch.save({"logit_scale": torch.ones(())}, path)
    with pytest.raises(ModelError, match="does not hold weights"):
        ImageEncoder(name, str(path), None, Hardware.choose("cpu"))


@pytest.fixture(scope="module")
def small_text_towers(tmp_path_factory):
    name, path, _ = tiny_clip(tmp_path_factory.mktemp("clip"), text_layers=3).values()
    stock, tokenize = open_clip.create_model(name, path).eval(), open_clip.get_tokenizer(name)
    ours = TextEncoder(name, path, None, Hardware.choose("cpu", "float32"))
    return ours, lambda texts: stock.encode_text(tokenize(texts), normalize=True).detach().numpy()


PHRASES = st.sampled_from(["a", "a dog", "!", "runs on the grass", "<end_of_text>", "far " * 40])


@given(st.lists(st.lists(PHRASES, max_size=5).map(" ".join), min_size=1, max_size=12))
def test_texts_that_begin_alike_are_embedded_as_if_alone(small_text_towers, texts):
    ours, stock = small_text_towers
    np.testing.assert_allclose(ours(texts), stock(texts), atol=1e-5)


def test_the_default_models_load_without_their_libraries_slow_imports():
    script = """
import sys
from capmill.tasks.build.recipe import Recipe
for step in (step for step in Recipe().steps() if step.stage in Recipe().stages):
    step.resolved().load(Recipe().compute)
print(*{"open_clip", "timm", "torchvision", "transformers"} & sys.modules.keys(), "torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"


@pytest.mark.parametrize(
    ("find", "message"),
    [
        (lambda: catalogue.find_weights("ViT-B/33", "openai"), "nearest names are ViT-B-3"),
        (lambda: catalogue.find_weights(MODEL, "opnai"), "a file or a tag .*openai"),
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


@torch.no_grad()
def test_a_dilated_detr_that_transformers_saved(tmp_path, photographs):
    from transformers import DetrConfig, DetrForObjectDetection

    config = DetrConfig(dilation=True, num_labels=91)
    stock = DetrForObjectDetection.from_pretrained(DETR, config=config).eval()
    stock.save_pretrained(tmp_path)
    options = {"size": 224, "enlarge": False, "adaptive": False, "threshold": 0.2}
    pixels = torch.tensor(np.array(photographs[2]) / 64 - 2).float().permute(2, 0, 1)[None]
    maps, logits, boxes = Detr(str(tmp_path), None, Hardware.choose("cpu", "float32"), **options).network(pixels)
    assert maps.shape[2:] == (7, 10)
    torch.testing.assert_close(logits, stock(pixels).logits, atol=2e-3, rtol=0)
    torch.testing.assert_close(boxes, stock(pixels).pred_boxes, atol=2e-4, rtol=0)
    tensors = load_file(tmp_path / "model.safetensors")
    for lost in ("decoder.layers.5.", "layer3.2.", "layer4."):
        (folder := tmp_path / lost).mkdir()
        (folder / "config.json").write_bytes((tmp_path / "config.json").read_bytes())
        save_file({name: tensor for name, tensor in tensors.items() if lost not in name}, folder / "model.safetensors")
        with pytest.raises(ModelError, match=f"not a whole DETR.*lacks.*{lost}"):
            Detr(str(folder), None, Hardware.choose("cpu"), **options)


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
