import csv
import shutil
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from capmill.api import DataError, open_store
from capmill.storage.store import Store
from capmill.tasks.inspect import audit
from capmill.tasks.inspect.resemblance import resemblance

STRAY = "=a bowl of ramen noodles with chopsticks"
COPIES = {"exact.jpg": 0, "saved.jpg": 1, "small.jpg": 2, "cropped.jpg": 3}


def write_list(folder, train, val):
    (folder / "Flickr_8k.trainImages.txt").write_text("\n".join(train))
    (folder / "Flickr_8k.devImages.txt").write_text("\n".join(val))
    lines = [f"{name}#0\t{caption}\n" for name, caption in (train | val).items()]
    (folder / "Flickr8k.token.txt").write_text("".join(lines))


@pytest.fixture(scope="module")
def planted(shared_data, tmp_path_factory, build):
    """Twelve photographs, four with a copy in val and one with a copy in train, and one caption that is wrong."""
    folder, source = tmp_path_factory.mktemp("planted"), shared_data / "flickr8k"
    lines = (source / "Flickr8k.token.txt").read_text().splitlines()[:60:5]
    names, said = zip(*(line.split("#0\t") for line in lines), strict=True)
    (dataset := folder / "dataset").mkdir()
    for number, name in enumerate(names):
        shutil.copyfile(source / "Flicker8k_Dataset" / name, dataset / f"{number}.jpg")
    shutil.copyfile(dataset / "0.jpg", dataset / "exact.jpg")
    shutil.copyfile(dataset / "4.jpg", dataset / "twice.jpg")
    Image.open(dataset / "1.jpg").save(dataset / "saved.jpg", quality=40)
    Image.open(dataset / "2.jpg").resize((200, 150)).save(dataset / "small.jpg")
    Image.open(dataset / "3.jpg").crop((30, 10, 210, 200)).save(dataset / "cropped.jpg")
    train = {f"{number}.jpg": said[number] for number in range(9)} | {"twice.jpg": said[4]}
    val = {"9.jpg": said[9], "10.jpg": said[10], "11.jpg": STRAY} | {copy: said[n] for copy, n in COPIES.items()}
    write_list(dataset, train, val)
    build(dataset, folder / "store", ["clean", "clip"])
    return folder / "store"


def test_it_finds_what_was_planted_and_nothing_else(planted, capmill):
    found = capmill("audit", "--store", planted, "--json").json()
    assert {(d["image_id"], d["split"], d["other_id"], d["kind"]) for d in found["duplicates"]} == {
        (copy, "val", f"{n}.jpg", "near" if n else "exact") for copy, n in COPIES.items()
    }
    assert [misfit["caption"] for misfit in found["misfits"]] == [STRAY] and not found["notes"]


def test_tables_count_the_findings_and_csv_stays_text(planted, capmill):
    assert "across splits: 4, of which the first 2" in capmill("audit", "--store", planted, "--top", 2).stdout
    sheet = csv.DictReader(capmill("audit", "--store", planted, "--format", "csv").stdout.splitlines())
    assert [row["detail"] for row in sheet if row["finding"] == "misfit caption"] == ["'" + STRAY]


def test_blocks_do_not_change_the_result(planted, monkeypatch):
    whole = open_store(planted).audit()
    monkeypatch.setattr(audit, "_BLOCK_CELLS", 25)
    assert open_store(planted).audit() == whole


def test_a_limit_keeps_the_closest_pairs_and_says_so(planted):
    store = Store.at(planted)
    whole, limited = (audit.audit(store, store.snapshot(), audit.AuditSettings(), limit=n) for n in (None, 1))
    assert set(limited.duplicates) < set(whole.duplicates) and len(limited.duplicates) == 2
    assert "the closest 1 were compared" in limited.notes[0]


def test_a_caption_that_clip_cuts_is_counted_and_not_judged(planted, tmp_path, build):
    dataset = shutil.copytree(planted.with_name("dataset"), tmp_path / "dataset")
    write_list(dataset, {"0.jpg": STRAY}, {"1.jpg": f"{STRAY}, " * 10 + "and two dogs on a road"})
    summary = build(dataset, tmp_path / "store", ["clean", "clip"])
    assert any("first 77 tokens of a caption, which cuts 1 of the 2." in note for note in summary.notes)
    found = open_store(tmp_path / "store").audit(min_fit=0.9)
    assert [misfit.caption for misfit in found.misfits] == [STRAY]
    assert found.notes == ["CLIP reads only the first 77 tokens of a caption, which cuts 1. Their fit was not judged."]


def test_without_the_files_it_says_what_it_could_not_confirm(planted):
    dataset = planted.with_name("dataset")
    moved = dataset.rename(planted.with_name("moved"))
    try:
        found = open_store(planted).audit()
    finally:
        moved.rename(dataset)
    assert "near" not in {each.kind for each in found.duplicates} and found.duplicates[0].kind == "exact"
    assert "could not be compared" in found.notes[0]


def test_words_and_exact_copies_need_no_model(scenes, tmp_path, build):
    (dataset := tmp_path / "dataset").mkdir()
    for name, number in (("a", 0), ("b", 1), ("c", 0)):
        shutil.copyfile(scenes / "images" / f"scene_{number:04}.jpg", dataset / f"{name}.jpg")
    write_list(dataset, {"a.jpg": "a dog runs", "b.jpg": "a dog sits"}, {"c.jpg": "a cat sits, a cat"})
    build(dataset, tmp_path / "store", ["clean"])
    found = open_store(tmp_path / "store").audit(min_count=2)
    assert found.vocabulary == [("train", 6, 2, 2 / 6, 0, ["runs", "sits"]), ("val", 5, 3, 3 / 5, 2, ["cat", "sits"])]
    assert found.duplicates == [("exact", 1, "c.jpg", "val", "a.jpg", "train")]
    assert len(found.notes) == 2 and found.notes[1].startswith("3 captions were not checked for their fit")
    with pytest.raises(DataError, match="nearest is min_fit"):
        open_store(tmp_path / "store").audit(minfit=0.1)


def test_resemblance_tells_crops_from_other_pictures():
    noise = np.random.default_rng(0).integers(256, size=(3, 12, 16, 3), dtype=np.uint8)
    pictures = [Image.fromarray(each).resize((640, 480), Image.Resampling.BICUBIC) for each in noise]
    crop = pictures[0].crop((200, 40, 600, 440)).resize((150, 150))
    assert resemblance(crop, pictures[0]) == resemblance(pictures[0], crop) > 0.8
    unlike = [*pictures, Image.new("RGB", (1, 1)), Image.new("RGB", (4000, 3), "white")]
    assert all(0 <= resemblance(*pair) < 0.5 for pair in combinations(unlike, 2))
