import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import pytest
import torch

from capmill.models.errors import ModelError
from capmill.storage import shards
from capmill.storage.folder import Folder
from capmill.storage.store import Store
from capmill.tasks.build.jobs import Job, run_job
from capmill.tasks.build.step import ComputeSettings, load_once, unload
from capmill.tasks.stages.clean import Clean, CleanSettings

FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@dataclass(frozen=True)
class Cramped(Clean):
    """Cleans captions on a pretended GPU that has room for only so many."""

    room: int = 0
    error: Exception = FULL
    sizes: list = field(default_factory=list)

    def load(self, compute):
        clean = super().load(compute)

        def model(captions):
            self.sizes.append(len(captions))
            if len(captions) > self.room:
                raise self.error
            return clean(captions)

        return model


def run(step, folder):
    items = tuple((f"{number:02}", f"Word {number}.") for number in range(40))
    done = run_job(Job(step, items, Store.at(folder), Folder.at(folder), ComputeSettings("cpu", batch=16)))
    return shards.read(Folder.at(folder), done.shard.path).to_pydict()


@pytest.mark.parametrize("error", [FULL, RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")])
def test_out_of_memory_halves_the_batch_and_goes_on(error, tmp_path):
    step = Cramped(CleanSettings(), room=5, error=error)
    assert run(step, tmp_path) == run(Clean(CleanSettings()), tmp_path)
    assert step.sizes == [16, 8] + [4] * 10


def test_out_of_memory_with_a_batch_of_one_has_a_remedy(tmp_path):
    with pytest.raises(ModelError, match="even with a batch of one"):
        run(Cramped(CleanSettings()), tmp_path)
    assert not list(tmp_path.iterdir())


def test_other_errors_are_not_taken_for_a_lack_of_memory(tmp_path):
    step = Cramped(CleanSettings(), error=RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        run(step, tmp_path)
    assert step.sizes == [16]


@dataclass(frozen=True)
class Abreast(Clean):
    """Cleans captions only if two batches are under way at once, and notes the threads that torch has in each."""

    together: threading.Barrier = field(default_factory=lambda: threading.Barrier(2))
    threads: list = field(default_factory=list)
    uses_torch = True

    def load(self, compute):
        clean = super().load(compute)

        def model(captions):
            self.together.wait(300)
            self.threads.append(torch.get_num_threads())
            return clean(captions)

        return model


def test_each_core_runs_batches_of_its_own_and_the_rows_keep_their_order(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    step = Abreast(CleanSettings())
    assert run(step, tmp_path) == run(Clean(CleanSettings()), tmp_path)
    assert step.threads == [1] * 4 and torch.get_num_threads() == 2


def test_threads_that_ask_at_once_load_one_model():
    loads, together = [], threading.Barrier(4)

    class Model:
        def __init__(self):
            loads.append(threading.Event().wait(0.1))

    def ask(_):
        together.wait()
        return load_once(Model)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(ask, range(4)))) == len(loads) == 1
    unload()
