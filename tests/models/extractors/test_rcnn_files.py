import hashlib
import subprocess
import sys

import pytest

from capmill.models.errors import ModelError
from capmill.models.extractors.rcnn import files
from capmill.models.extractors.rcnn.files import ATTRIBUTES, OBJECTS, ZOO, ZOO_URL, find_weights

from .seeded_detector import ZOO_MODEL


@pytest.fixture(autouse=True)
def publisher(tmp_path, monkeypatch):
    """A folder that stands for the zoo and for the home of the label lists, with an empty cache."""
    for name in ("published", "cache"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(files, "ZOO_URL", (tmp_path / "published").as_uri())
    monkeypatch.setattr(files, "VOCABULARY_URL", (tmp_path / "published").as_uri())
    monkeypatch.setattr(files, "cached_assets_path", lambda *_: tmp_path / "cache")
    return tmp_path / "published"


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"weights")
    return tmp_path / "model.pth"


def test_without_detectron2_the_remedy_is_named(monkeypatch, weights):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    with pytest.raises(ModelError, match="make install-paper"):
        find_weights(str(weights))


@pytest.mark.detectron2
def test_the_check_is_silent_and_imports_no_torch(weights):
    call = f"find_weights({str(weights)!r}, config={ZOO_MODEL!r})"
    code = f"import sys; from {files.__name__} import find_weights; {call}; sys.exit('torch' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.detectron2
def test_the_zoo_table_is_detectron2s():
    from detectron2.model_zoo.model_zoo import _ModelZooUrls

    names = [name for name in _ModelZooUrls.CONFIG_PATH_TO_URL_SUFFIX if "rcnn" in name and "_C4" in name]
    ours = {name: f"{ZOO_URL}/{name}/{number}/model_final_{md5}.pkl" for name, (number, md5) in ZOO.items()}
    assert ours == {name: _ModelZooUrls.query(name) for name in names}


@pytest.mark.detectron2
def test_the_zoos_configs_are_read_as_detectron2_reads_them(weights):
    from detectron2 import config, model_zoo

    for name in ZOO:
        expected = config.CfgNode.load_yaml_with_base(model_zoo.get_config_file(f"{name}.yaml"))
        assert find_weights(str(weights), config=name).config == expected


@pytest.mark.detectron2
def test_the_revision_follows_content_and_not_place(tmp_path, weights):
    (tmp_path / "base.yaml").write_text("MODEL: {PIXEL_STD: [1, 1, 1]}")
    (config := tmp_path / "config.yaml").write_text("_BASE_: base.yaml")
    first = find_weights(str(weights), config=str(config)).revision
    moved = weights.rename(tmp_path / "moved.pth")
    assert find_weights(str(moved), first, str(config)).revision == first
    seen = {first}
    for name, text in [("base.yaml", "MODEL: {}"), (OBJECTS, "cat"), ("moved.pth", "retrained")]:
        (tmp_path / name).write_text(text)
        seen.add(find_weights(str(moved), config=str(config)).revision)
        with pytest.raises(ModelError, match="changed since"):
            find_weights(str(moved), first, str(config))
    assert len(seen) == 4


@pytest.mark.detectron2
def test_a_zoo_model_is_verified_and_kept(publisher, monkeypatch):
    md5 = hashlib.md5(b"weights").hexdigest()[:6]
    monkeypatch.setitem(ZOO, ZOO_MODEL, (1, md5))
    published = publisher / ZOO_MODEL / "1" / f"model_final_{md5}.pkl"
    published.parent.mkdir(parents=True)
    published.write_bytes(b"weig")
    with pytest.raises(ModelError, match="checksum is wrong"):
        find_weights(ZOO_MODEL)
    published.write_bytes(b"weights")
    found = find_weights(f"{ZOO_MODEL}.yaml")
    published.unlink()
    assert find_weights(ZOO_MODEL) == found
    assert found.path.read_bytes() == b"weights"
    assert found.config["MODEL"]["ROI_HEADS"]["NAME"] == "Res5ROIHeads"


@pytest.mark.detectron2
def test_hub_weights_are_pinned_and_get_the_published_labels(tmp_path, publisher, monkeypatch):
    def download(repository, file, revision):
        return tmp_path / "snapshots" / (revision or next(commits)) / file

    commits = iter(["first", "second", "third"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(ModelError, match=f"{OBJECTS} could not be fetched.*put it in"):
        find_weights(files.VISUAL_GENOME)
    for name, text in [(OBJECTS, b"yolk\nstop sign,stopsign"), (ATTRIBUTES, b"gray,grey\n")]:
        (publisher / name).write_bytes(text)
        monkeypatch.setitem(files.VOCABULARY_SHA256, name, hashlib.sha256(text).hexdigest())
    found = find_weights(files.VISUAL_GENOME)
    assert (found.objects, found.attributes, found.config) == (["yolk", "stop sign"], ["gray"], None)
    assert find_weights(files.VISUAL_GENOME, found.revision) == found


@pytest.mark.detectron2
@pytest.mark.parametrize("name", ["output/model.pth", "/no/such/file", "COCO-Detection/faster_rcnn_R_50_FPN_1x"])
def test_a_mistyped_name_is_not_sent_to_the_hub(name, monkeypatch):
    monkeypatch.delattr(files, "hub_file")
    with pytest.raises(ModelError, match=f"no weights file {name}.*{ZOO_MODEL}"):
        find_weights(name)


@pytest.mark.detectron2
def test_a_config_never_runs_code(tmp_path, weights):
    (tmp_path / "config.yaml").write_text(f"MODEL: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    with pytest.raises(ModelError, match="plain YAML"):
        find_weights(str(weights), config=str(tmp_path / "config.yaml"))
    assert not (tmp_path / "ran").exists()
