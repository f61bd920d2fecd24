"""Choosing a device, with PyTorch's answers about the machine played by the test."""

import logging
from contextlib import nullcontext

import pytest
import torch

from capmill.models import device as devices
from capmill.models.device import Hardware
from capmill.models.errors import ModelError


@pytest.fixture
def machine(monkeypatch):
    def with_gpus(count, starts=True, error=None, cuda="13.0"):
        ones = torch.ones

        def first_kernel(size, device):
            if error:
                raise RuntimeError(f"CUDA error: {error}\nCUDA kernel errors might be asynchronously reported")
            return ones(size)

        monkeypatch.setattr(torch, "ones", first_kernel)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {
            "device_count": lambda: count,
            "is_available": lambda: starts and count > 0,
            "is_initialized": lambda: False,
            "device": nullcontext,
            "is_bf16_supported": lambda including_emulation: True,
            "get_arch_list": lambda: ["sm_75", "sm_90"],
            "get_device_name": lambda device: "Tesla V100",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    yield with_gpus
    devices._try_out.cache_clear()
    devices._say_once.cache_clear()


def test_a_gpu_always_has_its_index_and_float32_is_not_tf32(machine):
    machine(2)
    chosen = [str(Hardware.choose(name)) for name in ("auto", "cuda", "cuda:1")]
    assert chosen == ["cuda:0 bfloat16", "cuda:0 bfloat16", "cuda:1 bfloat16"]
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    with pytest.raises(ModelError, match="finds no GPU 'cuda:2'"):
        Hardware.choose("cuda:2")


def test_under_torchrun_each_process_takes_its_own_gpu(machine, monkeypatch):
    machine(2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert Hardware.choose().device == Hardware.choose("cuda").device == torch.device("cuda:1")
    with pytest.raises(ModelError, match="a GPU of its own"):
        Hardware.choose("cuda:0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(ModelError, match="3 processes for 2 GPUs"):
        Hardware.choose()
    assert Hardware.choose("cpu").device.type == "cpu"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"count": 1, "starts": False}, "driver is too old for CUDA 13.0"),
        ({"count": 1, "error": "no kernel image is available"}, "built for sm_75, sm_90, and not for the Tesla V100"),
        ({"count": 0, "cuda": None}, "built without CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_if_asked_for_and_else_a_statement(
    machine, monkeypatch, caplog, fault, cause
):
    machine(**fault)
    monkeypatch.setattr(devices.shutil, "which", lambda name: f"/usr/bin/{name}")
    with pytest.raises(ModelError, match=rf"{cause}.*compute.device=cpu"):
        Hardware.choose("cuda")
    with caplog.at_level(logging.WARNING):
        assert Hardware.choose().device.type == Hardware.choose().device.type == "cpu"
    (message,) = caplog.messages
    assert message.startswith("Using the CPU") and cause in message


def test_a_full_gpu_is_an_error_and_no_gpu_is_no_news(machine, caplog):
    machine(0)
    assert Hardware.choose().device.type == "cpu" and not caplog.messages
    machine(1, error="out of memory")
    with pytest.raises(ModelError, match=r"cuda:0 cannot run anything \(CUDA error: out of memory\)"):
        Hardware.choose()


def test_mps_is_checked_and_is_never_the_default(machine, monkeypatch):
    machine(0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(ModelError, match="no Apple GPU"):
        Hardware.choose("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert str(Hardware.choose("mps")) == "mps float32"
    assert Hardware.choose().device.type == "cpu"


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:x"])
def test_other_names_are_refused(name):
    with pytest.raises(ModelError, match="no device called"):
        Hardware.choose(name)
