"""A picture that a run trained on is known again, however it was saved, and no other is mistaken for it."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from capmill.storage.errors import DataError
from capmill.storage.folder import Folder
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.sketches import matches, sketch
from tests.small import Source, tiny_clip

MOSTLY_TEST = {"source.val_share": 0.2, "source.test_share": 0.5}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return tiny_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture
def first(tmp_path, build, train, clip):
    """A source, and its store with a run called `run`."""
    source = Source(tmp_path / "source", 30)
    build(source, tmp_path / "first", ["clean", "clip"], clip | {"source.test_share": 0.4})
    train(tmp_path / "first", "transformer", "run", {"xe.epochs": 1})
    return source, Store.at(tmp_path / "first")


@pytest.fixture
def second(tmp_path, build, clip):
    def built(source):
        build(source, tmp_path / "second", ["clean", "clip"], clip | MOSTLY_TEST)
        return Store.at(tmp_path / "second")

    return built


def names(rows, store, split):
    return {name for (name,) in rows(str(store), f"SELECT image_id FROM images WHERE split = '{split}'")}


def add_comments(source):
    for path in source.folder.glob("*.jpg"):
        content = path.read_bytes()
        path.write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])


def as_format_1(run):
    run.save_table("trained", run.table("trained").select(["image_id", "key", "coco"]))


def trained_by(run):
    return set(run.table("trained")["image_id"].to_pylist())


@pytest.mark.parametrize("change", ["comment", "comment in format 1", "smaller", "renamed and captioned anew"])
def test_a_picture_that_was_saved_again_is_not_scored(change, first, second, rows):
    source, store = first
    add_comments(source)
    for name in list(source.captions):
        if change == "smaller":
            Image.open(source.folder / name).reduce(2).save(source.folder / name, quality=60)
        if change.startswith("renamed"):
            source.captions[name] = ["Something else."]
            source.rename(name, f"new_{name}")
    if change.endswith("format 1"):
        as_format_1(store.run("run"))
    request = {"run": "run", "store": store, "split": "test", "on": second(source)}
    with pytest.raises(DataError, match="test images were trained on"):
        evaluate(EvaluateRequest(**request))
    scored = evaluate(EvaluateRequest(**request, skip_trained=True)).image_ids
    held_out = {name.removeprefix("new_") for name in names(rows, request["on"], "test")}
    assert {name.removeprefix("new_") for name in scored} == held_out - trained_by(store.run("run"))


def test_a_run_knows_what_its_parent_trained_on(first, second, train):
    source, store = first
    add_comments(source)
    other = second(source)
    record = train(str(other), "transformer", "tuned", {"xe.epochs": 1}, parent=store.run("run").folder.url)
    assert "of its validation images" in record.caveat
    with pytest.raises(DataError, match="test images were trained on"):
        evaluate(EvaluateRequest("tuned", other, "test"))


def test_other_pictures_with_the_same_names_are_scored(first, second, rows, tmp_path):
    source, store = first
    for seed, name in enumerate(source.captions):
        source.captions[name] = source.draw(name, 1000 + seed)[:2]
    source.save()
    request = EvaluateRequest("run", store, "test", on=second(source))
    assert names(rows, request.on, "test") & trained_by(store.run("run"))
    for prepare in (lambda run: None, as_format_1):
        prepare(store.run("run"))
        found = evaluate(request)
        assert set(found.image_ids) == names(rows, request.on, "test")
        assert not any("trained p" in caveat or "trained on" in caveat for caveat in found.caveats)

    # An export of format 1 has nothing but names and keys, and says so.
    store.run("run").export(Folder.at(tmp_path / "export"))
    found = evaluate(EvaluateRequest(str(tmp_path / "export"), request.on, "test"))
    assert "could not be compared" in found.caveats[0] and "novel_share" not in found.scores


def test_without_the_picture_files_names_and_captions_decide(first, second):
    source, store = first
    add_comments(source)
    other = second(source)
    shutil.rmtree(source.folder)
    with pytest.raises(DataError, match="test images were trained on"):
        evaluate(EvaluateRequest("run", store, "test", on=other))


def test_novelty_is_measured_against_the_runs_own_train_captions(first, second):
    source, store = first
    for seed, name in enumerate(source.captions):
        source.draw(name, 1000 + seed)
        source.captions[name] = [f"Xylophone quartet {seed}."]
    source.save()
    found = evaluate(EvaluateRequest("run", store, "test", on=second(source)))
    assert found.scores["vocabulary_share"] > 0


def test_sketches_find_copies_of_photographs_and_nothing_else(shared_data):
    def saved_again(picture):
        picture.reduce(2).save(file := io.BytesIO(), "JPEG", quality=40)
        return Image.open(file)

    pictures = [Image.open(path).convert("RGB") for path in sorted(shared_data.glob("flickr8k/**/*.jpg"))[:400]]
    originals = np.stack([sketch(picture) for picture in pictures[:200]])
    asked = np.stack([sketch(saved_again(picture)) for picture in pictures[100:]])
    assert [match[:2] for match in matches(asked, originals)] == [(n, 100 + n) for n in range(100)]
