"""What the clip, regions and patches steps record, and what they refuse before any work."""

import json

import numpy as np
import pytest

from capmill.api import ModelError
from capmill.models.extractors.clip.catalogue import CONFIG, Preprocessing
from capmill.models.extractors.seeded import write_clip, write_timm
from capmill.storage.snapshots import Table
from capmill.tasks.stages.clip import ClipCaptions, ClipImages, ClipSettings
from capmill.tasks.stages.regions import Regions, RegionSettings
from tests.small import Source

HALVES = (0.5, 0.5, 0.5)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "weights.pt").write_bytes(b"")
    return str(tmp_path / "weights.pt")


def recorded(**settings):
    return ClipImages(ClipSettings(**settings)).made_by["settings"]


def test_the_default_is_recorded_as_it_always_was():
    names = {"model": "ViT-B-32-quickgelu", "pretrained": "openai"}
    assert recorded() == recorded(resize="crop") == names | {"resize": "crop"}
    assert ClipCaptions(ClipSettings(resize="squash")).made_by["settings"] == names


def test_a_tag_brings_its_own_preprocessing():
    step = ClipImages(ClipSettings("ViT-B-16-SigLIP2", "webli"))
    assert step.preprocessing == Preprocessing(HALVES, HALVES, "bicubic", "squash")
    assert step.made_by["settings"] == {"model": "ViT-B-16-SigLIP2", "pretrained": "webli", "resize": "squash"}
    assert recorded(model="ViT-B-16-SigLIP2", pretrained="webli", resize="crop")["resize"] == "crop"


def test_a_file_has_the_preprocessing_of_its_architectures_weights(file):
    assert recorded(pretrained=file) == {"model": ClipSettings.model, "pretrained": file, "resize": "crop"}
    step = ClipImages(ClipSettings("ViT-B-16-SigLIP2", file))
    assert step.preprocessing == Preprocessing(HALVES, HALVES, "bicubic", "squash")
    assert ClipImages.that_made(step.made_by).preprocessing == step.preprocessing


def test_a_file_is_refused_where_those_differ_until_it_is_described(file, tmp_path):
    with pytest.raises(
        ModelError, match=r"does not say how it wants its pictures.*clip.mean \(0.48.* or 0.5,0.5,0.5\)"
    ):
        recorded(model="ViT-L-14", pretrained=file)
    (tmp_path / CONFIG).write_text(json.dumps({"preprocess_cfg": {"mean": HALVES, "interpolation": "bilinear"}}))
    assert ClipImages(ClipSettings("ViT-L-14", file)).preprocessing == Preprocessing(HALVES, interpolation="bilinear")


def test_a_run_that_was_trained_on_openais_preprocessing_keeps_it(file):
    made_by = {"settings": {"model": "ViT-B-16-SigLIP2", "pretrained": file, "resize": "crop"}, "revision": "0"}
    step = ClipImages.that_made(made_by)
    assert step.preprocessing == Preprocessing() and step.made_by == made_by


def test_a_tokeniser_that_cannot_load_stops_the_build_before_any_picture(tmp_path, build):
    folder = write_clip(tmp_path / "clip")
    config = json.loads((folder / CONFIG).read_text())
    config["model_cfg"]["text_cfg"]["hf_tokenizer_name"] = "its files are not in the folder"
    (folder / CONFIG).write_text(json.dumps(config))
    with pytest.raises(ModelError, match=r"tokeniser of .* cannot be loaded"):
        build(Source(tmp_path / "source", 3), tmp_path / "store", ["clip"], {"clip.model": f"local-dir:{folder}"})
    assert not list((tmp_path / "store").glob("shards/clip/*/*"))


def test_only_new_visual_genome_tables_drop_small_proposals(monkeypatch):
    monkeypatch.setattr(Regions, "find_revision", lambda step: "new")
    step = Regions(RegionSettings("faster-rcnn"))
    settings = dict(step.made_by["settings"])
    assert settings.pop("min_size") == 16
    earlier = Table("regions", (), {"settings": settings, "revision": "earlier"})
    assert step.pinned(earlier).made_by == Regions.that_made(earlier.made_by).made_by == earlier.made_by
    assert Regions(RegionSettings("faster-rcnn", min_size=16)).pinned(earlier).made_by["settings"]["min_size"] == 16
    assert "min_size" not in RegionSettings("faster-rcnn", "COCO-Detection/faster_rcnn_R_50_C4_1x").options


def test_patches_are_built_and_kept(tmp_path, build, rows):
    settings = {"patches.model": str(write_timm(tmp_path / "timm")), "patches.grid": 3}
    build(Source(tmp_path / "source", 3), tmp_path / "store", ["patches"], settings)
    grids = [np.frombuffer(grid, "<f2") for (grid,) in rows(tmp_path / "store", "SELECT grid FROM patches")]
    assert np.unique(grids, axis=0).shape == (3, 9 * 64)
    assert not build(None, tmp_path / "store", ["patches"]).published
