import pytest

from capmill.flows.deployments import deployments
from capmill.flows.project import NIGHTLY, read_project
from capmill.storage.errors import DataError


def read(folder, text):
    (folder / "capmill.toml").write_text(text)
    return read_project(folder / "capmill.toml")


def test_only_datasets_whose_source_exists_are_scheduled_by_default(tmp_path):
    (tmp_path / "data" / "coco").mkdir(parents=True)
    found = {name: (d.schedule, d.recipe) for name, d in read_project(tmp_path / "capmill.toml").items()}
    assert found == {"coco": (NIGHTLY, "portable"), "coco-paper": (None, "paper"), "flickr30k": (None, "portable")}


def test_paths_start_from_the_files_folder(tmp_path):
    (tmp_path / "pictures").mkdir()
    datasets = read(tmp_path, '[datasets.coco]\nsource = "mine"\nsettings.source.images = "pictures"')
    assert datasets["coco"].source == datasets["coco-paper"].source == str(tmp_path / "mine")
    assert datasets["coco"].settings == {"source.images": str(tmp_path / "pictures")}


@pytest.mark.parametrize(("value", "count"), [('"0 * * * *"', 1), ("3600", 1), ("true", 1), ("false", 0), ('"off"', 0)])
def test_schedules(value, count, tmp_path):
    dataset = read(tmp_path, f"[datasets.a]\nschedule = {value}")["a"]
    assert len(deployments("a", dataset)[0].schedules or []) == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dataset.a]", r"only \[datasets.NAME\]"),
        ("datasets = 3", r"only \[datasets.NAME\]"),
        ("[datasets.a]\nsorce = 'x'", "The nearest is source"),
        ("[datasets.a]\nmodels = ['gpt']", "no model 'gpt'"),
        ("[datasets.a]\nsettings.clip.rezise = 'crop'", "clip.resize"),
        ("[datasets.a]\nsettings = 3", "settings must be a table"),
        ("[datasets.a]\ntrain.xe.epoch = 1", "xe.epochs"),
        ("[datasets.a]\nschedule = 'nightly'", "not a cron line"),
        ("[datasets.a]\nschedule = '0'", "not a cron line"),
        ("[datasets.a]\nschedule = 60\ntimezone = 'Mars/Base'", "time zone"),
        ("[datasets.a]\nretrain_share = 5", "from 0 to 1"),
        ("[datasets.a]\nstore = 'stores/coco'", "share the store"),
        ("[datasets.'a/b']", "a name may hold"),
        ("[datasets", "not valid TOML"),
    ],
)
def test_mistakes_are_named_before_anything_is_served(text, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text)
