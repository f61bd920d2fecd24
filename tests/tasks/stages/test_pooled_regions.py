"""Regions whose features are the patches inside DETR's boxes."""

import numpy as np
import pytest

from capmill.models.errors import ModelError
from capmill.models.extractors.pooled_regions import WHOLE_PICTURE, pooled_regions
from capmill.models.extractors.regions import Regions
from capmill.models.extractors.seeded import write_timm
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.tasks.runs.caption import Captioner
from tests.small import Source, computed

BOXES = np.array([[0, 0, 100, 50], [100, 0, 200, 100], [0, 0, 9, 9]], np.float32)
FOUND = Regions(BOXES, ["dog", "cat", "dog"], np.array([0.5, 0.25, 0.1], np.float32), np.zeros((3, 8), np.float16))


def test_a_region_has_its_tokens_its_place_and_its_class():
    tokens = np.array([[1], [2], [3], [6]], np.float16)  # two rows of two
    regions = pooled_regions(FOUND, (200, 100), tokens, ["cat", "dog"])
    assert regions.labels == [WHOLE_PICTURE, "dog", "cat"]
    assert regions.boxes.tolist() == [[0, 0, 200, 100], *BOXES[:2].tolist()]
    assert regions.scores.tolist() == [1, 0.5, 0.25]
    means, geometry, classes, spare = np.split(regions.features, [1, 6, 9], axis=1)
    assert regions.features.shape == (3, 2048) and not spare.any()
    assert means.ravel().tolist() == [3, 1, 4]
    assert (geometry / 4).tolist() == [[0, 0, 1, 1, 1], [0, 0, 0.5, 0.5, 0.25], [0.5, 0, 1, 1, 0.5]]
    assert (classes / 4).tolist() == [[1, 0, 0], [0, 0, 0.5], [0, 0.25, 0]]


def test_a_grid_that_is_not_square_is_refused():
    with pytest.raises(ModelError, match="square grid"):
        pooled_regions(FOUND, (200, 100), np.zeros((6, 1), np.float16), [])


@pytest.fixture
def small(tmp_path):
    return {"patches.model": str(write_timm(tmp_path / "timm")), "patches.grid": 3, "regions.size": 64}


def test_regions_are_pooled_from_the_stored_patches_and_follow_them(tmp_path, small, build, rows):
    store = tmp_path / "store"
    assert computed(build(Source(tmp_path / "source", 3), store, ["regions"], small)) == {"patches": 3, "regions": 3}
    for grid, features in rows(store, "SELECT grid, features FROM patches JOIN regions USING (image_id)"):
        whole_picture = np.frombuffer(features, "<f2").reshape(36, -1)[0, :64]
        np.testing.assert_allclose(whole_picture, np.frombuffer(grid, "<f2").reshape(9, 64).mean(0), atol=5e-3)

    build(None, store, ["patches"], {"patches.grid": 2})
    assert "regions" not in Store.at(store).snapshot().tables
    assert computed(build(None, store, ["regions"])) == {"regions": 3}


def test_a_store_keeps_the_detectors_own_features_until_it_is_told_otherwise(tmp_path, small, build):
    source, store = Source(tmp_path / "source", 2), tmp_path / "store"
    assert computed(build(source, store, ["regions"], small | {"regions.features": "detector"})) == {"regions": 2}
    assert computed(build(source, store, ["regions"], small, recipe="portable")) == {}
    assert computed(build(source, store, ["regions"], {"regions.features": "patches"})) == {"patches": 2, "regions": 2}
    with pytest.raises(DataError, match="for the detr extractor"):
        build(source, store, ["regions"], {"regions.extractor": "faster-rcnn"})


def test_a_new_picture_gets_the_regions_that_a_build_would_store(trained, scenes):
    pictures = sorted(scenes.rglob("*.jpg"))[:2]
    stored, recomputed = (Captioner("dat", trained, recompute=each)(pictures) for each in (False, True))
    for expected, found in zip(stored, recomputed, strict=True):
        assert found.caption == expected.caption
        np.testing.assert_allclose(found.gates, expected.gates, atol=0.02)
