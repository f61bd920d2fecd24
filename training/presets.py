"""Named settings: each paper's own, and small ones for a CPU."""

import math
from collections.abc import Callable
from dataclasses import replace

from ..models.captioners.settings import DecodeSettings, ModelSettings
from .settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings, VocabularySettings

_FEWEST_STEPS = 250


def paper(model: str, images: int, coco: bool) -> TrainSettings:
    """docs/models.md marks the values that the papers leave out, which are ours."""
    if model.startswith("cm-"):
        return TrainSettings(
            model=ModelSettings(sees=("embedding",), layers=3),
            vocabulary=VocabularySettings(min_count=5),
            xe=CrossEntropySettings(epochs=20, batch=10, rate=2e-5, patience=20),
            decode=DecodeSettings(beam=2),
            betas=(0.9, 0.999),
        )
    warmup = 20_000
    return TrainSettings(
        model=ModelSettings(sees=("regions",), layers=4, tag_layers=3),
        vocabulary=VocabularySettings(min_count=6),
        xe=CrossEntropySettings(
            epochs=30,
            batch=10,
            rate=(512 * warmup) ** -0.5,
            warmup=warmup,
            schedule="inverse-root",
            patience=30,
            tag_weight=1.0 if model != "pos-dat" else 0.5 if coco else 0.75,
        ),
        scst=SelfCriticalSettings(epochs=30, batch=10, rate=5e-6, baseline="greedy", patience=30),
        decode=DecodeSettings(beam=3),
    )


def small(model: str, images: int, coco: bool) -> TrainSettings:
    """A few hundred images get smaller batches, more epochs and rarer words, or they would learn nothing."""
    batch = min(24, max(4, images // 24))
    steps = math.ceil(images / batch)
    epochs = max(5, math.ceil(_FEWEST_STEPS / steps))
    settings = TrainSettings(
        model=ModelSettings(
            sees=("embedding", "grid"),
            width=256,
            heads=4,
            layers=2,
            visual_layers=0,
            language_layers=1,
            tag_layers=1,
            feed_forward=768,
            patch_dropout=0.5,
        ),
        vocabulary=VocabularySettings(min_count=5 if images >= 1000 else 2 if images >= 100 else 1),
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
        decode=DecodeSettings(length_penalty=0.5),
        weight_decay=0.1,
        average_steps=150,
    )
    return _at_length(settings) if model == "fusion" and images >= 1000 else settings


def _at_length(settings: TrainSettings) -> TrainSettings:
    """The recommended model trains for longer, so it needs more regularising, and then goes on to self-critical."""
    return replace(
        settings,
        model=replace(settings.model, dropout=0.3),
        xe=replace(settings.xe, epochs=10, patience=10, rate=2e-3),
        scst=replace(settings.scst, epochs=8),
        decode=replace(settings.decode, rerank=16),
        weight_decay=0.25,
        average_steps=400,
    )


# From the model's name, the number of train images, and whether they are COCO's.
PRESETS: dict[str, Callable[[str, int, bool], TrainSettings]] = {"small": small, "paper": paper}
