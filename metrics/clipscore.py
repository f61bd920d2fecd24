"""CLIPScore (Hessel et al., 2021), from embeddings."""

import numpy as np
from numpy.typing import ArrayLike

from .errors import MetricError

CLIP_PREFIX = "A photo depicts "
"""Goes before each caption that is embedded, as in the authors' code."""
WEIGHT = 2.5


def clip_score(image_embeddings: ArrayLike, caption_embeddings: ArrayLike) -> np.ndarray:
    """2.5 x max(cosine, 0) for each row of two (images, width) arrays. The corpus score is their mean."""
    images, captions = np.asarray(image_embeddings, float), np.asarray(caption_embeddings, float)
    if images.ndim != 2 or images.shape != captions.shape:
        raise MetricError(
            f"The image embeddings have shape {images.shape} and the caption embeddings {captions.shape}. "
            "Give one row of each for every image, from the same CLIP model."
        )
    norms = np.linalg.norm(images, axis=1) * np.linalg.norm(captions, axis=1)
    usable = np.isfinite(norms) & (norms > 0)
    if not usable.all():
        raise MetricError(f"An embedding in row {usable.argmin()} is zero or not finite. Compute it again.")
    return WEIGHT * np.maximum((images * captions).sum(axis=1) / norms, 0)
