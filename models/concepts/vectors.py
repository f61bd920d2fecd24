"""A fitted concept model is one matrix: each concept's direction, divided by the temperature."""

import numpy as np

MEDIAN_TOP_WEIGHT = 0.7


def concept_vectors(embeddings: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(images, concepts), each row summing to 1. In float64, so that a row is the same in any batch."""
    return _softmax(embeddings.astype(np.float64) @ matrix.astype(np.float64).T).astype(np.float32)


def fit_matrix(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Finds by bisection the temperature at which the median image gives its first concept 70%."""
    directions = centres / np.linalg.norm(centres, axis=1, keepdims=True)
    cosines = embeddings @ directions.T
    low, high = np.log(1e-4), np.log(10)
    for _ in range(24):
        middle = (low + high) / 2
        sharp_enough = np.median(_softmax(cosines / np.exp(middle)).max(1)) > MEDIAN_TOP_WEIGHT
        low, high = (middle, high) if sharp_enough else (low, middle)
    return (directions / np.exp(low)).astype(np.float32)


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
