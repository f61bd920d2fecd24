import pytest

from capmill.storage.errors import DataError
from capmill.tasks.build.recipe import Recipe
from capmill.tasks.settings import from_dict, override, to_dict
from capmill.training.presets import small


def test_text_nested_and_dotted_values_mean_the_same():
    typed = override(Recipe(), {"regions": {"size": 320, "enlarge": True}, "stages": ["clean", "tag"]})
    assert override(Recipe(), {"regions.size": "320", "regions.enlarge": "true", "stages": "clean, tag"}) == typed
    assert from_dict(Recipe, to_dict(typed)) == typed != Recipe()
    assert override(typed, {"regions.size": "none"}).regions.size is None
    assert override(Recipe(), {"sets.whole.clip.resize": "squash"}).sets["whole"].clip.resize == "squash"


def test_paths_are_remembered_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "val.txt").touch()
    assert override(Recipe(), {"source.splits": "val.txt"}).source.splits == (str(tmp_path.resolve() / "val.txt"),)


@pytest.mark.parametrize(
    ("settings", "key", "value", "message"),
    [
        (Recipe(), "region.size", "3", "nearest is regions.size"),
        (Recipe(), "language", "de", "nearest is source.language"),
        (Recipe(), "clip.resize", "stretch", "clip.resize is 'stretch': it should be 'crop', 'squash' or 'pad'"),
        (Recipe(), "regions.size", "big", "regions.size is 'big'"),
        (Recipe(), "regions.proposals", "5", "does not apply to the detr extractor"),
        (Recipe(), "source.val_share", "0.95", "leave some images for train"),
        (small("cm-meta", 9, False), "epochs", "3", "nearest is xe.epochs"),
        (small("cm-meta", 9, False), "model.heads", "7", "multiple of twice the heads"),
        (small("cm-meta", 9, False), "xe.rate", "nan", "rate above 0"),
    ],
)
def test_a_mistake_names_the_setting(settings, key, value, message):
    with pytest.raises(DataError, match=message):
        override(settings, {key: value})
