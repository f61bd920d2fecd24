"""A GPU that holds no data. Mixing its tensors with another device's raises, and so does reading one."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

DEVICE = torch.device("cuda:1")


@contextmanager
def fake_gpu():
    """Yields `cuda:1`. Make modules inside `with device:`. Only forward passes work: take gradients on `meta`."""
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        mock.patch.object(torch.cuda, "device", type("device", (nullcontext,), {})),
    ):
        yield DEVICE


@contextmanager
def allowing_reads(number):
    """On a device that holds no data, `int` gives `number` and `tolist` gives 3s. Yields a list of those reads."""
    reads, stock_int = [], torch.Tensor.__int__

    def to_int(tensor):
        if tensor.device.type == "cpu":
            return stock_int(tensor)
        reads.append("int")
        return number

    def to_list(tensor):
        reads.append("tolist")
        return np.full(tensor.shape, 3).tolist()

    with (
        mock.patch.object(torch.Tensor, "__int__", to_int),
        mock.patch.object(torch.Tensor, "tolist", to_list),
        mock.patch.object(FakeTensor, "tolist", to_list),
    ):
        yield reads
