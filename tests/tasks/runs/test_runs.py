"""Evaluating, captioning with, exporting and fine-tuning a run."""

import json
import shutil

import pytest
import torch
from PIL import Image

from capmill.api import Captioner, DataError
from capmill.metrics import score
from capmill.models.captioners import CAPTIONERS
from capmill.models.text import TAGS
from capmill.storage.folder import Folder
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.evaluations import stored_evaluation
from capmill.tasks.runs.stored import coco_caveat
from capmill.tasks.scenes import write_scenes
from capmill.training.checkpoints import load_checkpoint
from capmill.training.presets import paper


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture(scope="module")
def other(tmp_path_factory, build):
    """A store of 60 scenes, of which the first 48 are the usual ones, split otherwise and with a new word."""
    folder = tmp_path_factory.mktemp("other")
    write_scenes(folder / "scenes", 60)
    captions = folder / "scenes/captions.json"
    captions.write_text(captions.read_text().replace("drawing", "cartoon"))
    build(folder / "scenes", folder / "store", ["clean", "clip"], {"source.val_share": 0.6, "source.test_share": 0})
    return folder / "store"


def predictions(rows, store, run, scenes):
    sql = f"SELECT path, caption FROM predictions JOIN images USING (image_id) WHERE run = '{run}' ORDER BY 1"
    return {str(scenes / path): caption for path, caption in rows(store, sql)}


def test_stored_scores_are_those_of_the_stored_captions(trained, rows):
    sql = """SELECT caption, list(raw), any_value(cider), any_value(clip_score) FROM predictions
             JOIN captions USING (image_id) WHERE run = 'meta' GROUP BY image_id, caption"""
    captions, references, cider, similarity = zip(*rows(trained, sql), strict=True)
    expected, stored = (
        score(captions, references),
        dict(rows(trained, "SELECT metric, value FROM scores WHERE run = 'meta'")),
    )
    assert {name: stored[name] for name in expected.corpus} == pytest.approx(expected.corpus)
    assert cider == pytest.approx(expected.per_image["CIDEr"].tolist())
    assert 0.5 < stored["CLIPScore"] == pytest.approx(sum(similarity) / len(similarity))
    assert stored["CIDEr"] == pytest.approx(Store.at(trained).run("meta").record().best["xe"])


@pytest.mark.parametrize("run", ["meta", "dat"])
def test_caption_gives_what_evaluate_gave(trained, scenes, rows, run, tmp_path):
    expected = predictions(rows, trained, run, scenes)
    captioner = Captioner(run, trained)
    assert {file: captioner(file)[0].caption for file in expected} == expected
    assert not captioner.extractors
    Store.at(trained).run(run).export(Folder.at(tmp_path / "model"))
    assert {found.image: found.caption for found in Captioner(tmp_path / "model")(expected)} == expected


def test_a_caption_comes_with_its_tags_gates_and_regions(trained, scenes, rows):
    (found,) = Captioner("dat", trained)(scenes / "images/scene_0001.jpg")
    ((boxes,),) = rows(trained, "SELECT boxes FROM regions WHERE image_id = '1'")
    assert len(found.tags) == len(found.gates) == len(found.boxes) == len(found.caption.split())
    assert set(found.tags) <= set(TAGS) and found.tags[0] == "DET"
    assert all(0 < gate < 1 for gate in found.gates) and all(box in boxes for box in found.boxes)


def test_stored_pictures_come_with_each_words_attention(trained):
    store = Store.at(trained)
    tables = store.snapshot().tables
    found = Captioner("dat", trained).stored(store, {"regions": tables["regions"]}, store.read(tables["images"])[:3])
    for caption in found:
        weights = torch.tensor(caption.attention["regions"])
        assert weights.shape == (len(caption.caption.split()), 36)
        assert weights.sum(1).tolist() == pytest.approx([1] * len(weights), abs=0.02)


@pytest.mark.parametrize("model", CAPTIONERS)
def test_every_model_trains_both_phases_and_captions_from_an_export(store, scenes, train, model, tmp_path):
    changes = {"model.sees": "grid,regions,embedding", "xe.epochs": 1, "scst.epochs": 1, "scst.batch": 16}
    run = Store.at(store).run(train(store, model, changes=changes).run)
    run.export(Folder.at(tmp_path / "model"), "scst")
    picture = scenes / "images/scene_0001.jpg"
    (expected,) = Captioner(run.name, store, checkpoint="scst")(picture)
    assert expected.caption
    assert (tmp_path / "model/scst.safetensors").read_bytes() == run.read_bytes("scst.safetensors")
    if model == "fusion":
        shutil.rmtree(store)
        assert Captioner(tmp_path / "model")(picture)[0].caption == expected.caption


def test_unreadable_pictures_are_named_and_the_rest_captioned(trained, tmp_path):
    Image.new("L", (40, 30)).save(tmp_path / "grey.PNG")
    (tmp_path / "broken.jpg").write_bytes(b"not a picture")
    (tmp_path / "notes.txt").write_text("not listed")
    broken, grey = Captioner("meta", trained)(tmp_path)
    assert "not a picture" in broken.error and grey.caption and grey.error is None


def test_an_ensemble_and_other_decoding_are_evaluations_of_their_own(copy, rows):
    store = Store.at(copy)
    usual = stored_evaluation(store.run("meta"), "val")
    evaluate(EvaluateRequest("meta,dat", store))
    evaluate(EvaluateRequest("meta", store, changes={"decode.temperature": 2}))
    evaluate(EvaluateRequest("meta", store))
    assert rows(copy, "SELECT run, temperature FROM evaluations ORDER BY ALL") == [
        ("dat", 0),
        ("meta", 0),
        ("meta", 2),
        ("meta,dat", 0),
    ]
    assert stored_evaluation(store.run("meta"), "val") == usual


def test_another_store_is_refused_where_it_holds_train_images(copy, other, rows):
    request = {"run": "meta", "store": Store.at(copy), "on": Store.at(other)}
    with pytest.raises(DataError, match=r"val images were trained on, such as scene_.*--skip-trained"):
        evaluate(EvaluateRequest(**request))
    seen = {row[0] for row in rows(copy, "SELECT image_id FROM images WHERE split = 'train'")}
    wanted = {row[0] for row in rows(other, "SELECT image_id FROM images WHERE split = 'val'")}
    assert set(evaluate(EvaluateRequest(**request, skip_trained=True)).image_ids) == wanted - seen
    with pytest.raises(DataError, match="no regions features made as the run's were"):
        evaluate(EvaluateRequest(**request | {"run": "dat"}, skip_trained=True))


def test_fine_tuning_extends_the_words_and_keeps_the_concept_model(trained, other, train, tmp_path):
    target, parent = shutil.copytree(other, tmp_path / "store"), Store.at(trained).run("meta")
    train(target, name="tuned", parent=parent.folder.url, changes={"xe.rate": 1e-9, "xe.epochs": 1})
    tuned = Store.at(target).run("tuned")
    assert tuned.words()[: len(parent.words())] == parent.words() and "cartoon" in tuned.words()[len(parent.words()) :]
    assert tuned.table("concept_model") == parent.table("concept_model")
    before, after = (load_checkpoint(run, "xe.safetensors")[0] for run in (parent, tuned))
    torch.testing.assert_close(
        {name: after[name][: len(old)] for name, old in before.items()}, before, atol=1e-5, rtol=0
    )
    with pytest.raises(DataError, match="were trained on"):
        evaluate(EvaluateRequest("tuned", Store.at(target)))
    with pytest.raises(DataError, match=r"cannot change: model\.width"):
        train(target, parent=parent.folder.url, changes={"model.width": 128})


def test_a_run_is_unchanged_when_its_store_moves_on(copy, scenes, build, rows, tmp_path):
    before = stored_evaluation(Store.at(copy).run("meta"), "val")
    source = shutil.copytree(scenes, tmp_path / "scenes")
    document = json.loads((source / "captions.json").read_text())
    document["annotations"] = [each | {"caption": "Something else."} for each in document["annotations"]]
    (source / "captions.json").write_text(json.dumps(document))
    build(source, copy, ["clean", "concepts"], {"concepts.min_cluster_size": 7})
    after = evaluate(EvaluateRequest("meta", Store.at(copy)))
    assert (after.captions, after.scores) == (before.captions, pytest.approx(before.scores))


def test_scores_from_a_detector_that_saw_coco_are_marked(trained):
    from dataclasses import replace

    store = Store.at(trained)
    on_regions, on_clip = (store.run(name).record().features for name in ("dat", "meta"))
    coco = replace(store.snapshot(), coco=True)
    assert "train2017" in coco_caveat(on_regions, coco)
    assert coco_caveat(on_clip, coco) is coco_caveat(on_regions, store.snapshot()) is None


def test_the_paper_preset_has_each_papers_figures():
    coco, flickr, meta = paper("pos-dat", 1, True), paper("pos-dat", 1, False), paper("cm-meta", 1, True)
    assert (coco.xe.tag_weight, flickr.xe.tag_weight, paper("pos-sat", 1, False).xe.tag_weight) == (0.5, 0.75, 1)
    assert (coco.model.sees, coco.model.layers, coco.model.tag_layers, coco.model.width) == (("regions",), 4, 3, 512)
    assert (coco.xe.epochs, coco.xe.warmup, coco.xe.batch, coco.scst.epochs, coco.scst.rate) == (
        30,
        20000,
        10,
        30,
        5e-6,
    )
    assert (meta.model.layers, meta.model.heads, meta.xe.rate, meta.xe.epochs, meta.scst.epochs) == (3, 8, 2e-5, 20, 0)
    assert (coco.vocabulary.min_count, meta.vocabulary.min_count, coco.decode.beam, meta.decode.beam) == (6, 5, 3, 2)


def test_reranking_prefers_what_clip_prefers_and_caption_agrees(copy, scenes):
    wide = {"decode.beam": 8, "decode.length_penalty": 1}
    plain, reranked = (
        evaluate(EvaluateRequest("meta", Store.at(copy), changes=wide | {"decode.rerank": width})) for width in (0, 8)
    )
    assert reranked.scores["CLIPScore"] > plain.scores["CLIPScore"] and "flatters" in reranked.caveats[-1]
    assert reranked.scores["CLIPScore_before_rerank"] == pytest.approx(plain.scores["CLIPScore"], abs=1e-3)
    captioner = Captioner("meta", copy, settings=wide | {"decode.rerank": 8})
    assert [
        captioner(scenes / f"images/scene_{int(n):04}.jpg")[0].caption for n in reranked.image_ids
    ] == reranked.captions
    with pytest.raises(DataError, match="needs CLIP's features"):
        Captioner("dat", copy, settings={"decode.rerank": 8})
