"""`format_1/` was written by the first release, on `tests/storage/format_1`. Never make it again.

`interrupted` is a float32 run as it stood after the first of its second epoch's three steps. That release went on to
the averaged weights in `finished.safetensors`, and to the losses below.
"""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

from capmill.models.captioners import create
from capmill.models.captioners.settings import ModelSettings
from capmill.storage.store import Store
from capmill.tasks.runs.train import TrainRequest, train
from capmill.training.checkpoints import load_checkpoint, load_weights
from tests.training.test_loop import assert_same_weights

HERE = Path(__file__).parent
LOSSES = [3.2435546, 3.2199499]


def test_an_interrupted_run_ends_as_it_would_have(tmp_path):
    shutil.copytree(HERE.parent / "storage/format_1/store", tmp_path, dirs_exist_ok=True)
    shutil.copytree(HERE / "format_1/interrupted", tmp_path / "runs/interrupted")
    store, steps = Store.at(tmp_path), []
    run = store.run("interrupted")
    assert run.state() == "interrupted"
    changes = run.record().changes | {"compute.precision": "float32", "compute.device": "cpu"}
    train(TrainRequest("cm-meta", store, "interrupted", "small", changes), lambda *step: steps.append(step[1]))
    assert steps == [5, 6]
    losses = [row["value"] for row in run.table("curves").to_pylist() if row["name"] == "loss"]
    assert losses == pytest.approx(LOSSES, abs=1e-5)

    record = run.record()
    expected = create("cm-meta", ModelSettings(**record.settings["model"]), len(run.words()), record.widths)
    load_weights(expected, load_file(HERE / "format_1/finished.safetensors"))
    assert_same_weights(load_checkpoint(run, "xe.safetensors")[0], expected.state_dict())
