import json
import os
import signal
import subprocess
import sys

import pytest
import torch

from capmill.models.errors import ModelError
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.training import objectives
from capmill.training.checkpoints import load_checkpoint

BOTH_PHASES = {"xe.epochs": 3, "scst.epochs": 2, "scst.batch": 12, "average_steps": 4, "checkpoint_minutes": 0}
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
THREADS_AT_EXIT = """
import atexit, pathlib
from capmill.training.processes import Processes

def count():
    return sum("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm"))

atexit.register(lambda: print(f"[{during > 0} {count()}]"))
Processes.join().gather(None)
import torch._dynamo
during = count()
"""
TRAIN = """
import json, os, sys
from capmill.storage.store import Store
from capmill.tasks.runs import train
from capmill.training import loop, objectives

store, name, changes, fatal = sys.argv[1], sys.argv[2], *map(json.loads, sys.argv[3:])

def batch(inputs, images, whole, seed):
    if fatal == ["rank", int(os.environ.get("RANK", 0))]:
        raise ValueError("this rank's own fault")
    with open(f"{store}/../seen-{name}", "a") as seen:
        print(*images, file=seen)
    return objectives.Batch(inputs, images, whole, seed)

def report(*step):
    if list(step[:2]) == fatal:
        os.kill(os.getpid(), 9)

loop.Batch = batch
if os.environ.get("RANK", "0") != "0":
    train.assist()
else:
    train.train(train.TrainRequest("pos-dat", Store.at(store), name, "small", changes), report)
    train.dismiss_assistants()
"""


def in_a_process(store, name, changes, fatal=None, launcher=()):
    (script := store.parent / "train.py").write_text(TRAIN)
    command = [sys.executable, *launcher, script, store, name, json.dumps(changes), json.dumps(fatal)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if launcher else None
    return subprocess.run(command, timeout=600, env=environment, capture_output=True, text=True)


def weights(store, name, file="last.safetensors"):
    return load_checkpoint(Store.at(store).run(name), file)[0]


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name, weight in expected.items():
        # A key's bias changes no attention weight, so its gradient is rounding noise, which Adam magnifies.
        start = len(weight) // 2 if name.endswith("key_value.bias") else 0
        torch.testing.assert_close(found[name][start:], weight[start:], atol=1e-4, rtol=0, msg=name)


def curve(rows, store, run, name):
    return [row[0] for row in rows(store, f"SELECT value FROM curves WHERE run = '{run}' AND name = '{name}'")]


def test_a_killed_run_ends_with_the_same_weights(store, train, tiny, rows):
    changes = BOTH_PHASES | {"compute.device": "cpu"}
    train(store, "pos-dat", "whole", changes)
    for fatal in (["xe", 11], ["scst", 3]):
        assert in_a_process(store, "killed", tiny | changes, fatal).returncode == -signal.SIGKILL
        assert Store.at(store).run("killed").state() == "interrupted"
    steps = []
    assert train(store, "pos-dat", "killed", changes, report=lambda *step: steps.append(step[:2])).state == "finished"
    assert steps[0] == ("scst", 3)
    for file in ("last.safetensors", "xe.safetensors", "scst.safetensors"):
        torch.testing.assert_close(weights(store, "killed", file), weights(store, "whole", file), atol=0, rtol=0)
    for name in ("loss", "tag_loss", "reward", "val_cider"):
        assert curve(rows, store, "killed", name) == curve(rows, store, "whole", name) != []


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_see_each_image_once_and_match_one(store, train, tiny, rows):
    exact = {"model.dropout": 0, "model.patch_dropout": 0, "compute.precision": "float32", "compute.device": "cpu"}
    # A second phase wraps the model anew, and its batches of one leave the second process without an image.
    changes = exact | {"xe.batch": 7, "average_steps": 4, "scst.epochs": 1, "scst.batch": 1}
    train(store, "pos-dat", "one", changes)
    done = in_a_process(store, "two", tiny | changes, launcher=TORCHRUN)
    assert done.returncode == 0, done.stderr
    ((count,),) = rows(store, "SELECT count(*) FROM images WHERE split = 'train'")
    seen = list(map(int, (store.parent / "seen-two").read_text().split()))
    assert sorted(seen[: 2 * count]) == sorted([*range(count)] * 2)
    for name in ("loss", "reward"):
        assert curve(rows, store, "two", name) == pytest.approx(curve(rows, store, "one", name), rel=1e-3)
    for file in ("xe.safetensors", "scst.safetensors"):
        assert_same_weights(weights(store, "two", file), weights(store, "one", file))


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_failure_on_any_rank_ends_them_all(store, tiny, rank):
    done = in_a_process(store, "run", tiny | {"compute.device": "cpu"}, ["rank", rank], TORCHRUN)
    assert done.returncode and "this rank's own fault" in done.stderr
    assert Store.at(store).run("run").state() in ("failed", "interrupted")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_averaging_leaves_training_unchanged(store, train, rows, precision):
    for name, steps in (("plain", 0), ("averaged", 5)):
        changes = {"xe.epochs": 3, "average_steps": steps, "compute.precision": precision, "compute.device": "cpu"}
        train(store, name=name, changes=changes)
    assert curve(rows, store, "averaged", "loss") == curve(rows, store, "plain", "loss")
    last, kept = (
        weights(store, "averaged", file)["classify.weight"] for file in ("last.safetensors", "xe.safetensors")
    )
    assert torch.equal(last, weights(store, "plain")["classify.weight"]) and not torch.equal(last, kept)


def test_validation_can_skip_epochs_but_not_the_last(store, train, rows):
    train(store, name="run", changes={"xe.epochs": 3, "xe.validate_every": 2})
    assert rows(store, "SELECT epoch FROM curves WHERE name = 'val_cider' ORDER BY 1") == [(2,), (3,)]
    assert len(curve(rows, store, "run", "loss")) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_of_the_process_group_is_left_when_python_shuts_down(tmp_path):
    (script := tmp_path / "join.py").write_text(THREADS_AT_EXIT)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, *TORCHRUN, script], capture_output=True, text=True, env=environment)
    assert done.stdout.count("[True 0]") == 2, done.stdout + done.stderr


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(store, train, monkeypatch):
    stock = objectives.cross_entropy

    def poison(phase, done, steps):
        if done == steps // 2 + 1:
            monkeypatch.setattr(objectives, "cross_entropy", lambda *arguments: stock(*arguments) * torch.nan)

    with pytest.raises(ModelError, match=r"not finite at xe step .* last good checkpoint is kept"):
        train(store, name="run", report=poison)
    assert Store.at(store).run("run").state() == "failed"
    assert all(tensor.isfinite().all() for tensor in weights(store, "run").values())
    monkeypatch.undo()
    assert train(store, name="run").state == "finished"


def test_a_name_is_never_overwritten(store, train):
    first = train(store, name="run")
    before = weights(store, "run")
    for model, changes in (("cm-meta", {"seed": 1}), ("cm-lstm", {})):
        with pytest.raises(DataError, match="a different run called run"):
            train(store, model, "run", changes)
    assert train(store, name="run", report=lambda *_: pytest.fail("it trained again")) == first
    torch.testing.assert_close(weights(store, "run"), before, atol=0, rtol=0)


def test_a_phase_stops_early_and_its_curves_reach_tensorboard(store, train, rows):
    from tensorboardX.proto.event_pb2 import Event

    record = train(store, name="run", changes={"xe.epochs": 9, "xe.patience": 2, "xe.rate": 1e-12})
    assert curve(rows, store, "run", "val_cider") == [record.best["xe"]] * 3
    (file,) = (store / "runs/run/tensorboard").iterdir()
    content, values = file.read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        values += Event.FromString(content[12 : 12 + size]).summary.value
        content = content[16 + size :]
    assert [v.simple_value for v in values if v.tag == "xe/loss"] == pytest.approx(curve(rows, store, "run", "loss"))


@pytest.mark.parametrize("baseline", ["leave-one-out", "greedy"])
def test_self_critical_training_raises_the_reward(store, train, rows, baseline):
    changes = {"xe.epochs": 4, "scst.epochs": 5, "scst.rate": 0.002, "scst.baseline": baseline}
    train(store, "transformer", "run", changes | {"model.sees": "embedding"})
    rewards = curve(rows, store, "run", "reward")
    assert rewards[-1] > 1.5 * rewards[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(store, train, tiny, devices):
    assert in_a_process(store, "run", tiny | BOTH_PHASES | {"compute.device": devices[0]}, ["xe", 11]).returncode
    assert train(store, "pos-dat", "run", BOTH_PHASES | {"compute.device": devices[1]}).state == "finished"
