"""The `paper` recipe's own code, with seeded detector weights and a tiny Stanza model."""

import json

import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from capmill.api import Captioner, ModelError
from tests.models.extractors import seeded_detector
from tests.models.taggers.tiny_stanza import stanza_folder  # noqa: F401


@pytest.fixture
def photographs(tmp_path):
    china, flower = map(Image.fromarray, load_sample_images().images)
    pictures = [picture.crop((left, 0, left + 400, 300)) for picture in (china, flower) for left in (0, 80, 160, 240)]
    (folder := tmp_path / "photographs").mkdir()
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.jpg")
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(8)]
    said = ["The man waves two.", "A dog runs on the waves."]
    annotations = [{"image_id": number, "caption": said[number // 4]} for number in range(8)]
    (folder / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return folder


def test_stanza_tags_each_distinct_caption_once(photographs, stanza_folder, build, rows, tmp_path):  # noqa: F811
    settings = {"tag.tagger": "stanza", "tag.folder": str(stanza_folder)}
    assert build(photographs, tmp_path / "store", ["tag"], settings).work[1].computed == 2
    expected = [(["DET", "NOUN", "VERB", "NUM"],), (["DET", "NOUN", "VERB", "ADP", "DET", "NOUN"],)]
    assert rows(tmp_path / "store", "SELECT DISTINCT tags FROM captions ORDER BY len(tags)") == expected
    assert not build(None, tmp_path / "store").published
    with pytest.raises(ModelError, match="'fr' could not be loaded"):
        build(None, tmp_path / "store", settings={"source.language": "fr"})


@pytest.mark.detectron2
def test_a_whole_paper_build(photographs, stanza_folder, capmill, train, rows, tmp_path):  # noqa: F811
    weights, config = seeded_detector.write_narrow(tmp_path)
    settings = {"tag.folder": stanza_folder, "regions.weights": weights, "regions.config": config, "regions.size": 224}
    options = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    capmill("build", photographs, "--store", store := tmp_path / "store", "--recipe", "paper", *options)
    sql = """SELECT count(*), min(len(boxes)), max(len(labels)), min(len(tags)) FROM regions JOIN clip USING (image_id)
             JOIN image_concepts USING (image_id) JOIN captions USING (image_id)"""
    assert rows(store, sql) == [(8, 36, 36, 4)]
    train(store, "pos-dat", "run", {"model.sees": "regions"})
    stored, recomputed = (Captioner("run", store, recompute=again)(photographs) for again in (False, True))
    assert [found.caption for found in stored] == [found.caption for found in recomputed]
