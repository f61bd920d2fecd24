import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from capmill.models.errors import ModelError
from capmill.models.extractors.rcnn.checkpoint import load_strictly, read_weights
from tests.models.test_legacy_torch import save_legacy


def model():
    net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))
    net.register_buffer("anchors", torch.zeros(2), persistent=False)
    return net


def zoo_pickle(protocol):
    def write(weights, path):
        arrays = {name: value.numpy() for name, value in weights.items()}
        path.write_bytes(pickle.dumps({"model": arrays, "__author__": "a test"}, protocol))

    return write


@pytest.mark.parametrize(
    ("name", "write"),
    [
        *(("zoo.pkl", zoo_pickle(protocol)) for protocol in (2, 4, 5)),
        ("trained.pth", lambda weights, path: torch.save({"model": weights, "iteration": 7}, path)),
        ("old.bin", save_legacy),
        ("saved.pkl", torch.save),
        ("model.safetensors", save_file),
    ],
)
def test_every_format_loads(tmp_path, name, write):
    source, target = model(), model()
    write(source.state_dict(), tmp_path / name)
    load_strictly(target, read_weights(tmp_path / name), tmp_path / name)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), atol=0, rtol=0)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["model.pkl", "model.pth", "model.bin"])
@pytest.mark.parametrize(
    "save", [torch.save, save_legacy, lambda value, path: path.write_bytes(pickle.dumps(value, 2))]
)
def test_a_file_never_runs_code(tmp_path, name, save):
    save({"model": Touches(tmp_path / "ran")}, tmp_path / name)
    with pytest.raises(ModelError, match="cannot be read as plain weights"):
        read_weights(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.pkl", "model.pth", "model.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_failed_download_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name} cannot be read.*Download it again"):
        read_weights(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"1.running_var": None}, r"1 missing \(first: 1.running_var\)"),
        ({"head.weight": torch.ones(1)}, r"1 extra \(first: head.weight\)"),
        ({"0.bias": torch.ones(1)}, r"1 misshapen \(first: 0.bias is \(1,\), not \(4,\)\)"),
        ({"anchors": torch.ones(3)}, "1 misshapen"),
    ],
)
def test_loading_is_strict(change, complaint):
    weights = {name: value for name, value in (model().state_dict() | change).items() if value is not None}
    with pytest.raises(ModelError, match=complaint):
        load_strictly(model(), weights, Path("model.pth"))
