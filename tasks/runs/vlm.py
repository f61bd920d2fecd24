"""The family of the `vlm` model: a pretrained captioner, whose runs hold only an adapter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ...models.captioners.settings import DecodeSettings
from ...models.vlm.pretrained import find_model
from ...models.vlm.settings import Prompt
from ...storage.errors import DataError
from ...storage.picture_features import StoredFeatures
from ...storage.runs import Run
from ...training.settings import TrainSettings
from ...training.vlm_preset import vlm_preset
from ..build.step import ComputeSettings
from ..stages.vlm import VlmTokens
from .family import WORD_MODEL_SETTINGS, Family, Writer, input_loader
from .stored import Split, StoredRun, tables_made_by

if TYPE_CHECKING:
    from ...models.device import Hardware
    from ...models.vlm.captioner import VlmCaptioner
    from ...training.loop import TrainingData
    from .intent import Intent

# Both are on the scale of the log-probability of a whole caption of the usual length.
_CLIP_WEIGHT = 70
_CONSENSUS_TEMPERATURE = 1.25
_USUAL_TOKENS = 12
_LENGTH_SAMPLE = 20_000  # captions


class PretrainedModels(Family):
    @property
    def caveats(self) -> list[str]:
        return ["The pretrained model may have seen COCO and Flickr pictures, so its scores on those may flatter."]

    def preset(self, name: str, images: int, train: Split | None = None, gpu: bool = False) -> TrainSettings:
        if name != "small":
            raise DataError(f"vlm is from neither paper, so it has no preset {name}. Leave out --preset")
        if train is None:
            return vlm_preset(max(1, images), None, gpu)
        language = train.snapshot.recipe.get("source", {}).get("language", "en")
        return vlm_preset(max(1, images), _token_counts(train), gpu, english=language == "en")

    def feature_kinds(self, settings: TrainSettings) -> list[str]:
        _check(settings)
        if not settings.decode.rerank:
            return ["vlm"]
        return ["clip", "patches", "vlm"] if settings.decode.has_shortlist else ["clip", "vlm"]

    def pin(self, run: Run, intent: "Intent") -> dict[str, int]:
        import torch

        _check(intent.settings)
        train = intent.train
        tables = tables_made_by(intent.record.features, train.store, train.snapshot)
        loader = input_loader(StoredFeatures(train.store, tables, train.examples.images[:1]), ["vlm"])
        return {"vlm": loader.sample(1, torch.device("cpu"))["vlm"].states.shape[1]}

    def training(
        self, stored: StoredRun, train: Split, validation: Split, hardware: "Hardware"
    ) -> "tuple[VlmCaptioner, TrainingData]":
        from ...training.vlm import VlmData

        model, prompt = new_model(stored, hardware), prompt_of(stored)
        tokens = model.tokenize(train.examples.captions["raw"].to_pylist(), stored.settings.decode.max_words)
        captions = [tokens[start:stop] for start, stop in pairwise(train.examples.starts)]
        train_loader, validation_loader = (
            input_loader(stored.features_in(split.store, split.snapshot, split.examples.images), ["vlm"])
            for split in (train, validation)
        )
        references = validation.examples.references()
        return model, VlmData(prompt, model.prefix(prompt), captions, train_loader, validation_loader, references)

    def writer(
        self, members: Sequence[StoredRun], checkpoint: str, decode: DecodeSettings, compute: ComputeSettings
    ) -> Writer:
        from .rerank import Reranker
        from .vlm_writer import VlmWriter

        (stored,) = members
        hardware = compute.hardware()
        model = trained_model(stored, checkpoint, hardware).requires_grad_(False)
        for weight in model.parameters():  # and not the buffers, whose rotary frequencies need float32
            weight.data = weight.data.to(hardware.dtype)
        prompt = prompt_of(stored)
        if not decode.rerank or decode.temperature:
            return VlmWriter(model, prompt, decode)
        # The length penalty shrinks the search's scores, and the reranker's numbers must shrink with them.
        scale = _USUAL_TOKENS**-decode.length_penalty
        text = partial(model.text, prompt=prompt)
        weight = scale * _CLIP_WEIGHT
        temperature = scale * _CONSENSUS_TEMPERATURE
        rerank = Reranker(stored, compute, text, model.end, decode.shortlist, weight, temperature)
        return VlmWriter(model, prompt, replace(decode, beam=decode.rerank), rerank)


def base_of(stored: StoredRun) -> tuple[str, str]:
    """The name and the revision of the model that a run adapts."""
    made_by = stored.record.features["vlm"]
    return made_by["settings"]["model"], made_by["revision"]


def prompt_of(stored: StoredRun) -> Prompt:
    assert stored.settings.adapter
    return Prompt(stored.settings.adapter.prompt)


def new_model(stored: StoredRun, hardware: "Hardware") -> "VlmCaptioner":
    from ...models.vlm.captioner import VlmCaptioner

    return VlmCaptioner.load(*base_of(stored), hardware, stored.settings.adapter)


def trained_model(stored: StoredRun, checkpoint: str, hardware: "Hardware") -> "VlmCaptioner":
    from ...training.checkpoints import load_checkpoint, load_weights

    tensors, _ = load_checkpoint(stored.run, stored.run.checkpoint(checkpoint))
    model = new_model(stored, hardware)
    load_weights(model, tensors, pretrained=True)
    return model.eval()


def _check(settings: TrainSettings) -> None:
    """A setting that would do nothing is refused, and not passed over."""
    usual = TrainSettings(xe=settings.xe)
    if unused := [name for name in WORD_MODEL_SETTINGS if getattr(settings, name) != getattr(usual, name)]:
        raise DataError(f"vlm has no use for the {unused[0]} settings. Its own are under adapter, xe and decode")
    if settings.adapter is None:
        raise DataError("vlm learns only through its adapter, so that setting cannot be none")


def _token_counts(train: Split) -> np.ndarray | None:
    """Of each train caption, by the model's own tokeniser. It is not known until the store has the model's tokens."""
    from tokenizers import Tokenizer

    if "vlm" not in train.snapshot.tables:
        return None
    step = VlmTokens.that_made(train.snapshot.tables["vlm"].made_by)
    tokenizer = Tokenizer.from_file(str(find_model(step.settings.model, step.revision).path / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    captions = train.examples.captions["raw"]
    sample = [f" {caption}" for caption in captions[:_LENGTH_SAMPLE].to_pylist()]
    counts = [len(each) for each in tokenizer.encode_batch_fast(sample, add_special_tokens=False)]
    return np.resize(counts, len(captions))
