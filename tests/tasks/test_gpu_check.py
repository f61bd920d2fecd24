import pytest
import torch

from capmill.models.captioners import CAPTIONERS
from capmill.models.captioners.decoding import Decoding
from capmill.tasks.gpu_check import __main__ as gpu_check
from capmill.tasks.gpu_check.agreement import CPU
from capmill.training.optimizer import Optimizer


def test_the_cpu_mode_passes_and_prints_the_speeds(capsys):
    status = gpu_check.main(["--device", "cpu"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    for check in (
        *(f"{name}, float32" for name in (*CAPTIONERS, "clip", "regions", "vlm")),
        "a run resumes",
        "2 processes train as one",
    ):
        assert f"ok      {check}" in printed
    assert all(shown in printed for shown in ("COCO epoch", "self-critical", "checks passed, on no GPU"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_it_says_so_and_fails(capsys):
    assert gpu_check.main([]) == 1
    assert "There is no GPU to check" in capsys.readouterr().err


def test_it_fails_on_a_wrong_cache_and_on_a_forgetful_resume(monkeypatch, capsys):
    stock = Decoding.history

    def without_the_past(self, layer, keys, values):
        keys, values, mask = stock(self, layer, keys, values)
        return keys, torch.zeros_like(values), mask

    monkeypatch.setattr(Decoding, "history", without_the_past)
    monkeypatch.setattr(Optimizer, "load", lambda *arguments: None)
    chosen = {name: gpu_check.checks_for(CPU, {})[name] for name in ("transformer, float32", "a run resumes")}
    monkeypatch.setattr(gpu_check, "checks_for", lambda *arguments: chosen)
    monkeypatch.setattr(gpu_check, "seeded_networks", lambda folder: {})
    monkeypatch.setattr(gpu_check, "speed_rows", lambda *arguments: [])
    assert gpu_check.main(["--device", "cpu"]) == 1
    assert "0 of 2 checks passed" in capsys.readouterr().out
