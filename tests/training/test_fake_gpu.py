"""What can be shown of a GPU without one: no tensor is on the wrong device, and nothing is read back unplanned."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from capmill.models.captioners import CAPTIONERS
from capmill.models.captioners.search import CaptionerStepper, beam_search, sample
from capmill.models.captioners.settings import DecodeSettings
from capmill.models.device import Hardware
from capmill.training.inputs import InputLoader
from capmill.training.matrices import DeviceMatrices, HeldMatrices, send
from capmill.training.objectives import Batch
from capmill.training.processes import Processes
from capmill.training.step import TrainStep
from tests.fake_gpu import allowing_reads, fake_gpu
from tests.models.captioners.test_captioners import batch, make
from tests.training.test_step import IMAGES, SETTINGS, both_objectives

SEES = ("embedding", "regions", "grid", "patches")
SMALL = {"layers": 1, "dropout": 0.1, "patch_dropout": 0.5}
META = torch.device("meta")


def on(device, inputs):
    return {name: send(memory, device) for name, memory in inputs.items()}


def test_the_fake_gpu_raises_on_a_mismatch_and_on_a_read():
    with fake_gpu() as device:
        x = torch.ones(3, device=device)
        for mistake in (lambda: x + torch.ones(3), lambda: x + x.to("cuda:0"), lambda: x[x > 0], x.sum().item):
            with pytest.raises(RuntimeError):
                mistake()


@pytest.mark.parametrize("name", CAPTIONERS)
def test_every_captioner_is_taught_and_searched_on_the_second_gpu(name):
    inputs, (cross_entropy, _) = batch(range(6)), both_objectives()
    with fake_gpu() as device, torch.no_grad():
        with device:
            model = make(name, SEES, concepts="tokens" if name == "cm-meta" else "vector", **SMALL)
        inputs = on(device, inputs)
        assert cross_entropy(model.train(), Batch(inputs, IMAGES, IMAGES))[0].device == device

        members = [(model.eval(), model.encode(inputs))]
        with allowing_reads(2) as reads:  # at each step, two images are done and leave the batch
            found = beam_search(CaptionerStepper(members, 2), DecodeSettings(max_words=2))
        assert len(found) == 6
        assert reads[:2] == ["int", "int"] and set(reads[2:]) == {"tolist"}


@pytest.mark.parametrize("done", [0, 2])
def test_sampling_reads_one_number_a_step_and_then_the_captions(done):
    inputs = batch(range(6))
    with fake_gpu() as device, torch.no_grad():
        with device:
            models = [make(name, **SMALL) for name in ("transformer", "cm-lstm")]
        members = [(model, model.encode(on(device, inputs))) for model in models]
        with allowing_reads(done) as reads:
            sample(CaptionerStepper(members, 3), 2, greedy_first=True)
    assert reads == ["int", "int", "tolist"]


@pytest.mark.parametrize("name", CAPTIONERS)
def test_a_whole_step_reads_nothing_back_but_its_samples(name, monkeypatch):
    # It refuses `meta`.
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda weight: None)
    model, inputs = make(name, SEES, **SMALL).to(META), on(META, batch(range(6)))
    settings, hardware = replace(SETTINGS, average_steps=4), Hardware(META, torch.float32)
    cross_entropy, self_critical = both_objectives()
    step = TrainStep(model, cross_entropy, settings, hardware, Processes())
    for _ in range(2):
        figures, norm = step(Batch(inputs, IMAGES, IMAGES), 1e-3)
    assert norm.is_meta and figures["loss"].is_meta
    with allowing_reads(len(IMAGES)) as reads:
        TrainStep(model, self_critical, settings, hardware, Processes())(Batch(inputs, IMAGES, IMAGES), 1e-3)
    assert reads == ["int", "tolist"]


def ragged_loader():
    matrices = [np.full((1 + number % 3, 4), number, np.float16) for number in range(8)]
    return InputLoader.from_arrays(["0"] * 8, {"regions": matrices}, np.zeros((8, 2), np.float32))


@pytest.mark.parametrize(("free_gigabytes", "kept"), [(80, ["regions"]), (6, [])])
def test_batches_reach_the_second_gpu_whether_or_not_the_features_fit_on_it(monkeypatch, free_gigabytes, kept):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gigabytes * 2**30, 0))
    loader = ragged_loader()
    with fake_gpu() as device:
        loader.keep_on(device)
        (inputs,) = loader.stream([np.array([4, 2, 3])], device)
    assert list(loader.on_device) == kept
    assert inputs["regions"].states.shape == (6, 4)
    assert {inputs["regions"].states.device, inputs["regions"].present.device} == {device}
    assert inputs["embedding"].states.device == device


def test_features_kept_on_a_device_give_the_same_batches(monkeypatch):
    monkeypatch.setattr("capmill.training.matrices._PICTURES_PER_COPY", 3)
    loader, cpu = ragged_loader(), torch.device("cpu")
    source = HeldMatrices(loader.matrices["regions"].matrices)
    source.groups = np.array([2, 0, 1, 0, 2, 1, 0, 1])
    assert DeviceMatrices.if_they_fit(source, cpu, 15 * 4 * 2 - 1) is None
    kept = DeviceMatrices.if_they_fit(source, cpu, 15 * 4 * 2)
    batches = [np.array([7, 0, 5]), np.array([6, 3]), np.array([2])]
    for chosen, inputs in zip(batches, loader.stream(batches, cpu), strict=True):
        torch.testing.assert_close(kept.take(chosen), inputs["regions"])
