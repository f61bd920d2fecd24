import statistics

import numpy as np
import pytest

from capmill.metrics import compare, compare_means, score
from capmill.metrics.ngrams import count_ngrams
from capmill.metrics.seeds import MOST_TESTED, summarise_seeds
from capmill.metrics.sentences import Sentences
from capmill.metrics.significance import Resampling

IMAGES = 100
REFERENCES = [[f"a thing{image} on place{image}"] for image in range(IMAGES)]


def right_on(count):
    return [group[0] if image < count else "nothing" for image, group in enumerate(REFERENCES)]


def rouge(*rows):
    """Each row is the number of images that each of its seeds gets right, which is its ROUGE-L in hundredths."""
    names = [[f"{row}-{seed}" for seed in range(len(counts))] for row, counts in enumerate(rows)]
    systems = {f"{row}-{seed}": right_on(n) for row, counts in enumerate(rows) for seed, n in enumerate(counts)}
    return summarise_seeds(systems, names, REFERENCES, ["rouge"], Resampling())


def test_seeds_give_a_mean_and_a_sample_deviation():
    low, high, close = rouge([10, 20, 40], [80, 90], [84]).columns["ROUGE-L"]
    assert (low.mean, low.deviation) == pytest.approx((0.7 / 3, statistics.stdev([0.1, 0.2, 0.4])))
    assert [(cell.best, cell.worse) for cell in (low, high, close)] == [(False, True), (True, False), (False, False)]
    assert close.deviation is None


def test_a_row_whose_seeds_overlap_the_best_is_not_marked():
    assert not rouge([10, 85], [80, 90]).columns["ROUGE-L"][0].worse
    assert rouge([10, 79], [80, 90]).columns["ROUGE-L"][0].worse


def test_ties_are_all_best_and_one_row_or_too_many_are_not_tested():
    assert [cell.best for cell in rouge([50], [50], [1]).columns["ROUGE-L"]] == [True, True, False]
    assert not rouge([50]).tested and not rouge([50]).columns["ROUGE-L"][0].best
    many = rouge(*([count] for count in range(MOST_TESTED + 1)))
    assert not many.tested and not any(cell.worse for cell in many.columns["ROUGE-L"])


def test_stored_scores_compare_as_their_captions_do():
    systems = {"a": right_on(40), "b": right_on(47), "c": right_on(90)}
    per_image = {name: score(captions, REFERENCES).per_image["CIDEr"] for name, captions in systems.items()}
    wanted, found = compare(systems, REFERENCES, ["cider"]), compare_means(per_image, "CIDEr")
    assert (found.scores, found.differences) == (wanted.scores, wanted.differences)


def test_ngrams_are_counted_alike_when_token_ids_are_too_wide_to_sort_packed():
    sentences = np.random.default_rng(0).integers(300, size=(7000, 10))
    narrow, wide = (count_ngrams(Sentences.of((sentences * step).tolist())) for step in (1, 2**32 // 300))
    for (_, wanted), (_, found) in zip(narrow, wide, strict=True):
        assert all(np.array_equal(column, vars(found)[name]) for name, column in vars(wanted).items())
