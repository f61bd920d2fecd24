"""Concept modelling: UMAP and HDBSCAN over CLIP embeddings, then exemplars and keywords for each cluster.

There are two ways to represent a cluster. One takes central pictures, and BERTopic's keywords from their captions.
The other is the Concept library's: HDBSCAN's densest pictures, and the words that CLIP puts nearest to them.
"""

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
CONCEPT_LIBRARY_EXEMPLARS = 8
CONCEPT_LIBRARY_KEYWORDS = 5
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
    by_density: bool  # or else by k-means


class Clusters(NamedTuple):
    labels: np.ndarray  # of each point, or OUTLIER
    points: np.ndarray  # as they were clustered
    hdbscan: HDBSCAN | None  # None after k-means

    def densest(self) -> np.ndarray:
        """Whether each point is one of HDBSCAN's exemplars, which it gives as coordinates. After k-means, all are."""
        if self.hdbscan is None:
            return np.ones(len(self.points), bool)
        exemplars = {tuple(point) for point in np.concatenate(self.hdbscan.exemplars_).tolist()}
        return np.array([tuple(point) in exemplars for point in self.points.tolist()])


class Lexicon(NamedTuple):
    """The words that may be keywords."""

    words: list[str]
    embeddings: np.ndarray  # (words, width), of unit length, in the pictures' space


class _Representation(NamedTuple):
    clusters: np.ndarray  # of each distinct point, numbered by size
    centres: np.ndarray  # (concepts, width)
    keywords: list[list[str]]
    exemplars: list[np.ndarray]  # places among the distinct points


def fit_concepts(
    embeddings: np.ndarray,
    words: Sequence[str] | Lexicon,
    *,
    points: np.ndarray | None = None,
    min_cluster_size: int | None = None,
    selection: str = "leaf",
    seed: int = 0,
) -> Concepts:
    """`words` is each image's cleaned captions for BERTopic's representation, or a lexicon for the Concept library's.

    `points`, if given, are clustered instead of the embeddings.
    """
    _start_numba()
    # Copies of one picture would count as a dense cluster, and give HDBSCAN distances of zero.
    distinct, first, copies = np.unique(
        embeddings if points is None else points, axis=0, return_index=True, return_inverse=True
    )
    pictures = embeddings[first]
    size = min_cluster_size or max(2, round(math.sqrt(len(distinct)) / 3.5))
    clusters = cluster(distinct, size, selection, seed)
    if isinstance(words, Lexicon):
        found = _as_concept_library(clusters, pictures, words)
    else:
        found = _as_bertopic(clusters, pictures, [words[int(index)] for index in first])
    return Concepts(
        matrix=fit_matrix(pictures, found.centres),
        keywords=found.keywords,
        exemplars=[first[chosen].tolist() for chosen in found.exemplars],
        clusters=found.clusters[copies.ravel()],
        by_density=clusters.hdbscan is not None,
    )


def _start_numba() -> None:
    """Numba shares its OpenMP with torch, and resets the thread count as it starts: so before UMAP is imported."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)


def cluster(points: np.ndarray, min_cluster_size: int, selection: str, seed: int) -> Clusters:
    """Where density finds fewer than two clusters, as among a handful of pictures, k-means divides them."""
    if len(points) >= max(_FEWEST_FOR_UMAP, 2 * min_cluster_size):
        clusterer = HDBSCAN(min_cluster_size, cluster_selection_method=selection, core_dist_n_jobs=1)
        reduced = reduce(points, seed)
        labels = clusterer.fit_predict(reduced)
        if labels.max() >= 1:
            return Clusters(labels, reduced, clusterer)
    count = max(1, round(math.sqrt(len(points) / 2)))
    labels = KMeans(count, n_init="auto", random_state=seed).fit_predict(points)
    return Clusters(labels, points, hdbscan=None)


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


def _as_concept_library(clusters: Clusters, pictures: np.ndarray, lexicon: Lexicon) -> _Representation:
    """A concept's centre is the mean of its densest pictures. Its exemplars and keywords are found from there."""
    labels = _numbered_by_size(clusters.labels)
    densest = clusters.densest()
    centres, keywords, exemplars = [], [], []
    for concept in range(labels.max() + 1):
        core = np.flatnonzero((labels == concept) & densest)
        centre = pictures[core].mean(0)
        nearest_words = np.argsort(-(lexicon.embeddings @ centre), kind="stable")[:CONCEPT_LIBRARY_KEYWORDS]
        centres.append(centre)
        keywords.append([lexicon.words[index] for index in nearest_words])
        exemplars.append(core[_diverse(pictures[core], centre, CONCEPT_LIBRARY_EXEMPLARS)])
    return _Representation(labels, np.stack(centres), keywords, exemplars)


def _numbered_by_size(labels: np.ndarray) -> np.ndarray:
    found, sizes = np.unique(labels[labels != OUTLIER], return_counts=True)
    renumbered = np.full_like(labels, OUTLIER)
    for number, label in enumerate(found[np.argsort(-sizes, kind="stable")]):
        renumbered[labels == label] = number
    return renumbered


def _as_bertopic(clusters: Clusters, pictures: np.ndarray, captions: list[str]) -> _Representation:
    """A concept's centre is the mean of its exemplars."""
    topics, keywords = _name(clusters.labels, captions, pictures)
    members = [np.flatnonzero(topics == topic) for topic in range(len(keywords))]
    exemplars = [group[_central_exemplars(pictures[group])] for group in members]
    centres = np.stack([pictures[chosen].mean(0) for chosen in exemplars])
    return _Representation(topics, centres, keywords, exemplars)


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


def _central_exemplars(members: np.ndarray) -> list[int]:
    """Close to the centre and unlike each other, from the more central half of the cluster."""
    centre = members.mean(0)
    central = np.argsort(-(members @ centre), kind="stable")[: min(200, max(EXEMPLARS, len(members) // 2))]
    return central[_diverse(members[central], centre, EXEMPLARS)].tolist()


def _diverse(candidates: np.ndarray, centre: np.ndarray, count: int) -> list[int]:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998): each pick is central, and unlike the others."""
    relevance = cosine_similarity(candidates, centre[None])[:, 0]
    chosen = [int(relevance.argmax())]
    while len(chosen) < min(count, len(candidates)):
        redundancy = cosine_similarity(candidates, candidates[chosen]).max(1)
        gain = (1 - DIVERSITY) * relevance - DIVERSITY * redundancy
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
    return chosen
