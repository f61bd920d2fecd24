"""Against SeaweedFS, a real S3-compatible server, on loopback."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import duckdb
import pytest

from capmill.storage import locks, remote
from capmill.storage.cleanup import collect
from capmill.storage.errors import DataError, UnreachableError
from capmill.storage.folder import Folder
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from tests.small import MOST, Source, assert_same, computed, contents, tiny_clip
from tests.storage.failing_proxy import failing_proxy

s3fs = pytest.importorskip("s3fs")
SERVICES = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def start_weed(folder, ports):
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=."]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += [f"{flag}={port}" for flag, port in zip(SERVICES, ports, strict=True)]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("SeaweedFS's `weed` is not on PATH")
    folder, ports = tmp_path_factory.mktemp("weed"), free_ports(len(SERVICES))
    with pytest.MonkeyPatch.context() as patch, start_weed(folder, ports) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        aws = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
        aws |= {"ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}", "EC2_METADATA_DISABLED": "true"}
        for name, value in (aws | {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        try:
            deadline = time.monotonic() + 300
            while socket.socket().connect_ex(("127.0.0.1", ports[0])):
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.1)
            Folder("s3://capmill").filesystem.mkdir("capmill")
            yield Folder("s3://capmill")
        finally:
            server.kill()
            s3fs.S3FileSystem.clear_instance_cache()
            for port in ports:  # it leaves its sockets behind
                for path in Folder(tempfile.gettempdir()).names():
                    if path.startswith("seaweedfs-") and path.endswith(f"-{port}.sock"):
                        Folder(tempfile.gettempdir()).remove(path)


def upload(source, folder):
    for path in source.folder.iterdir():
        folder.write(path.name, path.read_bytes())


def test_the_whole_life_of_a_store_with_its_source_on_s3_too(bucket, tmp_path, build, train, capmill):
    settings = tiny_clip(tmp_path) | {"source.val_share": 0.3, "compute.shard_rows": 16}
    source, store = Source(tmp_path / "source", 20), Store(bucket / "a store[1]")
    upload(source, bucket / "source")
    build(bucket / "source", store, MOST, settings)
    build(source, tmp_path / "local", MOST, settings)
    assert_same(contents(str(store)), contents(tmp_path / "local"))
    assert not build(None, store).published

    source.add(50)
    upload(source, bucket / "source")
    store.root.write(damaged := store.snapshot().tables["tags"].shards[0].path, b"damaged")
    summary = build(None, store)
    assert computed(summary)["clip"] == 1 and any(damaged in note for note in summary.notes)

    train(str(store), name="run", changes={"vocabulary.min_count": 1})
    assert evaluate(EvaluateRequest("run", store)).captions
    before = contents(str(store))
    assert collect(store, keep=1).files and contents(str(store)) == before
    sql = "SELECT (SELECT count(*) FROM clip) AS n, any_value(state) AS state FROM runs JOIN scores USING (run)"
    assert capmill("query", sql, "--store", store, "--format", "json").json() == [{"n": 21, "state": "finished"}]
    assert capmill("status", "--store", store, "--verify", "--json").json()["damaged"] == {}
    collect(store, keep=1, runs=["run"])
    assert not (store.root / "runs").walk()


def test_plain_duckdb_reads_views_sql_on_s3(bucket, tmp_path, build):
    build(Source(tmp_path / "source", 4), store := bucket / "plain", ["clean"])
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    connection.register_filesystem(bucket.filesystem)
    connection.execute(re.sub("'(?=shards/|imports/|runs/)", f"'{store}/", store.read("views.sql").decode()))
    assert connection.sql("SELECT count(tokens) FROM captions").fetchall() == [(8,)]


def test_only_one_writer_publishes_each_snapshot(bucket, tmp_path, build):
    build(Source(tmp_path / "source", 4), store := Store(bucket / "race"), ["clean"])
    first = store.snapshot()
    with ThreadPoolExecutor(8) as pool:
        errors = [each.exception() for each in [pool.submit(store.publish, first, first) for _ in range(8)]]
    assert errors.count(None) == 1 and sum("Another build published" in str(error) for error in errors) == 7


def test_a_dead_holders_lease_goes_to_just_one_of_those_waiting(bucket):
    terms = bucket / "lease" / ".build.lock"
    for _ in range(5):
        with ThreadPoolExecutor(8) as pool:
            (term,) = filter(None, pool.map(locks._take, [terms] * 8))
        with terms.parent.lock("build", 0) as held:
            assert not held
        terms.write(term, str(time.time() - locks.LEASE_SECONDS).encode())
    for _ in ("once it has expired", "and at once after it is let go"):
        with terms.parent.lock("build", 0) as held:
            assert held
    assert len(terms.names()) == 1


def test_a_holder_that_lost_its_lease_cannot_end_the_next_ones(bucket):
    folder = bucket / "lost"
    with ExitStack() as later:
        with folder.lock("build", 0):
            folder.write(f".build.lock/{folder.names('.build.lock')[0]}", b"1")
            assert later.enter_context(folder.lock("build", 0))
        with folder.lock("build", 0) as held:
            assert not held


def test_mistakes_have_a_remedy(bucket, capmill):
    refused = capmill("status", "--store", bucket / "plain", env={"AWS_SECRET_ACCESS_KEY": "wrong"}, fails=True)
    assert "Check the credentials and the endpoint" in refused.stderr
    with pytest.raises(DataError, match="holds no build"):
        Store.at("s3://no-such-bucket/store").snapshot()


@pytest.fixture
def proxy(bucket, monkeypatch):
    """The libraries' own retries are turned off, so that what is tested is ours."""
    with failing_proxy(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        monkeypatch.setattr(remote, "PAUSES", (0, 0))
        s3fs.S3FileSystem.clear_instance_cache()
        yield server
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("fault", ["throttled", "expired", "cut"])
def test_an_outage_is_tried_again_and_never_taken_for_bad_data(fault, bucket, proxy, tmp_path, build, rows):
    source, place, store = Source(tmp_path / "source", 20), bucket / f"{fault} source", Store(bucket / fault)
    upload(source, place)
    build(place, store, ["clean"])
    source.add(50)
    upload(source, place)
    before = (store.root / "shards").walk()
    # Ingest's files come first: once it has ended, the next build does not read them again.
    for failing in ("50.jpg", "captions.token", "cache/files.parquet", "/shards/images/", "/shards/tokens/"):
        proxy.fault = lambda method, path, failing=failing: fault if method == "GET" and failing in path else None
        with pytest.raises(UnreachableError, match="cannot be reached"):
            build(None, store)
    proxy.fault = lambda method, path: None
    assert store.numbers() == [1] and (store.root / "shards").walk().items() >= before.items()

    turns = itertools.cycle([fault, None])
    proxy.fault = lambda method, path: next(turns) if method == "GET" and "?" not in path else None
    assert build(None, store).rejects == 0
    proxy.fault = lambda method, path: None
    assert rows(str(store), "SELECT count(DISTINCT image_id), count(tokens) FROM captions") == [(21, 42)]
