"""The `patches` encoders, beside their libraries' own code."""

import shutil

import numpy as np
import open_clip
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

from capmill.models.accelerator_cpu import Compiled
from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.extractors.patches import PatchEncoder, find_weights
from capmill.models.extractors.seeded import write_timm
from capmill.tasks.build.step import ComputeSettings
from capmill.tasks.stages.patches import Patches, PatchSettings


def whole_frames(pictures, model):
    """By timm's own transform."""
    options = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0, "crop_mode": "squash"}
    return torch.stack([timm.data.create_transform(**options)(picture) for picture in pictures])


def lowest_cosine(found, expected):
    return torch.cosine_similarity(torch.tensor(found).float().flatten(1), expected.flatten(1)).min()


@torch.no_grad()
def test_siglip2_equals_its_trunk_averaged_to_the_grid(photographs):
    weights = load_file(hf_hub_download(PatchSettings.model, "open_clip_model.safetensors"))
    trunk = timm.create_model("vit_base_patch16_siglip_224").eval()
    trunk.load_state_dict({name: weights[f"visual.trunk.{name}"] for name in trunk.state_dict()})
    tokens = trunk.forward_features(whole_frames(photographs[:2], trunk))
    pooled = functional.avg_pool2d(tokens.transpose(1, 2).unflatten(2, (14, 14)), 2).flatten(2).transpose(1, 2)
    encode = PatchEncoder(PatchSettings.model, None, None, Hardware.choose("cpu"))
    found, embeddings = encode(photographs[:2], 7)
    assert isinstance(encode.network, Compiled) and (found.shape, found.dtype) == ((2, 49, 768), np.float16)
    assert lowest_cosine(found, pooled) > 0.995
    assert lowest_cosine(encode(photographs[:1], 99).grids, tokens[:1]) > 0.995
    assert lowest_cosine(embeddings, trunk.forward_head(tokens)) > 0.995


@torch.no_grad()
def test_siglip2_reads_texts_as_open_clip_does(tmp_path):
    files = ("open_clip_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    for file in files:
        shutil.copy(hf_hub_download(PatchSettings.model, file), tmp_path)
    tokenize = open_clip.get_tokenizer(f"local-dir:{tmp_path}")
    texts = [
        "A dog's red T-shirt, wet.",
        "Ein Hund lÃ¤uft &amp; bellt",
        "<eos> snake_case 犬",
        "",
        "dog " * 63,
        "dog " * 64,
    ]
    step = Patches(PatchSettings()).resolved().with_text_tower()
    assert [tokens + [0] * (64 - len(tokens)) for tokens in step.tokenizer(texts)] == tokenize(texts).tolist()
    assert step.cuts(texts).tolist() == [False] * 5 + [True]

    stock = open_clip.create_model(f"hf-hub:{PatchSettings.model}").eval()
    found = step.embed_texts(texts[:2], ComputeSettings(device="cpu"))
    assert lowest_cosine(found, stock.encode_text(tokenize(texts[:2]))) > 0.995


@torch.no_grad()
def test_a_timm_model_from_the_hub_by_any_of_its_names(photographs):
    stock = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    expected = stock.forward_features(whole_frames(photographs, stock)).flatten(2).transpose(1, 2)
    (revision,) = {find_weights(name, None).revision for name in ("resnet18", "hf-hub:timm/resnet18.a1_in1k")}
    encode = PatchEncoder("resnet18.a1_in1k", None, revision, Hardware.choose("cpu", "float32"))
    assert lowest_cosine(encode(photographs, 7).grids, expected) > 0.999


@torch.no_grad()
def test_a_timm_transformer_from_a_folder_gives_no_class_token(photographs, tmp_path):
    name = f"local-dir:{write_timm(tmp_path / 'model')}"
    stock = timm.create_model(name, pretrained=True).eval()
    found, embeddings = PatchEncoder(name, None, None, Hardware.choose("cpu", "float32"))(photographs, 99)
    assert embeddings is None
    assert lowest_cosine(found, stock.forward_features(whole_frames(photographs, stock))[:, 1:]) > 0.999


@pytest.mark.parametrize(
    ("model", "pretrained", "message"),
    [
        ("ViT-B-16", None, "set patches.pretrained too"),
        ("ViT-B-16", "opnai", "a file or a tag"),
        ("facebook/detr-resnet-50", None, "neither an open_clip nor a timm model"),
        ("local-dir:/no/such/folder", None, "/no/such/folder"),
    ],
)
def test_what_cannot_load_is_an_error_with_the_remedy(model, pretrained, message):
    with pytest.raises(ModelError, match=message):
        find_weights(model, pretrained)
