import shutil

import pytest
from PIL import Image

from capmill.api import DataError, open_store


def test_a_text_finds_the_scenes_that_it_describes(built):
    for thing in ("star", "car", "house"):
        found = open_store(built).search(f"a drawing of a {thing}", top=3).to_pydict()
        assert all(thing in caption for caption in found["caption"])
        assert found["score"] == sorted(found["score"], reverse=True)


def test_a_picture_finds_itself_by_id_name_file_or_a_copy(built, scenes, tmp_path):
    original = scenes / "images" / "scene_0007.jpg"
    Image.open(original).save(tmp_path / "copy.png")
    for example in ("7", "scene_0007.jpg", original, tmp_path / "copy.png"):
        first, second = open_store(built).search(image=example, top=2).to_pylist()
        assert first["image_id"] == "7" and first["score"] > max(0.99, second["score"])


def test_the_command_keeps_to_a_split(built, scenes, capmill, rows):
    example = scenes / "images" / "scene_0007.jpg"
    found = capmill("search", example, "--store", built, "--split", "val", "--top", 99, "--json").json()
    val = rows(built, "SELECT image_id FROM images WHERE split = 'val'")
    assert sorted((row["image_id"],) for row in found) == sorted(val)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of the two"),
        ({"text": " "}, "one of the two"),
        ({"text": "a star", "image": "7"}, "one of the two"),
        ({"image": "gone.jpg"}, "gone.jpg is not a file"),
        ({"image": __file__}, "not a picture"),
        ({"text": "a star", "split": "dev"}, "no dev images"),
        ({"text": "a star", "top": 0}, "1 or more"),
    ],
)
def test_mistakes_are_named(built, options, message):
    with pytest.raises(DataError, match=message):
        open_store(built).search(**options)


def test_images_with_no_embedding_are_left_out_and_counted(scenes, store, build, tmp_path, caplog):
    from capmill.tasks.scenes import write_scenes

    write_scenes(shutil.copytree(scenes, tmp_path / "more"), 50)
    build(tmp_path / "more", store, ["clean"])
    assert len(open_store(store).search(image="7", top=99)) == 48
    assert "2 images have no embedding" in caplog.text
    build(scenes, tmp_path / "bare", ["clean"])
    with pytest.raises(DataError, match="--stages clip"):
        open_store(tmp_path / "bare").search("a star")
