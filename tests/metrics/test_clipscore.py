import numpy as np
import pytest

from capmill.metrics import MetricError, clip_score


def test_the_cosine_is_scaled_and_cut_at_zero():
    images = np.array([[3, 4], [1, 0], [300, 0]], np.float16)
    assert clip_score(images, [[2, 0], [-1, 1], [400, 0]]) == pytest.approx([1.5, 0, 2.5])


@pytest.mark.parametrize(
    ("captions", "message"),
    [([[1, 0]], "shape"), ([[1, 0], [0, 0]], "row 1"), ([[np.nan, 0], [1, 0]], "row 0")],
)
def test_unusable_embeddings_are_explained(captions, message):
    with pytest.raises(MetricError, match=message):
        clip_score(np.eye(2), captions)
