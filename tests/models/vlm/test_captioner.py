"""The shared prefix against the plain way: one caption a row, through transformers' own forward and generate."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import GenerationConfig

from capmill.models.captioners.search import beam_search
from capmill.models.captioners.settings import DecodeSettings
from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.vlm.attention import attention_for
from capmill.models.vlm.captioner import VlmCaptioner
from capmill.models.vlm.pretrained import find_model
from capmill.models.vlm.seeded import IMAGE_TOKENS, WIDTH, seeded_network, seeded_outputs
from capmill.models.vlm.settings import AdapterSettings
from capmill.models.vlm.stepper import VlmStepper
from tests.fake_gpu import fake_gpu

WORDS, IMAGE, END = 12, 11, 3
PREFIX = np.array([1, *[IMAGE] * IMAGE_TOKENS, 5, 6])
IMAGES = torch.randn(7, IMAGE_TOKENS, WIDTH, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=[attention_for(Hardware.choose("cpu")), "sdpa"])
def model(request):
    model = VlmCaptioner(seeded_network(WORDS, IMAGE, request.param), None, END, AdapterSettings(rank=2))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_(std=0.05)
    return model


def gradient(model, loss):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, [w for w in model.parameters() if w.requires_grad])]
    )


def test_grouped_attention_gives_the_states_and_gradients_of_eager():
    found = []
    for attention in (attention_for(Hardware.choose("cpu")), "eager"):
        network = seeded_network(WORDS, IMAGE, attention)
        assert network.config.text_config.num_attention_heads > network.config.text_config.num_key_value_heads > 1
        inputs = IMAGES.clone().requires_grad_()
        logits = network(inputs_embeds=inputs).logits
        found.append((logits, *torch.autograd.grad(logits.square().sum(), inputs)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@settings(max_examples=12)
@given(
    st.lists(
        st.lists(st.lists(st.integers(0, 10), min_size=1, max_size=5), min_size=1, max_size=3), min_size=1, max_size=3
    )
)
def test_packed_captions_have_the_loss_and_gradient_of_separate_ones(model, captions):
    expected = torch.zeros(())
    for image, own in zip(IMAGES, captions, strict=False):
        for caption in own:
            inputs = torch.cat([model.embed_prefix(PREFIX, image[None]), model.embed(torch.tensor([caption]))], 1)
            labels = torch.tensor([[-100] * len(PREFIX) + caption])
            expected = expected + model.network(inputs_embeds=inputs, labels=labels).loss * len(caption)
    found = model.loss(PREFIX, IMAGES[: len(captions)], captions)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(gradient(model, found), gradient(model, expected), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("beam", "penalty"), [(1, 0.0), (3, 0.0), (4, 0.5)])
@torch.no_grad()
def test_beams_that_share_a_row_find_what_generate_finds(model, beam, penalty):
    limit = 20
    stepper = VlmStepper(model, PREFIX, IMAGES, beam)
    found = [best.words for best, *_ in beam_search(stepper, DecodeSettings(beam, penalty, max_words=limit))]
    beams = {"num_beams": beam, "length_penalty": penalty, "early_stopping": "never"} if beam > 1 else {}
    config = GenerationConfig(**beams, min_new_tokens=1, max_new_tokens=limit + 1, eos_token_id=END, pad_token_id=2)
    for image, ours in zip(IMAGES, found, strict=True):
        (theirs,) = model.network.generate(
            inputs_embeds=model.embed_prefix(PREFIX, image[None]), generation_config=config
        )
        assert ours == (theirs if theirs[-1] == END else theirs[:limit]).tolist()
    assert len({len(words) for words in found}) > 1  # so pictures left the batch at different steps


def test_only_the_chosen_layers_are_adapted():
    adapter = AdapterSettings(places=("feed-forward",), depth=0.5)
    model = VlmCaptioner(seeded_network(WORDS, IMAGE), None, END, adapter)
    names = [name for name, weight in model.named_parameters() if weight.requires_grad]
    assert len(names) == 6 and all(".layers.1.mlp." in name for name in names)


def test_bfloat16_agrees_with_float32():
    exact, rounded = (seeded_outputs(Hardware.choose("cpu", precision)) for precision in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(exact - rounded) < 0.1 * np.linalg.norm(exact)


def test_training_and_decoding_stay_on_a_gpu_and_read_nothing_back():
    with fake_gpu() as device:
        with device:
            model = VlmCaptioner(seeded_network(WORDS, IMAGE, "sdpa"), None, END)
            images, words = torch.zeros(2, IMAGE_TOKENS, WIDTH), torch.zeros(2, 3, dtype=torch.int64)
            kept = torch.zeros(1, dtype=torch.int64)
        assert model.loss(PREFIX, images, [[[7, END], [END]], [[8, 9, END]]]).device == device
        stepper = VlmStepper(model, PREFIX, images, 3)
        stepper.advance(words, words, kept)
        scores = stepper.log_probabilities()
        assert (scores.device, scores.shape) == (device, (3, WORDS))


def test_a_folder_that_is_no_such_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match="holds no whole model"):
        find_model(str(tmp_path))
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).write_text(json.dumps({"model_type": "llava"}))
    with pytest.raises(ModelError, match="is a llava model"):
        find_model(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "idefics3"}))
    revision = find_model(str(tmp_path)).revision
    (tmp_path / "model.safetensors").write_text("other weights")
    with pytest.raises(ModelError, match="has changed"):
        find_model(str(tmp_path), revision)
