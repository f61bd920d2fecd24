"""One training step: its losses, and its update."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from capmill.models.captioners import CAPTIONERS
from capmill.models.captioners.vocabulary import END, START, UNKNOWN
from capmill.models.device import Hardware
from capmill.training import objectives
from capmill.training.data import WORDS_PER_IMAGE, Targets
from capmill.training.objectives import Batch, CrossEntropy, SelfCritical
from capmill.training.optimizer import Optimizer, learning_rate
from capmill.training.processes import Processes
from capmill.training.settings import CrossEntropySettings, PhaseSettings, SelfCriticalSettings, TrainSettings
from capmill.training.step import TrainStep, prepare
from tests.models.captioners.test_captioners import WORDS, batch, make

SETTINGS = TrainSettings(
    xe=CrossEntropySettings(epochs=1, label_smoothing=0.1),
    scst=SelfCriticalSettings(epochs=1, temperature=0.7),
    weight_decay=0.1,
)
IMAGES = np.arange(6)
SEES = ("embedding", "regions", "grid")
# Three cross-entropy steps, then three self-critical ones, as the first release computed them in float32.
RELEASED_LOSSES = {
    "transformer": [3.25327, 3.11738, 3.05391, -0.13626, 0.26081, 0.55094],
    "pos-sat": [5.7886, 5.66611, 5.53868, 0.54186, 0.24471, -0.3711],
    "pos-dat": [5.64568, 5.57655, 5.5029, 0.45384, 0.59497, 0.07828],
    "cm-lstm": [3.11865, 3.0154, 3.05298, 0.12627, 0.42674, 1.07562],
    "cm-meta": [3.2959, 3.19957, 3.03964, 0.65099, 0.00723, -0.06293],
    "pos-meta": [5.74862, 5.62766, 5.4901, 0.51524, 0.06197, 0.20771],
    "fusion": [3.36781, 3.29746, 3.14042, 0.7873, 0.12273, 0.2859],
}


def random_targets(captions_per_image=(2,) * 6):
    random = np.random.default_rng(0)
    lengths = random.integers(3, 10, sum(captions_per_image))
    words = random.integers(3, WORDS, lengths.sum())
    words[lengths.cumsum() - 1] = END
    tags = random.integers(0, 12, lengths.sum())
    return Targets(words, tags, np.append(0, lengths.cumsum()), np.append(0, np.cumsum(captions_per_image)))


def both_objectives():
    targets = random_targets()
    return CrossEntropy(targets, SETTINGS.xe, 7), SelfCritical(targets, SETTINGS.scst, 7)


def losses_of(model, objective, hardware):
    losses = []

    def recording(model, batch):
        loss, figures = objective(model, batch)
        losses.append(loss.item())
        return loss, figures

    prepare(model, hardware)
    step = TrainStep(model, recording, SETTINGS, hardware, Processes())
    for seed in range(3):
        torch.manual_seed(seed)
        step(Batch(batch(range(6)), IMAGES, IMAGES), 1e-3)
    return losses


@pytest.mark.parametrize("name", RELEASED_LOSSES)
@pytest.mark.parametrize("cpu_attention", ["fused", "plain"])
def test_seeded_losses_are_those_of_the_first_release(name, cpu_attention):
    model = make(name, SEES, dropout=0.1, patch_dropout=0.5, cpu_attention=cpu_attention)
    hardware = Hardware.choose("cpu", "float32")
    found = [loss for objective in both_objectives() for loss in losses_of(model, objective, hardware)]
    assert found == pytest.approx(RELEASED_LOSSES[name], abs=1e-4)


@pytest.mark.parametrize("name", CAPTIONERS)
def test_bfloat16_follows_float32_and_reaches_the_same_weights(name):
    model, hardware = make(name, SEES, dropout=0.1, patch_dropout=0.5), Hardware.choose("cpu", "bfloat16")
    cross_entropy, self_critical = both_objectives()
    assert losses_of(model, cross_entropy, hardware) == pytest.approx(RELEASED_LOSSES[name][:3], rel=0.01)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}

    def reached(hardware):
        model.zero_grad()
        with hardware.autocast():
            loss, _ = self_critical(model, Batch(batch(range(6)), IMAGES, IMAGES))
        loss.backward()
        return {key for key, weight in model.named_parameters() if weight.grad is not None}

    assert reached(hardware) == reached(Hardware.choose("cpu", "float32")) >= {"classify.weight"}


def test_compiled_blocks_give_the_same_losses():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    model = make("transformer", SEES, dropout=0.0)
    twin, (objective, _) = copy.deepcopy(model), both_objectives()
    with torch.compiler.set_stance(force_backend=backend):
        compiled = losses_of(model, objective, Hardware.choose("cpu", "float32", compile=True))
    assert graphs and model.state_dict().keys() == twin.state_dict().keys()
    assert compiled == pytest.approx(losses_of(twin, objective, Hardware.choose("cpu", "float32")), abs=1e-5)


def test_a_picture_with_thousands_of_captions_gives_a_few_of_them_to_each_step():
    targets, model, sizes = random_targets([5000, 2]), make("transformer"), []
    model.layers[0].register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[2].group_size))
    loss, _ = CrossEntropy(targets, SETTINGS.xe, 20)(model, Batch(batch([0, 1]), IMAGES[:2], IMAGES[:2]))
    assert WORDS_PER_IMAGE - 20 < sizes[0] <= WORDS_PER_IMAGE
    assert loss.item() == pytest.approx(np.log(WORDS), rel=0.15)
    assert len({span.start for seed in range(600) for span in targets.spans_for_step(0, 20, seed)}) > 4990
    assert targets.spans_for_step(1, 20, 0) == targets.spans(1)


def test_the_self_critical_gradient_leaves_alone_what_cannot_be_sampled():
    model, images = make("transformer", words=8), np.arange(3)
    targets = Targets(np.array([3, 4, END, 5, 6, END, 7, END]), None, np.array([0, 3, 6, 8]), np.arange(4))
    objective = SelfCritical(targets, SelfCriticalSettings(), 4)
    objective(model, Batch(batch(images.tolist(), 8), images, images))[0].backward()
    assert model.classify.bias.grad[3:].all() and not model.classify.bias.grad[[START, UNKNOWN]].any()


def test_advantages():
    rewards = np.array([[1.0, 2.0, 6.0]])
    assert objectives.advantage(rewards, greedy=True).tolist() == [[1, 5]]
    assert objectives.advantage(rewards, greedy=False).tolist() == [[-3, -1.5, 4.5]]


def test_schedules():
    def rates(schedule):
        return [learning_rate(PhaseSettings(rate=1, warmup=4, schedule=schedule), step, 26) for step in (0, 3, 15)]

    assert rates("constant") == [0.25, 1, 1]
    assert rates("inverse-root") == [0.25, 1, 0.5]
    assert rates("cosine") == pytest.approx([0.25, 1, 0.5])


def test_the_update_equals_plain_clipping_and_adamw_and_skips_what_is_not_finite():
    ours = torch.nn.Linear(5, 3)
    plain, optimizer = copy.deepcopy(ours), Optimizer(ours, SETTINGS)
    groups = [{"params": [plain.weight]}, {"params": [plain.bias], "weight_decay": 0}]
    adamw = torch.optim.AdamW(groups, 0.01, SETTINGS.betas, weight_decay=SETTINGS.weight_decay)
    for step, scale in enumerate([10, 0.01, torch.nan, 3, 0.1]):
        x = torch.randn(4, 5, generator=torch.Generator().manual_seed(step))
        adamw.zero_grad()
        for model in (ours, plain):
            (scale * model(x).square().mean()).backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), SETTINGS.max_gradient_norm)
        if norm.isfinite():
            adamw.step()
        torch.testing.assert_close(optimizer.step(0.01), norm, equal_nan=True)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_only_trainable_weights_are_averaged_and_frozen_ones_keep_their_precision():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)).bfloat16()
    model[0].requires_grad_(False)
    hardware = Hardware.choose("cpu", "bfloat16")
    prepare(model, hardware)
    assert (model[0].weight.dtype, model[1].weight.dtype) == (torch.bfloat16, torch.float32)
    optimizer, average = Optimizer(model, replace(SETTINGS, average_steps=2)), 0
    for step in range(12):
        with hardware.autocast():
            model(torch.ones(4)).sum().backward()
        optimizer.step(0.1)
        average += (model[1].weight.detach() - average) / min(2, 1 + step / 8)
    latest = model[1].weight.clone()
    with optimizer.averaged_weights():
        torch.testing.assert_close(model[1].weight, average)
    assert torch.equal(model[1].weight, latest) and not torch.allclose(latest, average)
    assert {name.split(".", 2)[2] for name in optimizer.tensors()} == {"1.weight", "1.bias"}


@pytest.mark.parametrize("phase", [0, 1])
def test_the_halves_that_a_graph_replays_give_the_objectives_loss(phase, monkeypatch):
    """With no GPU to record on, the sampler's steps are simply run."""

    def unrecorded(work, hardware, parts):
        def run(*arguments, until):
            steps = list(work(*arguments))
            assert len(steps) == parts
            return steps[-1]

        return run

    monkeypatch.setattr("capmill.training.objectives.Graphs", unrecorded)
    monkeypatch.setattr("capmill.models.captioners.search._SHARE_TO_DROP", 1)  # so that both draw the same numbers
    model, objective = make("pos-dat", ("regions",)), both_objectives()[phase]
    whole = Batch(batch(IMAGES.tolist()), IMAGES, IMAGES)
    torch.manual_seed(0)
    expected, expected_figures = objective(model, whole)
    torch.manual_seed(0)
    prepared, figures = objective.prepare(model, whole, Hardware(model.device, torch.float32))
    loss, more_figures = objective.loss(model, prepared)
    assert loss.requires_grad and loss.item() == pytest.approx(expected.item()) != 0
    assert figures | more_figures == expected_figures
