"""Whole runs on captions and features that the usual settings do not expect."""

import pytest

from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from tests.small import Source, tiny_clip

LONG = [f"word{chr(97 + number // 26)}{chr(97 + number % 26)}" for number in range(40)]


@pytest.fixture
def store_of(tmp_path, build):
    def make(captions):
        source = Source(tmp_path / "source", 24)
        source.captions = dict.fromkeys(source.captions, captions)
        source.save()
        build(source, tmp_path / "store", ["clean", "clip"], tiny_clip(tmp_path) | {"source.val_share": 0.3})
        return tmp_path / "store"

    return make


def test_captions_of_forty_words_are_learned_whole(store_of, train, rows):
    store = store_of([" ".join(LONG)])
    # CIDEr is 0 where every picture has the same caption, so this also needs the last of equal epochs kept.
    train(store, "transformer", "run", {"xe.epochs": 12, "xe.rate": 0.01})
    evaluate(EvaluateRequest("run", Store.at(store)))
    assert rows(store, "SELECT DISTINCT caption FROM predictions") == [(" ".join(LONG),)]


def test_fusion_trains_with_fewer_words_than_it_retrieves(store_of, train):
    assert train(store_of(["a dog", "a cat"]), "fusion").state == "finished"
