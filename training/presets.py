"""Named settings: each paper's own, and our own, which grow with the data and the device."""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from ..models.captioners.settings import MAX_WORDS, DecodeSettings, ModelSettings
from .settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings, VocabularySettings

_FEWEST_STEPS = 250
_PAPERS_WORDS = 20
# The length limit leaves this share of the train captions whole. One essay among thousands does not slow every search.
_SHARE_UNCUT = 0.999
# From this many train images, a GPU trains a larger model in larger batches.
LARGE_DATASET = 20_000


class Preset(Protocol):
    def __call__(
        self, model: str, images: int, coco: bool, lengths: np.ndarray | None = None, gpu: bool = False
    ) -> TrainSettings:
        """From the model's name, the number of train images, whether they are COCO's, the number of words in each
        train caption, and whether a GPU will train."""
        ...


def length_limit(lengths: np.ndarray | None) -> int:
    """The most words that a caption may have, in training and in decoding, given the train captions' lengths."""
    if lengths is None or not len(lengths):
        return _PAPERS_WORDS
    longest = np.quantile(lengths, _SHARE_UNCUT, method="higher")
    return int(np.clip(longest, _PAPERS_WORDS, MAX_WORDS))


def paper(model: str, images: int, coco: bool, lengths: np.ndarray | None = None, gpu: bool = False) -> TrainSettings:
    """docs/reproduce.md lists the values that the papers leave out, which are ours."""
    if model.startswith("cm-"):
        return TrainSettings(
            model=ModelSettings(sees=("embedding",), layers=3, cpu_attention="plain"),
            vocabulary=VocabularySettings(min_count=5),
            xe=CrossEntropySettings(epochs=20, batch=10, rate=2e-5, patience=20),
            decode=DecodeSettings(beam=2),
            betas=(0.9, 0.999),
        )
    warmup = 20_000
    dual_attention_lambda = 0.5 if coco else 0.75
    return TrainSettings(
        model=ModelSettings(sees=("regions",), layers=4, tag_layers=3, cpu_attention="plain"),
        vocabulary=VocabularySettings(min_count=6),
        xe=CrossEntropySettings(
            epochs=30,
            batch=10,
            rate=(512 * warmup) ** -0.5,
            warmup=warmup,
            schedule="inverse-root",
            patience=30,
            tag_weight=dual_attention_lambda if model == "pos-dat" else 1.0,
        ),
        scst=SelfCriticalSettings(epochs=30, batch=10, rate=5e-6, baseline="greedy", patience=30),
        decode=DecodeSettings(beam=3),
    )


def small(model: str, images: int, coco: bool, lengths: np.ndarray | None = None, gpu: bool = False) -> TrainSettings:
    """A few hundred images get smaller batches, more epochs and rarer words, or they would learn nothing."""
    batch = min(24, max(4, images // 24))
    steps = math.ceil(images / batch)
    epochs = max(5, math.ceil(_FEWEST_STEPS / steps))
    settings = TrainSettings(
        model=ModelSettings(
            sees=("embedding", "patches"),
            width=256,
            heads=4,
            layers=2,
            visual_layers=0,
            language_layers=1,
            tag_layers=1,
            feed_forward=768,
            patch_dropout=0.5,
            most_patches=49,
            cpu_attention="plain",
        ),
        vocabulary=VocabularySettings(min_count=_min_count(images)),
        xe=CrossEntropySettings(
            epochs=epochs,
            batch=batch,
            rate=3e-3 if model == "cm-lstm" else 1.5e-3,
            warmup=min(100, steps * epochs // 5),
            schedule="cosine",
            patience=max(5, epochs),
            label_smoothing=0.1,
            tag_weight=0.5,
        ),
        scst=SelfCriticalSettings(batch=batch, rate=1e-4, warmup=10, schedule="cosine", temperature=0.7),
        decode=DecodeSettings(length_penalty=0.5, max_words=length_limit(lengths)),
        weight_decay=0.1,
        average_steps=150,
    )
    if model == "fusion" and images >= 1000:
        settings = _at_length(settings)
    return _for_a_gpu(settings) if gpu and images >= LARGE_DATASET else settings


def _min_count(images: int) -> int:
    if images >= 1000:
        return 5
    return 2 if images >= 100 else 1


def _at_length(settings: TrainSettings) -> TrainSettings:
    """The recommended model trains for longer, so it needs more regularising, and then goes on to self-critical."""
    return replace(
        settings,
        model=replace(settings.model, dropout=0.3),
        xe=replace(settings.xe, epochs=10, patience=10, rate=2e-3),
        scst=replace(settings.scst, epochs=8),
        decode=replace(settings.decode, rerank=16, shortlist=8),
        weight_decay=0.25,
        average_steps=400,
    )


def _for_a_gpu(settings: TrainSettings) -> TrainSettings:
    """The papers' width, in batches that keep a GPU busy. These values are customary ones, and have not been tuned."""
    model = replace(
        settings.model,
        width=512,
        heads=8,
        layers=4,
        visual_layers=2,
        language_layers=2,
        tag_layers=2,
        feed_forward=2048,
        dropout=0.1,
        patch_dropout=0.25,
        most_patches=None,
    )
    return replace(
        settings,
        model=model,
        xe=replace(settings.xe, epochs=15, patience=15, batch=128, rate=5e-4, warmup=1000),
        scst=replace(settings.scst, batch=128, rate=2e-5, warmup=100),
        weight_decay=0.1,
        average_steps=500,
    )


PRESETS: dict[str, Preset] = {"small": small, "paper": paper}
