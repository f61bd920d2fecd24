import pickle
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn

from capmill.models.legacy_torch import is_legacy, read_legacy


def save_legacy(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_tensors_of_every_type_and_layout_come_back_exactly(tmp_path):
    matrix = torch.arange(24.0).view(4, 6)
    kinds = ("bfloat16", "bool", "uint8", "int8", "float64", "float16", "int32", "int64", "int16")
    tensors = {kind: matrix.to(getattr(torch, kind)) for kind in kinds}
    tensors |= {"whole": matrix, "view": matrix.T[2:, 1::2], "scalar": torch.tensor(3), "empty": torch.zeros(0, 2)}
    tensors |= {"parameter": nn.Parameter(matrix + 1), "state": nn.BatchNorm1d(2).state_dict()}
    plain = {"words": ["café", b"\xff"], "seen": {1}, "counts": Counter("aab"), "device": torch.device("cpu")}
    found = read_legacy(save_legacy((tensors, plain), tmp_path / "old.pt"))
    torch.testing.assert_close(found[0], tensors, atol=0, rtol=0)
    assert found[1] == plain


def test_only_that_format_is_taken_for_it(tmp_path):
    torch.save(torch.ones(2), tmp_path / "new.pt")
    (tmp_path / "pickle.pt").write_bytes(pickle.dumps({"a": 1}))
    (tmp_path / "empty.pt").touch()
    save_legacy(torch.ones(2), tmp_path / "old.pt")
    assert [path.name for path in tmp_path.iterdir() if is_legacy(path)] == ["old.pt"]


@pytest.mark.parametrize("lost", [1, 4000, 4008])
def test_a_file_that_is_cut_short_is_refused(lost, tmp_path):
    path = save_legacy(torch.ones(1000), tmp_path / "old.pt")
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(pickle.UnpicklingError, match="cut short"):
        read_legacy(path)


def test_a_file_that_names_any_other_class_is_refused(tmp_path):
    with pytest.raises(pickle.UnpicklingError, match="it asks to run pathlib"):
        read_legacy(save_legacy({"folder": Path("data")}, tmp_path / "old.pt"))
