import json

import pytest

from capmill.storage.cleanup import collect
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from capmill.tasks.build.summary import Change
from tests.small import Source


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source", 50)


def lose(source, count):
    for name in list(source.captions)[:count]:
        source.remove(name)


def as_format_1(store):
    for path in store.glob("snapshots/*.json"):
        manifest = json.loads(path.read_text())
        manifest.pop("fuller", None)
        path.write_text(json.dumps(manifest | {"format": 1}))


@pytest.mark.parametrize("between", [lambda store: None, lambda store: collect(Store.at(store), keep=1), as_format_1])
def test_small_losses_add_up_until_shrinking_is_allowed(between, source, tmp_path, build):
    store = tmp_path / "store"
    build(source, store, ["clean"], {"source.val_share": 0.3, "source.test_share": 0.3})
    for count in (2, 2):
        lose(source, count)
        assert build(None, store).changes["images"] == Change(removed=2)
        between(store)
    lose(source, 2)
    with pytest.raises(DataError, match="would drop 6 of the 50 images of snapshot"):
        build(None, store)
    lose(source, 4)
    build(None, store, allow_shrink=True)
    between(store)
    lose(source, 3)
    assert build(None, store).published


def test_a_small_split_cannot_vanish(source, tmp_path, build, rows):
    store = tmp_path / "store"
    (source.folder / "val.txt").write_text("0.jpg\n1.jpg\n")
    build(source, store, ["clean"])
    (source.folder / "val.txt").unlink()
    lose(source, 2)
    with pytest.raises(DataError, match="the whole val split, of 2 images"):
        build(None, store)


def test_every_build_says_what_changed(source, tmp_path, build):
    store = tmp_path / "store"
    assert build(source, store, ["clean"]).changes == {"images": Change(added=50), "captions": Change(added=100)}
    assert build(None, store).changes == {"images": Change(), "captions": Change()}
    source.draw("1.jpg", 99)
    source.rename("2.jpg", "two.jpg")
    source.remove("3.jpg")
    source.captions["4.jpg"][0] = "Reworded."
    del source.captions["5.jpg"][0]
    source.add(60, 61, 62)
    source.captions["62.jpg"] = ["..."]
    source.save()
    summary = build(None, store)
    assert summary.changes == {"images": Change(3, 2, 1), "captions": Change(4, 1, 3)}
    assert summary.news() == (
        "Images: 3 added, 2 changed, 1 removed. Captions: 4 added, 1 changed, 3 removed. Images with no caption: 1."
    )
