"""CLIP's towers, tokeniser and preprocessing, beside open_clip's own."""

import json
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capmill.models.accelerator_cpu import Compiled
from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.extractors.clip import catalogue
from capmill.models.extractors.clip.catalogue import FOLDER, Preprocessing
from capmill.models.extractors.clip.images import ImageEncoder
from capmill.models.extractors.clip.texts import TextEncoder
from capmill.models.extractors.clip.tokenizer import BytePairTokenizer, StockTokenizer, load_tokenizer
from capmill.models.extractors.pixels import RESIZERS, Normalize
from capmill.models.extractors.seeded import write_clip

MODEL = "ViT-B-32-quickgelu"
TEXTS = ["A dog.", "Two men in café chairs, talking about the weather", "word " * 200]
FLOAT32 = Hardware.choose("cpu", "float32")


def encoders(name, pretrained, hardware, **given):
    preprocessing = catalogue.find_preprocessing(name, pretrained, None, given)
    return ImageEncoder(name, pretrained, None, hardware, preprocessing), TextEncoder(name, pretrained, None, hardware)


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


def test_clip_equals_open_clip(photographs, expected, hardware):
    see, read = encoders(MODEL, "openai", hardware)
    assert isinstance(see.network, Compiled) == isinstance(read.network, Compiled) == (hardware.device.type == "cpu")
    embeddings, grids = see(photographs)
    assert (embeddings * expected[0]).sum(1).min() > 0.995
    assert (read(TEXTS) * expected[1]).sum(1).min() > 0.999
    assert grids.shape == (4, 49, 768)
    assert torch.cosine_similarity(torch.tensor(grids).float().flatten(1), expected[2].flatten(1)).min() > 0.995
    assert see(photographs[1:2])[0][0] @ embeddings[1] > 0.999
    assert read(TEXTS[:1])[0] @ read(TEXTS)[0] > 0.999
    squashed = encoders(MODEL, "openai", hardware, resize="squash")[0](photographs[:1])[0][0]
    assert squashed @ see([photographs[0].resize((224, 224))])[0][0] > 0.995 > squashed @ embeddings[0]


@pytest.mark.parametrize(
    ("vision", "custom_text", "patches"),
    [
        ({"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}, False, 4),
        ({"timm_model_name": "convnext_atto", "timm_pool": "", "timm_proj": "linear"}, True, 4),
    ],
    ids=["resnet", "timm"],
)
def test_other_kinds_of_open_clip_model_from_a_file(tmp_path, photographs, vision, custom_text, patches):
    name, path = f"tiny-{tmp_path.name}", tmp_path / "weights.pt"
    config = {"embed_dim": 32, "vision_cfg": vision | {"image_size": 64}, "custom_text": custom_text}
    (tmp_path / f"{name}.json").write_text(json.dumps(config | {"text_cfg": {"width": 32, "heads": 2, "layers": 2}}))
    open_clip.add_model_config(tmp_path / f"{name}.json")
    torch.manual_seed(0)
    torch.save(open_clip.create_model(name).state_dict(), path)
    see, read = encoders(name, str(path), FLOAT32)
    assert isinstance(see.network, Compiled) and isinstance(read.network, Compiled)
    stock = stock_clip(name, str(path), photographs)
    embeddings, grids = see(photographs)
    np.testing.assert_allclose(embeddings[:3], stock[0][:3], atol=2e-3)
    np.testing.assert_allclose(read(TEXTS), stock[1], atol=1e-4)
    assert grids.shape[1] == patches
    with pytest.raises(ModelError, match="has changed"):
        catalogue.find_weights(name, str(path), "0" * 64)
    torch.save({"logit_scale": torch.ones(())}, path)
    with pytest.raises(ModelError, match="does not hold weights"):
        encoders(name, str(path), FLOAT32)


@pytest.fixture(scope="module")
def small_text_towers(tmp_path_factory):
    name = FOLDER + str(write_clip(tmp_path_factory.mktemp("clip") / "model"))
    stock, tokenize = open_clip.create_model(name).eval(), open_clip.get_tokenizer(name)
    ours = TextEncoder(name, "", None, FLOAT32)
    return ours, lambda texts: stock.encode_text(tokenize(texts), normalize=True).detach().numpy()


PHRASES = st.sampled_from(["a", "a dog", "!", "runs on the grass", "<end_of_text>", "far " * 40])


@given(st.lists(st.lists(PHRASES, max_size=5).map(" ".join), min_size=1, max_size=12))
def test_texts_that_begin_alike_are_embedded_as_if_alone(small_text_towers, texts):
    ours, stock = small_text_towers
    np.testing.assert_allclose(ours(texts), stock(texts), atol=1e-5)


def test_the_default_models_load_without_their_libraries_once_converted():
    script = """
import sys
from dataclasses import replace
from capmill.tasks.build.recipe import Recipe
steps = {step.name: step.resolved() for step in Recipe().steps() if step.stage in Recipe().stages}
steps["regions"] = replace(steps["regions"], patches=steps["patches"])
for step in steps.values():
    step.load(Recipe().compute)
print(*{"open_clip", "timm", "torchvision", "transformers"} & sys.modules.keys(), "torch" in sys.modules)
"""
    printed = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert "True\n" in printed  # the first may have to fill the cache


@pytest.mark.parametrize(
    ("find", "message"),
    [
        (lambda: catalogue.find_weights("ViT-B/33", "openai"), "nearest names are ViT-B-3"),
        (lambda: catalogue.find_weights(MODEL, "opnai"), "a file or a tag .*openai"),
        (lambda: catalogue.find_weights("local-dir:/no/such/folder", ""), "/no/such/folder"),
        (lambda: Hardware.choose("cuda:63"), "GPU"),
    ],
)
def test_what_cannot_load_is_an_error_with_the_remedy(find, message):
    with pytest.raises(ModelError, match=message):
        find()


def test_a_repository_on_the_hub_is_open_clips_own_model(photographs, expected):
    name = "hf-hub:timm/vit_base_patch32_clip_224.openai"
    found = catalogue.find_weights(name, "openai")
    assert found.revision == catalogue.find_weights(MODEL, "openai").revision
    see = ImageEncoder(name, "", found.revision, Hardware.choose(), catalogue.find_preprocessing(name, "", None, {}))
    assert (see(photographs)[0] * expected[0]).sum(1).min() > 0.995


@pytest.mark.parametrize("size", [(64, 64), (48, 80)])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("resize_mode", ["shortest", "squash", "longest"])
def test_preprocessing_equals_open_clips(photographs, size, interpolation, resize_mode):
    described = {
        "mean": (0.2, 0.4, 0.6),
        "std": (1, 0.9, 0.8),
        "interpolation": interpolation,
        "resize_mode": resize_mode,
    }
    stock = open_clip.image_transform(size, is_train=False, **described)
    ours = Preprocessing.of(described)
    for picture in photographs[:3]:
        pixels = RESIZERS[ours.resize](picture, *size, ours.interpolation)
        torch.testing.assert_close(Normalize(ours.mean, ours.std)(pixels[None])[0], stock(picture), atol=0.012, rtol=0)


def test_a_folder_is_read_with_its_own_preprocessing(tmp_path, photographs):
    folder = write_clip(tmp_path / "clip", mean=[0.1] * 3, std=[0.9] * 3, resize_mode="longest")
    name = f"{FOLDER}{folder}"
    see, _ = encoders(name, "", FLOAT32)
    np.testing.assert_allclose(see(photographs)[0], stock_clip(name, None, photographs)[0], atol=2e-3)
    revision = catalogue.find_weights(name, "").revision
    (folder / catalogue.CONFIG).write_text("{}")
    with pytest.raises(ModelError, match="has changed"):
        catalogue.find_weights(name, "", revision)


def test_the_defaults_are_open_clips():
    assert Preprocessing.of(vars(open_clip.transform.PreprocessCfg())) == Preprocessing()
    assert Preprocessing.of(open_clip.get_pretrained_cfg(MODEL, "openai")) == Preprocessing()


@pytest.fixture(scope="module")
def tokenizers():
    checkpoint = catalogue.find_weights(MODEL, "openai")
    return load_tokenizer(checkpoint), StockTokenizer(checkpoint)


AWKWARD = [
    "<end_of_text>",
    "<START_OF_TEXT>",
    "&amp;amp;",
    "cafÃ©",
    "IT'S",
    "\u017f",
    "\U0001f415",
    "12",
    " ",
    "a " * 37,
    "\n",
]


@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=12), max_size=8).map("".join))
def test_the_tokeniser_equals_open_clips(tokenizers, text):
    ours, stock = tokenizers
    assert isinstance(ours, BytePairTokenizer)
    (tokens,) = ours([text])
    assert tokens + [0] * (77 - len(tokens)) == stock([text])[0]
    assert ours.cuts([text]) == [len(stock.tokenize.encode(text)) > 75]


def test_a_text_is_cut_from_its_76th_token(tokenizers):
    for tokenizer in tokenizers:
        assert tokenizer.cuts(["", "dog " * 75, "dog " * 76, "1" * 75, "1" * 76]) == [False, False, True, False, True]
