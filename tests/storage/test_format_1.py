"""`format_1/` was written by the first release. Every later one must read it, so never make it again."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from capmill.storage.health import damage
from capmill.storage.store import Store
from capmill.tasks.runs.caption import Captioner
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from tests.small import VIEWS, computed, flip_a_byte

KEPT = Path(__file__).with_name("format_1")


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(KEPT / "store", tmp_path / "store"))


def test_its_views_read(store, rows):
    assert damage(Store.at(store), Store.at(store).snapshot(), thorough=True) == {}
    counts = {view: rows(store, f"SELECT count(*) FROM {view}", snapshot="first")[0][0] for view in VIEWS}
    assert [counts[view] for view in ("images", "captions", "regions", "clip", "image_concepts")] == [8, 16, 8, 8, 8]
    assert rows(store, "SELECT DISTINCT run, model, state FROM runs JOIN scores USING (run)") == [
        ("tiny", "cm-meta", "finished")
    ]


def test_an_evaluation_that_lacks_a_later_column_still_reads(store, rows):
    (path,) = store.glob("runs/tiny/evaluations/*/evaluations.parquet")
    pq.write_table(pq.read_table(path).drop_columns("beam"), path)
    assert rows(store, "SELECT split, beam FROM evaluations") == [("val", None)]


def test_its_features_are_not_computed_again(store, build):
    assert computed(build(KEPT / "scenes", store, ["clean", "regions", "clip", "concepts"])) == {}


def test_its_run_says_what_it_said(store, rows):
    said = dict(rows(store, "SELECT image_id, caption FROM predictions"))
    exact = {"compute.precision": "float32"}
    again = evaluate(EvaluateRequest("tiny", Store.at(store), changes=exact))
    assert dict(zip(again.image_ids, again.captions, strict=True)) == said
    assert Captioner("tiny", store, settings=exact)(KEPT / "scenes" / "6.jpg")[0].caption == said["6.jpg"]


@pytest.mark.parametrize("harm", [flip_a_byte, Path.unlink])
@pytest.mark.parametrize("file", ["xe.safetensors", "words.json", "trained.parquet", "concept_model.parquet"])
def test_damage_to_a_run_is_reported_as_beyond_remaking(file, harm, store):
    harm(store / "runs" / "tiny" / file)
    found = damage(Store.at(store), Store.at(store).snapshot(), thorough=True)
    assert list(found) == [f"runs/tiny/{file}"] and "cannot be remade" in found[f"runs/tiny/{file}"]
