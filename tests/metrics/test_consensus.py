import numpy as np
import pytest

from capmill.metrics.consensus import expected_cider

CANDIDATES = ["Two cats sleep indoors.", "A dog runs on grass.", "A dog runs on sand.", "A dog runs on snow."]


def test_a_caption_that_the_others_agree_with_beats_a_likelier_loner():
    expected = expected_cider(CANDIDATES, np.array([0.3, 0.25, 0.23, 0.22]))
    # Two of the dog's captions share 4 of 5 words, 3 of 4 pairs, 2 of 3 triples and 1 of 2 runs of four.
    between_dogs = 10 * np.mean([4 / 5, 3 / 4, 2 / 3, 1 / 2])
    assert expected[:2] == pytest.approx([10 * 0.3, 10 * 0.25 + between_dogs * 0.45])
    assert expected.argmax() == 1


def test_a_certain_caption_wins_and_so_does_an_only_one():
    assert expected_cider(CANDIDATES, np.array([1.0, 0, 0, 0])).tolist() == pytest.approx([10, 0, 0, 0])
    assert expected_cider([""], np.ones(1)).tolist() == [0]
