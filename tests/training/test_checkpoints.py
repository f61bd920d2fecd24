import pytest
import torch

from capmill.models.errors import ModelError
from capmill.training.checkpoints import load_weights, model_weights
from tests.models.captioners.test_captioners import make


def test_a_larger_vocabulary_keeps_the_initial_weights_of_its_new_words():
    parent, child = make("pos-dat", words=10), make("pos-dat", words=14, seed=1)
    new_words = child.classify.weight[10:].clone()
    load_weights(child, model_weights(parent))
    assert torch.equal(child.classify.weight, torch.cat([parent.classify.weight, new_words]))


@pytest.mark.parametrize("other", [{"name": "cm-lstm"}, {"name": "transformer", "width": 16}])
def test_another_models_checkpoint_is_refused(other):
    with pytest.raises(ModelError, match="not from this Transformer"):
        load_weights(make("transformer"), model_weights(make(**other)))


def test_frozen_weights_are_left_out_only_for_a_pretrained_model():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2).requires_grad_(False), torch.nn.BatchNorm1d(2))
    assert model_weights(model, pretrained=True).keys() == {"1.weight", "1.bias"}
    model(torch.randn(3, 2))
    fresh = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    load_weights(fresh, model_weights(model))
    torch.testing.assert_close(fresh.state_dict(), model.state_dict())
