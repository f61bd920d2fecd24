import pytest

from capmill.metrics import MetricError, describe


def test_every_figure():
    captions = ["a dog runs", "A dog runs.", "a cat on a", "a bird", ""]
    assert describe(captions, ["A dog runs!", "the cow"], [False, False, False, True, False]) == {
        "vocabulary": 6,
        "vocabulary_share": 3 / 5,
        "novel_share": 3 / 5,
        "distinct_share": 4 / 5,
        "mean_length": 12 / 5,
        "unfinished_share": 3 / 5,
    }


@pytest.mark.parametrize(
    ("caption", "share"), [("a man with", 1), ("a man and.", 1), ("a man on the", 1), ("a man looks up", 0)]
)
def test_unfinished_endings(caption, share):
    assert describe([caption], [])["unfinished_share"] == share


@pytest.mark.parametrize(("captions", "truncated"), [([], None), (["a"], [True, False])])
def test_bad_arguments_are_explained(captions, truncated):
    with pytest.raises(MetricError, match="one flag for each"):
        describe(captions, [], truncated)
