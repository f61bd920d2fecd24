import os
import runpy
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

from capmill.models.accelerator import Eager, Frozen, accelerate
from capmill.models.accelerator_cpu import Compiled
from capmill.models.cache import cache_path
from capmill.models.device import Hardware

FLOAT32 = Hardware.choose("cpu", "float32")
built = []


def layers(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4))


def small(seed):
    built.append(seed)
    return Frozen(layers(seed), [(torch.rand(2, 5, 8),), (torch.rand(1, 3, 8),)], {"seed": seed})


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if len(x) > 1 else x - 1


class Unconvertible(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(x)


def awkward(kind):
    return Frozen(kind(), [(torch.rand(2, 3),), (torch.rand(1, 3),)])


def network(seed=0, hardware=FLOAT32, **options):
    return accelerate(small, seed, hardware=hardware, libraries=["numpy"], **options)


def assert_right(found, seed=0, atol=1e-5):
    x = torch.rand(7, 9, 8)
    torch.testing.assert_close(found(x)[0], layers(seed)(x), atol=atol, rtol=0)
    assert found.notes == {"seed": seed}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    built.clear()
    monkeypatch.setenv("CAPMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(("precision", "atol"), [("float32", 1e-5), ("auto", 2e-2)])
def test_it_gives_the_modules_results_at_any_size(precision, atol):
    found = network(hardware=Hardware.choose("cpu", precision))
    assert isinstance(found, Compiled)
    assert_right(found, atol=atol)


def test_a_network_is_built_once_for_its_arguments_and_library_versions(monkeypatch):
    for seed in (0, 1, 0, 1):
        assert_right(network(seed), seed)
    assert built == [0, 1]
    monkeypatch.setattr("capmill.models.cache.version", lambda name: "another")
    network(0)
    assert built == [0, 1, 0]


def test_a_change_to_any_file_makes_a_new_entry_which_a_process_from_before_it_does_not_write(tmp_path):
    package = tmp_path / "models"
    (package / "extractors").mkdir(parents=True)
    tower = package / "extractors" / "tower.py"
    shutil.copy(cache_path.__code__.co_filename, package)

    def start():
        find = runpy.run_path(str(package / "cache.py"))["cache_path"]
        return lambda: find(small, (), [])

    tower.write_text("scale = 1")
    old_process = start()
    before = old_process()
    assert start()() == before
    tower.write_text("scale = 2")
    assert len({before, old_process(), start()()}) == 3


def test_a_conversion_deletes_only_the_networks_that_have_long_gone_unused(cache):
    network(0), network(1)
    lookalikes = [cache / "networks" / "mine" / "network.blob", cache / "networks" / f"mine-{24 * 'a'}" / "notes.json"]
    for file in lookalikes:
        file.parent.mkdir()
        file.touch()
    long_ago = time.time() - 31 * 24 * 3600
    for entry in (cache / "networks").iterdir():
        os.utime(entry, (long_ago, long_ago))
    for seed in (0, 2, 0, 1):
        network(seed)
    assert built == [0, 1, 2, 1]
    assert all(file.exists() for file in lookalikes)


def test_small_work_takes_a_converted_network_only_if_there_is_one():
    assert isinstance(network(convert=False), Eager)
    assert_right(network(convert=False))
    network()
    assert isinstance(network(convert=False), Compiled)


def test_threads_get_their_own_results():
    found, module = network(), layers(0)
    inputs = [torch.rand(count, 50, 8) for count in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        for x, (output,) in zip(inputs, list(pool.map(found, inputs)), strict=True):
            torch.testing.assert_close(output, module(x))


@pytest.mark.parametrize("name", ["network.blob", "notes.json"])
def test_a_damaged_entry_is_replaced(cache, name):
    network()
    (file,) = cache.rglob(name)
    os.truncate(file, 10)
    assert_right(network())
    assert_right(network())
    assert built == [0, 0]


def test_it_works_where_the_cache_cannot_be_written(cache, caplog):
    cache.write_text("a file, under which not even root can make a folder")
    found = network()
    assert isinstance(found, Compiled) and "Set CAPMILL_CACHE" in caplog.text
    assert_right(found)


def test_of_two_processes_that_convert_at_once_both_succeed(cache, monkeypatch, caplog):
    """The other finishes between this one's look into the cache and its write."""

    def overtaken(seed):
        monkeypatch.undo()
        monkeypatch.setenv("CAPMILL_CACHE", str(cache))
        assert_right(network())
        return layers(seed)

    monkeypatch.setattr(sys.modules[__name__], "layers", overtaken)
    assert_right(network())
    assert built == [0, 0] and len(list((cache / "networks").iterdir())) == 1
    assert not [record for record in caplog.records if record.levelname != "DEBUG"]  # torch.export has a trace log


@pytest.mark.parametrize("kind", [Branching, Unconvertible])
def test_what_openvino_cannot_run_rightly_is_left_to_torch(kind, caplog):
    found = accelerate(awkward, kind, hardware=FLOAT32, libraries=[])
    x = torch.rand(1, 3)
    assert torch.equal(found(x)[0], kind()(x)) and "PyTorch runs it" in caplog.text


# The hook reports and refuses every use of the network before it happens, and any import of the telemetry package.
WATCHED = """
import os, sys
def refuse(event, arguments):
    if event in ("urllib.Request", "socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        os.write(1, b"NETWORK ")
        raise OSError("refused")
    if event == "exec" and "openvino_telemetry" in arguments[0].co_filename:
        os.write(1, b"TELEMETRY ")
        raise ImportError("refused")
sys.addaudithook(refuse)
"""


def test_converting_and_running_send_nothing(tmp_path):
    def watched(code):
        environment = os.environ | {"HOME": str(tmp_path), "CI": "", "DO_NOT_TRACK": ""}  # CI=true would silence it
        options = {"env": environment, "cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
        return subprocess.run([sys.executable, "-c", WATCHED + code], **options).stdout

    ours = "from tests.models.test_accelerator import *; assert_right(found := network()); print(type(found).__name__)"
    assert watched(ours) == "Compiled\n"
    assert not (tmp_path / "intel").exists()  # where the telemetry keeps its identifier
    # The watch is not blind.
    assert watched("import openvino_telemetry") == "TELEMETRY "
    assert watched("import urllib.request; urllib.request.urlopen('http://127.0.0.1:1')") == "NETWORK "
