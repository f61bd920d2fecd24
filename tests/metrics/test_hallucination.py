import pytest

from capmill.metrics import MetricError, hallucination


def test_nouns_are_pooled_over_images_and_need_their_own_images_references():
    nouns = [["dog", "frisbee", "beach"], ["dog"], []]
    references = [["A dog runs.", "Sand on a beach"], ["A cat with a frisbee"], ["A dog"]]
    assert hallucination(nouns, references) == {"unsupported_noun_share": 2 / 4, "nouns_per_caption": 4 / 3}


@pytest.mark.parametrize(
    ("noun", "reference", "share"),
    [
        ("dogs", "A Dog.", 0),
        ("bench", "two benches", 0),
        ("puppy", "puppies", 0),
        ("knives", "a knife", 0),
        ("man", "Two men", 0),
        ("dog", "the dog's ball", 0),
        ("tshirt", "a T-shirt", 0),
        ("t-shirt", "a T-shirt", 0),
        ("shirt", "a T-shirt", 0),
        ("car", "nobody cares", 1),
        ("man", "a woman", 1),
        ("cat", "cattle", 1),
    ],
)
def test_case_number_and_punctuation_do_not_matter(noun, reference, share):
    assert hallucination([[noun]], [[reference]])["unsupported_noun_share"] == share


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(MetricError, match="for each"):
        hallucination([["dog"]], [])
