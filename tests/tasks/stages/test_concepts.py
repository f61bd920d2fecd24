"""The concepts of the `paper` recipe, and what naming that recipe does to a store that has concepts."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from capmill.flows.recipes import RECIPES, make_request
from capmill.storage.store import Store
from capmill.tasks.build.step import ComputeSettings
from capmill.tasks.stages.clip import ClipCaptions
from capmill.tasks.stages.concepts import ConceptSettings
from tests.small import Source, computed, tiny_clip

STAGES = ["clean", "clip", "concepts"]
FORMAT_1_SETTINGS = {"min_cluster_size": None, "selection": "leaf", "use_captions": False, "sample": 40000, "seed": 0}
HELD_OUT = ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    settings = tiny_clip(tmp_path_factory.mktemp("clip")) | {"compute.precision": "float32"}
    del settings["concepts.min_cluster_size"]
    return settings


@pytest.fixture
def source(tmp_path):
    """Too few train pictures for UMAP, which is slow to compile."""
    source = Source(tmp_path / "source", 16)
    (source.folder / "val.txt").write_text("\n".join(HELD_OUT[:2]))
    (source.folder / "test.txt").write_text("\n".join(HELD_OUT[2:]))
    return source


@pytest.fixture
def format_1_store(source, tmp_path, build, clip):
    """With the manifest that the first release wrote for its `paper` recipe, whose concepts were the portable ones."""
    store = tmp_path / "store"
    build(source, store, STAGES, clip | {"clean.rule": "papers"})
    path = store / "snapshots" / "000001.json"
    manifest = json.loads(path.read_text())
    manifest["format"] = 1
    manifest["recipe"]["tag"] = {"tagger": "stanza"}
    manifest["recipe"]["regions"] = {"extractor": "faster-rcnn"}
    manifest["recipe"]["concepts"] = FORMAT_1_SETTINGS | {"max_drift": 0.25}
    manifest["tables"]["concept_model"]["made_by"]["settings"] = FORMAT_1_SETTINGS
    path.write_text(json.dumps(manifest))
    return store


def model_of(store):
    store = Store.at(store)
    return store.read(store.snapshot().tables["concept_model"]).to_pydict()


def fitted_with(store):
    return Store.at(store).snapshot().tables["concept_model"].made_by["settings"]


def is_told_they_are_kept(notes):
    return any("keeps its own concept settings" in note for note in notes)


def test_a_small_dataset_gets_concepts_and_is_told_how(source, tmp_path, build, rows, clip):
    summary = build(source, tmp_path / "store", STAGES, clip, recipe="paper")
    assert any("no two clusters of 30 or more among 12 train pictures" in note for note in summary.notes)
    wanted = {"min_cluster_size": 30, "selection": "eom", "use_captions": True, "representation": "concept"}
    assert fitted_with(tmp_path / "store") == wanted | {"sample": None, "seed": 0}
    assert rows(tmp_path / "store", "SELECT count(*), sum(size) FROM concepts") == [(2, 16)]
    assert not build(None, tmp_path / "store").published
    assert not build(source, tmp_path / "store", STAGES, clip, recipe="paper").published


def test_keywords_are_the_train_words_nearest_to_the_concept(source, tmp_path, build, rows, clip):
    build(source, store := tmp_path / "store", STAGES, clip, recipe="paper")
    words = [word for (word,) in rows(store, "SELECT token FROM vocabulary WHERE length(token) > 1")]
    step = ClipCaptions.that_made(Store.at(store).snapshot().tables["caption_clip"].made_by)
    embeddings = step.embed_texts(words, ComputeSettings(precision="float32"))
    model = model_of(store)
    nearest = np.argsort(-(np.array(model["weights"]) @ embeddings.T))[:, :5]
    assert model["keywords"] == np.array(words)[nearest].tolist()


def test_train_captions_shape_the_clusters_and_no_others_do(source, tmp_path, build, rows, clip, monkeypatch):
    from capmill.models.concepts import fit

    clustered, cluster = [], fit.cluster
    monkeypatch.setattr(fit, "cluster", lambda points, *rest: clustered.append(points) or cluster(points, *rest))

    def built_after_rewording(name, pictures):
        source.captions |= {picture: ["Zebras juggle teapots underwater."] for picture in pictures}
        source.save()
        build(source, tmp_path / name, STAGES, clip, recipe="paper")
        return model_of(tmp_path / name)

    first = built_after_rewording("first", [])
    held_out = built_after_rewording("held out", HELD_OUT)
    assert (held_out["keywords"], held_out["exemplars"]) == (first["keywords"], first["exemplars"])
    np.testing.assert_array_equal(held_out["weights"], first["weights"])
    np.testing.assert_allclose(clustered[1], clustered[0], atol=1e-5)

    built_after_rewording("train", ["9.jpg"])
    distances = np.linalg.norm(clustered[2][:, None] - clustered[0], axis=-1).min(1)
    assert np.count_nonzero(distances > 1e-3) == 1


def test_pictures_with_no_words_get_concepts_with_no_keywords(source, tmp_path, build, clip):
    source.captions = {name: ["..."] for name in source.captions}
    source.save()
    build(source, tmp_path / "store", STAGES, clip | {"source.max_rejected": 1}, recipe="paper")
    assert model_of(tmp_path / "store")["keywords"] == [[], []]


def test_a_format_1_store_keeps_its_concepts(format_1_store, source, build, clip):
    store, before = format_1_store, model_of(format_1_store)
    assert computed(build(None, store)) == {}
    for remember in (True, False, False):  # a deployment remembers nothing, and runs again and again
        summary = build(source, store, STAGES, clip, recipe="paper", remember=remember)
        assert computed(summary) == {} and is_told_they_are_kept(summary.notes)
    assert computed(build(None, store)) == {} and model_of(store) == before

    source.add(*range(20, 26))
    assert "concept_model" in computed(build(source, store, STAGES, clip, recipe="paper", remember=False))
    assert fitted_with(store) == FORMAT_1_SETTINGS | {"representation": "bertopic"}


def test_a_format_1_store_takes_the_papers_concepts_when_asked(format_1_store, source, tmp_path, build, clip):
    store, by_name = format_1_store, shutil.copytree(format_1_store, tmp_path / "by name")
    summary = build(source, store, STAGES, clip, recipe="paper", refit_concepts=True)
    assert set(computed(summary)) == {"concept_model", "image_concepts"} and not is_told_they_are_kept(summary.notes)
    assert computed(build(source, store, STAGES, clip, recipe="paper", remember=False)) == {}
    build(source, by_name, STAGES, clip | {"concepts.representation": "concept"}, recipe="paper")
    assert fitted_with(store) == fitted_with(by_name) and fitted_with(store)["selection"] == "eom"


def test_a_recipe_file_that_extends_the_papers_keeps_them_too(format_1_store, source, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('extends = "paper"\ntag.tagger = "hanta"\nconcepts.max_drift = 0.5')
    request = make_request(str(source), str(format_1_store), str(recipe))
    assert request.recipe.concepts == ConceptSettings(max_drift=0.5)


def test_changing_the_recipe_changes_the_concepts(source, tmp_path, build, clip):
    store = tmp_path / "store"
    for recipe, representation in [("portable", "bertopic"), ("paper", "concept"), ("portable", "bertopic")]:
        assert "concept_model" in computed(build(source, store, STAGES, clip, recipe=recipe))
        assert fitted_with(store)["representation"] == representation
    assert RECIPES["portable"].concepts == ConceptSettings(**FORMAT_1_SETTINGS)


@pytest.mark.parametrize("lacking", ["clip", "settings", "concept_members"])
def test_a_model_with_part_of_its_record_missing_is_fitted_again(lacking, source, tmp_path, build, clip):
    build(source, tmp_path / "store", STAGES, clip)
    store = Store.at(tmp_path / "store")
    last = store.snapshot()
    model = last.tables["concept_model"]
    tables = {name: table for name, table in last.tables.items() if name != lacking or name == "clip"}
    tables["concept_model"] = replace(model, made_by={k: v for k, v in model.made_by.items() if k != lacking})
    store.publish(replace(last, tables=tables), last)

    notes = build(source, tmp_path / "store", ["clean"], dry_run=True).notes
    assert any("leaves out concepts, since the store does not record" in note for note in notes) == (
        lacking != "settings"
    )
    assert computed(build(source, tmp_path / "store", STAGES))["concept_model"] == 12
