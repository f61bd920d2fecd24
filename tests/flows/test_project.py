import pytest

from capmill.flows.project import NIGHTLY, read_project
from capmill.flows.recipes import RECIPES
from capmill.storage.errors import DataError
from capmill.tasks.runs.needs import stages_for


def read(folder, text):
    (folder / "capmill.toml").write_text(text)
    return read_project(folder / "capmill.toml")


def test_only_datasets_whose_source_exists_are_scheduled_by_default(tmp_path):
    (tmp_path / "data" / "coco").mkdir(parents=True)
    found = {
        name: (d.timetable() and d.timetable().cron, d.recipe)
        for name, d in read_project(tmp_path / "capmill.toml").items()
    }
    assert found == {"coco": (NIGHTLY, "portable"), "coco-paper": (None, "paper"), "flickr30k": (None, "portable")}


def test_paths_start_from_the_files_folder(tmp_path):
    (tmp_path / "pictures").mkdir()
    datasets = read(tmp_path, '[datasets.coco]\nsource = "mine"\nsettings.source.images = "pictures"')
    assert datasets["coco"].source == datasets["coco-paper"].source == str(tmp_path / "mine")
    assert datasets["coco"].settings == {"source.images": str(tmp_path / "pictures")}


@pytest.mark.parametrize(("value", "count"), [('"0 * * * *"', 1), ("3600", 1), ("true", 1), ("false", 0), ('"off"', 0)])
def test_schedules(value, count, tmp_path):
    dataset = read(tmp_path, f"[datasets.a]\nschedule = {value}")["a"]
    assert bool(dataset.timetable()) == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dataset.a]", r"only \[datasets.NAME\]"),
        ("datasets = 3", r"only \[datasets.NAME\]"),
        ("[datasets.a]\nsorce = 'x'", "The nearest is source"),
        ("[datasets.a]\nmodels = ['gpt']", "no model 'gpt'"),
        ("[datasets.a]\nsettings.clip.rezise = 'crop'", "clip.resize"),
        ("[datasets.a]\nstages = ['tags']", "no stage 'tags'"),
        ("[datasets.a]\ntrain_model.pos-dat.xe.epoch = 1", "xe.epochs"),
        ("[datasets.a]\ncode = ['my code']", "not a module's name"),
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


@pytest.mark.parametrize("name", ["coco", "flickr30k"])
def test_the_built_in_datasets_models_read_all_that_is_built(name, tmp_path):
    dataset = read_project(tmp_path / "capmill.toml")[name]
    assert dataset.models == ("pos-dat", "cm-meta", "auto")
    needs = [stages_for(model, "small", dataset.training_changes(model, {}), 29_000) for model in dataset.models]
    assert set().union(*needs) >= set(RECIPES[dataset.recipe].stages)


@pytest.mark.parametrize(("line", "sees"), [("models = ['pos-dat']", None), ("train.model.sees = 'grid'", "grid")])
def test_the_built_in_comparison_gives_way_to_the_users_own_choice(line, sees, tmp_path):
    assert read(tmp_path, f"[datasets.coco]\n{line}")["coco"].training_changes("pos-dat", {}).get("model.sees") == sees


def test_a_run_is_not_stopped_by_a_mistake_in_another_dataset(tmp_path):
    (tmp_path / "capmill.toml").write_text("[datasets.a]\nallow_shrink = true\n[datasets.b]\nmodels = ['gpt']")
    assert read_project(tmp_path / "capmill.toml", only="a")["a"].allow_shrink
