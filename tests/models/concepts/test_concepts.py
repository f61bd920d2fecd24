import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from capmill.models.concepts.fit import OUTLIER, Lexicon, cluster, fit_concepts
from capmill.models.concepts.vectors import concept_vectors

THINGS = ["dog", "café", "boat", "собака"]


def blobs(count, kinds=4, spread=0.05):
    """Like CLIP's, these embeddings share most of their direction."""
    random = np.random.default_rng(0)
    kind = np.arange(count) % kinds
    points = 1 + random.normal(size=(kinds, 32))[kind] / 2 + spread * random.normal(size=(count, 32))
    unit = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    return unit, [f"a {THINGS[n]} in the photo" for n in kind], kind


def checked(embeddings, words, **options):
    found = fit_concepts(embeddings, words, **options)
    vectors = concept_vectors(embeddings, found.matrix)
    assert np.isfinite(found.matrix).all() and vectors.sum(1) == pytest.approx(1, abs=1e-5)
    assert len(found.matrix) == len(found.keywords) == len(found.exemplars) >= 1
    for concept, exemplars in enumerate(found.exemplars):
        assert len(set(exemplars)) == len(exemplars) > 0 and set(found.clusters[exemplars]) == {concept}
    return found, vectors


@pytest.mark.parametrize(
    ("count", "options"), [(20, {}), (200, {}), (200, {"min_cluster_size": 30, "selection": "eom"})]
)
def test_concepts_keep_kinds_apart_and_are_named_by_them(count, options):
    embeddings, words, kinds = blobs(count)
    found, vectors = checked(embeddings, words, **options)
    assert 0.5 <= np.median(vectors.max(1)) <= 0.9
    assert [found.keywords[concept][0] for concept in vectors.argmax(1)] == [THINGS[kind] for kind in kinds]
    if options:
        assert OUTLIER not in found.clusters and len(found.matrix) == 4


def test_the_concept_librarys_representation():
    embeddings, _, kinds = blobs(240)
    kept = (kinds != 0) | (np.arange(240) < 160)  # the first kind is the smallest
    embeddings, kinds = embeddings[kept], kinds[kept]
    means = np.stack([embeddings[kinds == kind].mean(0) for kind in range(4)])
    vectors = np.concatenate([means, np.eye(32, dtype=np.float32)[:3]])
    lexicon = Lexicon([*THINGS, "one", "two", "three"], vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    found, weights = checked(embeddings, lexicon, min_cluster_size=30, selection="eom")
    assert found.by_density and np.bincount(found.clusters).tolist() == [60, 60, 60, 40]
    assert [found.keywords[concept][0] for concept in weights.argmax(1)] == [THINGS[kind] for kind in kinds]
    assert {len(keywords) for keywords in found.keywords} == {5}

    distinct, places = np.unique(embeddings, axis=0, return_inverse=True)
    densest = cluster(distinct, 30, "eom", seed=0).densest()[places]
    assert 0 < densest.sum() < len(densest)
    for concept, exemplars in enumerate(found.exemplars):
        core = densest & (found.clusters == concept)
        centre, direction = embeddings[core].mean(0), found.matrix[concept]
        assert len(exemplars) == min(8, core.sum()) and core[exemplars].all()
        assert direction / np.linalg.norm(direction) == pytest.approx(centre / np.linalg.norm(centre), abs=1e-5)


def test_copies_change_nothing():
    embeddings, words, _ = blobs(60)
    once, _ = checked(embeddings, words)
    again = [*range(60), *[7] * 100]
    np.testing.assert_array_equal(checked(embeddings[again], [words[n] for n in again])[0].matrix, once.matrix)


def test_all_outliers_still_give_several_concepts():
    embeddings, words, _ = blobs(80, kinds=1, spread=1)
    found, vectors = checked(embeddings, words, min_cluster_size=39)
    assert not found.by_density and len(found.matrix) > 2 and np.bincount(vectors.argmax(1)).max() < 40


@pytest.mark.parametrize("rows", [[0], [0, 1], [0] * 30, [0, 1, 2] * 10])
def test_a_handful_of_pictures_with_no_captions(rows):
    for words in ([""] * len(rows), Lexicon([], np.zeros((0, 32), np.float32))):
        found, _ = checked(blobs(4)[0][rows], words)
        assert not any(found.keywords)


def test_a_vector_is_the_same_in_any_batch():
    embeddings, words, _ = blobs(20)
    matrix = fit_concepts(embeddings, words).matrix
    np.testing.assert_array_equal(concept_vectors(embeddings[3:4], matrix)[0], concept_vectors(embeddings, matrix)[3])


def test_fitting_leaves_torchs_thread_count_alone():
    code = """
import torch
torch.set_num_threads(5)
assert torch.get_num_threads() == 5
from tests.models.concepts.test_concepts import blobs, fit_concepts
fit_concepts(*blobs(40)[:2])
assert torch.get_num_threads() == 5
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])
