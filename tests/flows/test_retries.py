import pytest

from capmill.flows import retries
from capmill.flows.build import build_features
from capmill.flows.train import train
from capmill.storage.errors import UnreachableError
from capmill.storage.store import Store
from capmill.tasks.build import jobs
from capmill.tasks.runs import train as training
from capmill.tasks.stages import ingest
from tests.small import Source

OUTAGE = "s3://photos cannot be reached: SlowDown"


@pytest.fixture(autouse=True)
def no_waiting(server):
    usual = list(retries.DELAYS)
    retries.DELAYS[:] = [0] * len(usual)
    yield
    retries.DELAYS[:] = usual


def failing(monkeypatch, module, name, fails):
    """Returns the list of calls, of which those whose number `fails` meet an outage."""
    function, calls = getattr(module, name), []

    def unreliable(*arguments, **options):
        calls.append(name)
        if fails(len(calls)):
            raise UnreachableError(OUTAGE)
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, unreliable)
    return calls


@pytest.mark.parametrize(("module", "name"), [(ingest, "ingest"), (jobs, "run_job")])
def test_an_outage_is_tried_three_times_and_then_stops_the_run_in_a_line(module, name, tmp_path, monkeypatch, caplog):
    calls = failing(monkeypatch, module, name, lambda number: True)
    store, source = str(tmp_path / "store"), str(Source(tmp_path / "source", 3))
    state = build_features(store, source, stages=["clean"], return_state=True)
    assert state.is_failed() and state.message == OUTAGE and len(calls) == 3 and not Store.at(store).numbers()
    assert [(record.message, record.exc_info) for record in caplog.records if record.levelname == "ERROR"] == [
        (OUTAGE, None)
    ]


def test_each_shard_has_its_own_tries(tmp_path, monkeypatch):
    calls = failing(monkeypatch, jobs, "run_job", lambda number: number % 3)
    store, source = str(tmp_path / "store"), str(Source(tmp_path / "source", 3))
    summary = build_features(store, source, settings={"compute.shard_rows": 2}, stages=["clean"])
    assert summary.published and not summary.rejects and len(calls) == 9


@pytest.mark.parametrize(("ranks", "tries"), [("1", 3), ("2", 1)])
def test_one_rank_of_several_does_not_train_again_alone(ranks, tries, tmp_path, monkeypatch):
    calls = failing(monkeypatch, training, "train", lambda number: True)
    monkeypatch.setattr("capmill.flows.train.missing_stages", lambda request: [])
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", ranks)
    with pytest.raises(UnreachableError):
        train("transformer", str(tmp_path))
    assert len(calls) == tries
