import numpy as np
import pytest

from capmill.metrics import MetricError, compare, score
from capmill.metrics.significance import holm

WORDS = [f"w{n}" for n in range(40)]


def simulate(rng, images, error_rates):
    """Systems that copy a reference with mistakes. Images differ in difficulty, which pairs the systems."""
    truth = rng.integers(len(WORDS), size=(images, 9))
    difficulty = rng.uniform(0.2, 1.8, size=(images, 1))

    def copies(rate):
        rows = np.where(rng.random(truth.shape) < rate * difficulty, rng.integers(len(WORDS), size=truth.shape), truth)
        return [" ".join(WORDS[w] for w in row[:n]) for row, n in zip(rows, rng.integers(5, 10, images), strict=True)]

    references = list(zip(copies(0.1), copies(0.1), strict=True))
    return {f"s{n}": copies(rate) for n, rate in enumerate(error_rates)}, references


def test_equal_systems_differ_significantly_one_time_in_twenty():
    trials, rng = 600, np.random.default_rng(0)
    found = [
        [
            d.significant
            for d in compare(*simulate(rng, 30, [0.3, 0.3]), tokenized=True, resamples=199, seed=seed).differences
        ]
        for seed in range(trials)
    ]
    three_standard_errors = 3 * (0.05 * 0.95 / trials) ** 0.5
    np.testing.assert_allclose(np.mean(found, axis=0), 0.05, atol=three_standard_errors)


def test_among_many_equal_systems_the_correction_holds_false_positives_down():
    rng, raw, adjusted = np.random.default_rng(0), [], []
    for seed in range(200):
        pairs = compare(*simulate(rng, 30, [0.3] * 4), ["rouge"], tokenized=True, resamples=399, seed=seed).differences
        raw.append(any(d.p_value <= 0.05 for d in pairs))
        adjusted.append(any(d.significant for d in pairs))
    assert np.mean(adjusted) < 0.09 < np.mean(raw)


def test_intervals_cover_the_population_score_as_often_as_claimed():
    rng, covered = np.random.default_rng(0), []
    systems, references = simulate(rng, 5000, [0.3])
    truth = score(systems["s0"], references, ["bleu", "rouge"], tokenized=True).corpus
    for seed in range(300):
        sample = rng.integers(5000, size=100)
        chosen = {"s0": [systems["s0"][i] for i in sample]}, [references[i] for i in sample]
        estimates = compare(*chosen, ["bleu", "rouge"], tokenized=True, resamples=300, seed=seed).scores
        covered.append([e.low <= truth[e.metric] <= e.high for e in estimates])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.04)


def test_a_better_system_is_found_and_values_are_the_corpus_scores():
    systems, references = simulate(np.random.default_rng(0), 300, [0.35, 0.25])
    comparison = compare(systems, references)
    scores = {name: score(captions, references).corpus for name, captions in systems.items()}
    for estimate in comparison.scores:
        assert estimate.low < estimate.value < estimate.high
        assert estimate.value == pytest.approx(scores[estimate.system][estimate.metric], abs=1e-12)
    assert len(comparison.differences) == 6
    for d in comparison.differences:
        assert (d.system, d.baseline, d.significant) == ("s1", "s0", True)
        assert 0 < d.low < d.value < d.high
        assert d.value == pytest.approx(scores["s1"][d.metric] - scores["s0"][d.metric], abs=1e-12)


def test_identical_systems_have_no_difference():
    systems, references = simulate(np.random.default_rng(0), 20, [0.3])
    for d in compare({"x": systems["s0"], "y": systems["s0"]}, references).differences:
        assert (d.value, d.low, d.high, d.p_value) == pytest.approx((0, 0, 0, 1))


def test_the_seed_fixes_the_result():
    corpus = simulate(np.random.default_rng(0), 20, [0.3, 0.3])
    assert compare(*corpus) == compare(*corpus)
    assert compare(*corpus).scores != compare(*corpus, seed=1).scores


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [
        (1, {}, "two or more"),
        (5, {"confidence": 95}, "0.95"),
        (5, {"resamples": 10}, "too few"),
        (5, {"seed": -1}, "seed"),
    ],
)
def test_bad_settings_are_explained(images, settings, message):
    with pytest.raises(MetricError, match=message):
        compare(*simulate(np.random.default_rng(0), images, [0.3, 0.3]), **settings)
