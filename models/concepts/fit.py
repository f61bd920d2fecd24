"""Concept modelling: BERTopic over CLIP embeddings, with UMAP, HDBSCAN and exemplars by MMR."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from hdbscan import HDBSCAN
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from .vectors import fit_matrix

NEIGHBOURS = 15
DIMENSIONS = 5
DIVERSITY = 0.3
EXEMPLARS = 9
KEYWORDS = 10
OUTLIER = -1
_FEWEST_FOR_UMAP = 16
# BERTopic fails on fewer than two words in all. No cleaned token can be one of these.
_FILLERS = "- --"


class Concepts(NamedTuple):
    """Largest cluster first."""

    matrix: np.ndarray  # (concepts, width)
    keywords: list[list[str]]
    exemplars: list[list[int]]
    clusters: np.ndarray  # of each image, or OUTLIER


def fit_concepts(
    embeddings: np.ndarray,
    words: Sequence[str],
    *,
    points: np.ndarray | None = None,
    min_cluster_size: int | None = None,
    selection: str = "leaf",
    seed: int = 0,
) -> Concepts:
    """`words` holds each image's cleaned captions. `points`, if given, are clustered instead of the embeddings."""
    _start_numba()
    # Copies of one picture would count as a dense cluster, and give HDBSCAN distances of zero.
    distinct, first, copies = np.unique(
        embeddings if points is None else points, axis=0, return_index=True, return_inverse=True
    )
    size = min_cluster_size or max(2, round(math.sqrt(len(distinct)) / 3.5))
    labels = cluster(distinct, size, selection, seed)
    topics, keywords = _name(labels, [words[int(index)] for index in first], distinct)
    members = [first[topics == topic] for topic in range(len(keywords))]
    exemplars = [group[_exemplars(embeddings[group])].tolist() for group in members]
    centres = np.stack([embeddings[chosen].mean(0) for chosen in exemplars])
    return Concepts(fit_matrix(embeddings[first], centres), keywords, exemplars, topics[copies.ravel()])


def _start_numba() -> None:
    """Numba shares its OpenMP with torch, and resets the thread count as it starts: so before UMAP is imported."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)


def cluster(points: np.ndarray, min_cluster_size: int, selection: str, seed: int) -> np.ndarray:
    """Where density finds fewer than two clusters, as among a handful of pictures, k-means divides them."""
    if len(points) >= max(_FEWEST_FOR_UMAP, 2 * min_cluster_size):
        clusterer = HDBSCAN(min_cluster_size, cluster_selection_method=selection, core_dist_n_jobs=1)
        labels = clusterer.fit_predict(reduce(points, seed))
        if labels.max() >= 1:
            return labels
    count = max(1, round(math.sqrt(len(points) / 2)))
    return KMeans(count, n_init="auto", random_state=seed).fit_predict(points)


def reduce(points: np.ndarray, seed: int) -> np.ndarray:
    """UMAP under the cosine distance, on unit vectors."""
    from umap.umap_ import UMAP

    neighbours = min(NEIGHBOURS, max(4, len(points) // 8))
    # Exact neighbours from a matrix product take less time than compiling UMAP's approximate search does.
    vectors = torch.tensor(points)
    nearest = [(block @ vectors.T).topk(neighbours) for block in vectors.split(1024)]
    distances = (1 - torch.cat([found.values for found in nearest])).clamp(min=0).numpy()
    distances[:, 0] = 0
    indices = torch.cat([found.indices for found in nearest]).int().numpy()
    with warnings.catch_warnings(action="ignore"):
        reducer = UMAP(
            n_neighbors=neighbours,
            n_components=DIMENSIONS,
            min_dist=0,
            metric="cosine",
            random_state=seed,
            precomputed_knn=(indices, distances),
        )
        return np.nan_to_num(np.asarray(reducer.fit_transform(points)))


def _name(labels: np.ndarray, words: list[str], points: np.ndarray) -> tuple[np.ndarray, list[list[str]]]:
    """BERTopic numbers the clusters by size, and finds the words that set each one's captions apart."""
    from bertopic import BERTopic
    from bertopic.cluster import BaseCluster
    from bertopic.dimensionality import BaseDimensionalityReduction
    from bertopic.vectorizers import ClassTfidfTransformer

    stages: dict[str, Any] = {"umap_model": BaseDimensionalityReduction(), "hdbscan_model": BaseCluster()}
    model = BERTopic(
        **stages,
        language="multilingual",  # for English, it deletes accents and other scripts
        vectorizer_model=CountVectorizer(analyzer=_content_words),  # pyright: ignore[reportArgumentType]
        ctfidf_model=ClassTfidfTransformer(),
        top_n_words=KEYWORDS + 2,
    )
    topics, _ = model.fit_transform([f"{_FILLERS} {text}" for text in words], points, y=labels)
    found: Any = model.get_topics()
    keywords = [[word for word, _ in found[topic] if word.strip("-")] for topic in range(max(topics) + 1)]
    return np.array(topics), [best[:KEYWORDS] for best in keywords]


def _content_words(text: str) -> list[str]:
    return [word for word in text.split() if word not in ENGLISH_STOP_WORDS and word != "s"]


def _exemplars(members: np.ndarray) -> list[int]:
    """Close to the centre and unlike each other, from the more central half of the cluster."""
    centre = members.mean(0, keepdims=True)
    central = np.argsort(-(members @ centre[0]), kind="stable")[: min(200, max(EXEMPLARS, len(members) // 2))]
    return central[_diverse(members[central], centre, min(EXEMPLARS, len(central)))].tolist()


def _diverse(candidates: np.ndarray, centre: np.ndarray, count: int) -> list[int]:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998): each pick is central, and unlike the others."""
    relevance = cosine_similarity(candidates, centre)[:, 0]
    similarity = cosine_similarity(candidates)
    chosen = [int(relevance.argmax())]
    while len(chosen) < count:
        gain = (1 - DIVERSITY) * relevance - DIVERSITY * similarity[:, chosen].max(1)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
    return chosen
