import numpy as np
import pytest

from capmill.models.captioners.retrieval import WORDS, CaptionIndex


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def shares(found):
    return {int(word): float(share) for word, share in found if share}


@pytest.mark.parametrize("count", [1, 8, 300])
def test_a_picture_never_retrieves_its_own_captions(count):
    pictures, owners = unit(np.random.default_rng(0).normal(size=(count, 32))), np.arange(count)
    words = np.array([[3 + picture, 1, 0] for picture in owners], np.int32)
    index = CaptionIndex.fit(pictures, words, owners, pictures, owners)
    as_trained, as_new = index.common_words(pictures, owners), index.common_words(pictures, -1 - owners)
    for picture, own, new in zip(owners, as_trained, as_new, strict=True):
        assert 3 + picture not in shares(own) and np.isfinite(own).all()
        assert shares(new)[3 + picture] > 0.5


def test_shares_equal_a_plain_weighted_count_in_any_batch():
    random = np.random.default_rng(1)
    captions, pictures = unit(random.normal(size=(400, 16))), unit(random.normal(size=(300, 16)))
    words, owners = random.integers(60, size=(400, 7), dtype=np.int32), random.integers(300, size=400)
    index = CaptionIndex.fit(captions, words, owners, pictures, np.arange(300))
    found = index.common_words(pictures, np.arange(300))
    assert found.shape == (300, WORDS, 2)
    for picture in (0, 299):
        weights = np.exp((index.embeddings @ pictures[picture] - index.handicaps) / index.temperature)
        weights *= owners != picture
        for word, share in shares(found[picture]).items():
            assert word and share == pytest.approx(weights[(words == word).any(1)].sum() / weights.sum(), rel=1e-3)
        alone = index.common_words(pictures[picture : picture + 1], np.array([picture]))
        np.testing.assert_allclose(alone[0], found[picture], rtol=1e-3)


def test_a_caption_that_is_near_every_picture_is_marked_down():
    random = np.random.default_rng(2)
    pictures = unit(random.normal(size=(200, 64)) + 8 * np.eye(64)[0])
    captions = unit(np.stack([np.eye(64)[0], pictures[0] - 0.55 * np.eye(64)[0]]))
    assert (captions @ pictures[1:].T).argmax(0).tolist() == [0] * 199
    index = CaptionIndex.fit(captions, np.array([[3], [4]], np.int32), np.array([-1, -2]), pictures, np.arange(200))
    assert index.handicaps[0] > index.handicaps[1] + 0.2
    assert shares(index.common_words(pictures[:1], np.array([0]))[0])[4] > 0.9
