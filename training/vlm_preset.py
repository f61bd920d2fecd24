"""The settings that fine-tune a pretrained captioner. docs/vlm.md has the measurements behind them."""

import math

import numpy as np

from ..models.captioners.settings import DecodeSettings
from ..models.vlm.settings import AdapterSettings
from .presets import length_limit
from .settings import CrossEntropySettings, TrainSettings

# Attention's cost grows with the square of a picture's row, so a step takes no more of its captions than this.
TOKENS_PER_IMAGE = 256
_CAPTION_TOKENS_IN_CPU_BATCH = 640  # bounds the memory
_FEWEST_STEPS = 48
_IMAGES_FOR_ONE_EPOCH = 1000
_MOST_EPOCHS = 4
_VALIDATION_IMAGES = 100
_RERANKED_BEAMS = 10


def vlm_preset(images: int, lengths: np.ndarray | None, gpu: bool, english: bool = True) -> TrainSettings:
    """`lengths` has the number of tokens in each train caption, where that is known."""
    batch = 4 if images < 200 else 8
    if gpu:
        batch = min(32, max(batch, images // 200))
    elif lengths is not None:
        tokens_per_image = min(TOKENS_PER_IMAGE, math.ceil(lengths.sum() / images))
        batch = min(batch, _CAPTION_TOKENS_IN_CPU_BATCH // max(1, tokens_per_image))
    steps = math.ceil(images / batch)
    usual_epochs = 1 if images >= _IMAGES_FOR_ONE_EPOCH else 2
    epochs = min(_MOST_EPOCHS, max(usual_epochs, math.ceil(_FEWEST_STEPS / steps)))
    return TrainSettings(
        adapter=AdapterSettings(),
        xe=CrossEntropySettings(
            epochs=epochs,
            batch=batch,
            rate=5e-4,
            warmup=min(100, steps * epochs // 10),
            schedule="cosine",
            # A few val pictures cannot tell two epochs apart, and captioning them costs as much as training on them.
            validate_every=epochs,
        ),
        decode=DecodeSettings(
            beam=3,
            length_penalty=0.7,
            rerank=_RERANKED_BEAMS if english else 0,  # CLIP reads only English
            max_words=length_limit(lengths),
        ),
        validation_images=_VALIDATION_IMAGES,
    )
