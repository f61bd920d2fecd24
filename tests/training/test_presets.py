import numpy as np
import pytest

from capmill.models.captioners import CAPTIONERS
from capmill.training.presets import paper, small

COCO = 113_287


@pytest.mark.parametrize(
    ("lengths", "limit"),
    [([5, 9, 12], 20), ([38, 40, 41], 41), ([12] * 3000 + [30] * 10 + [200], 30), ([900, 40], 256)],
)
def test_the_length_limit_follows_the_train_captions_outside_the_paper_preset(lengths, limit):
    assert small("fusion", 100, False, np.array(lengths)).decode.max_words == limit
    assert paper("fusion", 100, False, np.array(lengths)).decode.max_words == 20


@pytest.mark.parametrize("model", CAPTIONERS)
def test_only_a_large_dataset_on_a_gpu_gets_a_larger_model_and_batch(model):
    grown, on_cpu = small(model, COCO, True, gpu=True), small(model, COCO, True)
    assert grown.model.width > on_cpu.model.width and grown.xe.batch > 4 * on_cpu.xe.batch
    assert small(model, 6000, False, gpu=True) == small(model, 6000, False)
    assert paper(model, COCO, True, gpu=True) == paper(model, COCO, True)
