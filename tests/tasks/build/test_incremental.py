import hashlib
import random
import shutil
from dataclasses import replace

import pytest

from capmill.flows.recipes import make_request
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here
from tests.small import MOST, TEXT, Source, assert_same, computed, contents, files, tiny_clip


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return tiny_clip(tmp_path_factory.mktemp("clip")) | {"compute.shard_rows": 5, "compute.precision": "float32"}


def edit(source, settings, chance, new):
    name = chance.choice(sorted(source.captions))
    match chance.choice(["add", "redraw", "rename", "remove", "copy", "touch", "say", "reword", "unsay", "set"]):
        case "add":
            source.add(new)
        case "redraw":
            source.draw(name, new)
        case "rename":
            source.rename(name, f"renamed {new}.jpg")
        case "remove":
            source.remove(name)
        case "copy":
            shutil.copy(source.folder / name, source.folder / f"copy {new}.jpg")
            source.captions[f"copy {new}.jpg"] = list(source.captions[name])
        case "touch":
            (source.folder / name).touch()
        case "say":
            source.captions[name].append(f"A picture of {new} things.")
        case "reword":
            source.captions[name][0] = f"There are {new} things in the snow."
        case "unsay":
            del source.captions[name][1:]
        case "set":
            settings["clip.resize"] = "crop" if settings.get("clip.resize") == "squash" else "squash"
    source.save()


def inputs(source, settings):
    """What each table is made from, worked out from the files alone."""
    pictures = {hashlib.md5((source.folder / name).read_bytes()).digest() for name in source.captions}
    texts = {text for texts in source.captions.values() for text in texts}
    seen_as = {(picture, settings.get("clip.resize", "crop")) for picture in pictures}
    return {"tokens": texts, "tags": texts, "caption_clip": texts, "clip": seen_as}


def with_the_concept_model_of(store, fresh, build, source, settings):
    """A build from scratch, but for the concept model and the drawn splits, which a store remembers."""
    old, new = Store.at(store), Store.at(fresh)
    lists = {name: old.snapshot().tables[name] for name in ("images", "captions", "rejects")}
    for name in lists:
        shutil.copytree(store / "shards" / name, fresh / "shards" / name)
    new.publish(replace(old.snapshot(), tables=lists), None)
    build(source, fresh, ["clean", "tag", "clip"], settings)
    snapshot = new.snapshot()
    for name in ("concept_model", "concept_members"):
        shutil.copytree(store / "shards" / name, fresh / "shards" / name)
        snapshot.tables[name] = old.snapshot().tables[name]
    new.publish(snapshot, new.snapshot())
    assert set(computed(build(source, fresh, MOST, settings))) == {"image_concepts"}
    return contents(fresh)


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_redo_just_the_affected_work_and_match_a_fresh_build(seed, tmp_path, build, settings):
    chance, source, store = random.Random(seed), Source(tmp_path / "source", 12), tmp_path / "store"
    settings, seen = dict(settings), {table: set() for table in inputs(source, settings)}
    for turn in range(5):
        for number in range(chance.randint(1, 3) if turn else 0):
            edit(source, settings, chance, 100 + 10 * turn + number)
        foreseen = build_here(
            make_request(str(source), str(store), None, settings, MOST, allow_shrink=True, dry_run=True)
        )
        done = computed(build(source, store, MOST, settings, allow_shrink=True))
        assert computed(foreseen) == done
        for table, items in inputs(source, settings).items():
            assert done.get(table, 0) == len(items - seen[table]), table
            seen[table] |= items
        if turn in (2, 4):
            fresh = with_the_concept_model_of(store, tmp_path / f"fresh{turn}", build, source, settings)
            assert_same(contents(store), fresh)


def test_a_setting_redoes_only_the_table_that_it_shapes(tmp_path, build):
    source, store, stages = Source(tmp_path / "source", 3), tmp_path / "store", ["clean", "regions"]
    build(source, store, stages, {"regions.size": 64})
    summary = build(source, store, stages, {"regions.size": 96})
    assert computed(summary) == {"regions": 3}
    assert summary.work[-1].why == "settings.size: 64 to 96"
    for unshaping in (
        {"source.val_share": 0.5},
        {"compute.batch": 1},
        {"regions.threshold": 0.9},
        {"regions.size": 64},
    ):
        assert computed(build(source, store, stages, unshaping)) == {}


def test_a_dry_run_writes_nothing(tmp_path, build, settings):
    source, store = Source(tmp_path / "source", 12), tmp_path / "store"
    build_here(make_request(str(source), str(store), None, settings, MOST, dry_run=True))
    assert not store.exists()
    build(source, store, MOST, settings)
    source.add(50)
    next(store.glob("shards/tags/*/*.parquet")).write_bytes(b"damaged")
    before = files(store)
    summary = build_here(make_request(None, str(store), dry_run=True))
    assert files(store) == before
    assert {work.table: work.why for work in summary.work}.items() >= {
        ("tags", "damaged shards"),
        ("clip", "new or changed content"),
    }


def test_concept_ids_hold_until_drift_passes_the_threshold(tmp_path, build, rows, settings):
    source, store = Source(tmp_path / "source", 20), tmp_path / "store"
    build(source, store, MOST, settings)
    before = rows(store, "FROM image_concepts")
    source.add(20, 21, 22)
    summary = build(source, store, MOST, settings)
    assert computed(summary)["image_concepts"] == 3 and "concept_model" not in computed(summary)
    assert any(note.startswith("Concept drift") for note in summary.notes)
    after = rows(store, "FROM image_concepts")
    assert len(after) == 23 and all(row in after for row in before)
    assert "concept_model" in computed(build(source, store, MOST, settings, refit_concepts=True))
    source.add(*range(30, 45))
    assert "of train has changed" in build(source, store, MOST, settings).work[-2].why


def test_concepts_are_fitted_again_when_their_images_leave_train(tmp_path, build, settings):
    source, store = Source(tmp_path / "source", 20), tmp_path / "store"
    build(source, store, MOST, settings | {"concepts.max_drift": 1})
    assert "left the train split" in build(source, store, MOST, {"source.val_share": 0.5}).work[-2].why


def test_a_stage_that_is_left_out_keeps_its_table_and_says_so(tmp_path, build, rows, settings):
    source, store = Source(tmp_path / "source", 12), tmp_path / "store"
    build(source, store, MOST, settings)
    source.add(50)
    assert "Kept as they were, and not brought up to date: clip, concepts." in build(source, store, TEXT).notes
    assert rows(store, "SELECT count(*) FROM clip") == [(12,)]
    assert computed(build(None, store))["clip"] == 1


def test_a_table_with_no_captions_builds_and_reads(tmp_path, build, rows, settings):
    source, store = Source(tmp_path / "source", 6), tmp_path / "store"
    source.captions = {name: ["..."] for name in source.captions}
    source.save()
    with pytest.raises(DataError, match="6 of 6 captions were rejected"):
        build(source, store, MOST, settings)
    assert build(source, store, MOST, settings | {"source.max_rejected": 1}).captions == 0
    found = contents(store)
    assert found["captions"]["raw"] == found["vocabulary"]["token"] == [] and len(found["clip"]["image_id"]) == 6
    assert not build(None, store).published


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_partial_build_keeps_no_concepts_that_saw_held_out_pictures(saved_again, tmp_path, build, rows, settings):
    source, store = Source(tmp_path / "source", 20), tmp_path / "store"
    (source.folder / "val.txt").write_text("0.jpg\n1.jpg\n")
    (source.folder / "test.txt").write_text("2.jpg\n")
    build(source, store, MOST, settings)
    (source.folder / "test.txt").write_text("2.jpg\n3.jpg\n")
    if saved_again:
        (source.folder / "3.jpg").write_bytes((source.folder / "3.jpg").read_bytes() + b"\0")
    assert any("leaves out concepts" in note for note in build(source, store, ["clean"]).notes)
    assert rows(store, "FROM concepts") == rows(store, "FROM image_concepts") == []
    assert computed(build(source, store, MOST))["concept_model"] == 16
