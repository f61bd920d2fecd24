import numpy as np
import pytest

from capmill.metrics import Cider, MetricError, score

REFERENCES = [[[1, 2, 3, 0], [1, 2, 0]], [[4, 5, 6, 0]], [[1, 7, 0]]]


def ids(sentence):
    return [int.from_bytes(word.encode()[:3]) for word in sentence.split()]


@pytest.mark.parametrize("seed", range(10))
def test_the_reward_for_any_batch_equals_the_corpus_score(seed, random_corpus):
    first, references = random_corpus(seed)
    second = [f"{caption} unseen words unseen" for caption in first[::-1]]
    expected = np.concatenate([score(c, references, tokenized=True).per_image["CIDEr"] for c in (first, second)])
    cider = Cider([[ids(caption) for caption in group] for group in references])
    chosen = np.random.default_rng(seed).integers(len(expected), size=9)
    rewards = cider.score([ids((first + second)[i]) for i in chosen], chosen % len(references))
    np.testing.assert_allclose(rewards, expected[chosen], atol=1e-12)


def test_an_end_token_counts_like_any_other():
    finished, unfinished = Cider(REFERENCES).score([[4, 5, 6, 0], [4, 5, 6]], [1, 1])
    assert finished == pytest.approx(10)
    assert unfinished < 7


def test_empty_batches_and_empty_candidates():
    assert Cider(REFERENCES).score([], []).shape == (0,)
    assert Cider(REFERENCES).score([[]], [2]).tolist() == [0]


@pytest.mark.parametrize(
    ("candidates", "images", "message"),
    [
        ([[1]], [3], "from 0 to 2"),
        ([[1]], [-1], "from 0 to 2"),
        ([[1]], [], "one for each"),
        ([[-100]], [0], "padding"),
    ],
)
def test_bad_batches_are_explained(candidates, images, message):
    with pytest.raises(MetricError, match=message):
        Cider(REFERENCES).score(candidates, images)


def test_every_image_needs_a_reference():
    with pytest.raises(MetricError, match="reference for every image"):
        Cider([[[1]], []])
