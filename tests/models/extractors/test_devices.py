"""Every extractor, whole, on a GPU that holds no data."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from capmill.models.device import Hardware
from capmill.models.extractors.seeded import seeded_extractors
from tests.fake_gpu import DEVICE

GPU = Hardware(DEVICE, torch.float32)


class FakeOnlyOnGpu(TorchFunctionMode):
    """The CPU's tensors stay real, so that weights load and results are decoded. `cpu()` gives random numbers.

    Mixing the two devices raises, and so does any other way of reading the GPU.
    """

    def __init__(self):
        super().__init__()
        self.fake = FakeTensorMode(allow_non_fake_inputs=True)
        self.reads = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        if func is torch.Tensor.cpu and isinstance(args[0], FakeTensor):
            self.reads += 1
            return torch.rand(args[0].shape).to(args[0].dtype)
        if any(isinstance(leaf, FakeTensor) or (isinstance(leaf, torch.device) and leaf == DEVICE) for leaf in leaves):
            with self.fake:
                return func(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("capmill.models.device.pinned", lambda values, device: values)
    return FakeOnlyOnGpu()


@pytest.fixture(scope="module")
def extractors(tmp_path_factory):
    return seeded_extractors(tmp_path_factory.mktemp("seeded"))


@pytest.mark.parametrize(("name", "reads"), [("clip", 2), ("caption_clip", 1), ("patches", 1), ("regions", 5)])
def test_an_extractor_keeps_to_its_gpu(extractors, gpu, name, reads):
    on_cpu = extractors[name](Hardware.choose("cpu", "float32"))
    with gpu:
        found = extractors[name](GPU)
    assert found.shape == on_cpu.shape and np.isfinite(on_cpu).all()
    assert gpu.reads == reads


def test_the_fake_gpu_catches_a_mismatch(gpu):
    with gpu, pytest.raises(RuntimeError, match="device"):
        torch.ones(2).to(DEVICE) + torch.ones(2)


@pytest.mark.detectron2
def test_faster_rcnn_keeps_to_its_device(tmp_path):
    """On `meta`, as detectron2's PyTorch cannot fake CUDA. Choosing and cropping proposals need values."""
    from capmill.models.extractors.faster_rcnn import FasterRcnn

    from .seeded_detector import write_narrow

    weights, config = write_narrow(tmp_path)
    network = FasterRcnn(str(weights), None, Hardware(torch.device("meta"), torch.float32), config=str(config)).network
    maps, hidden = network.maps(torch.rand(1, 3, 64, 96))
    boxes, _ = network.candidates(hidden)
    probabilities, _ = network.classify(*network.res5(torch.rand(3, 14, 14, 1024)))
    assert maps.is_meta and boxes.is_meta and probabilities.is_meta
