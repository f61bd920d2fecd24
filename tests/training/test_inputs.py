import numpy as np
import pyarrow as pa
import pytest
import torch

from capmill.models.captioners.vocabulary import END, SPECIAL, UNKNOWN, word_list
from capmill.models.text import TAGS
from capmill.storage.examples import Examples
from capmill.storage.features import TensorReader
from capmill.storage.keys import key_of
from capmill.storage.shards import to_table, write_shard
from capmill.storage.snapshots import Table
from capmill.storage.store import Store
from capmill.training import inputs
from capmill.training.data import Targets
from capmill.training.inputs import InputLoader
from capmill.training.matrices import DeviceMatrices

CLASSES, EACH, BATCH = 20, 400, 20


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    """The worst case: each class was added by a build of its own. A picture's features are its number."""
    store, count = Store.at(tmp_path_factory.mktemp("sorted")), CLASSES * EACH
    keys, features = (
        [key_of(str(n)) for n in range(count)],
        [np.full((1 + n % 3, 2), divmod(n, EACH)) for n in range(count)],
    )
    parts = [
        to_table("regions", {"key": keys[n : n + EACH], "features": features[n : n + EACH]})
        for n in range(0, count, EACH)
    ]
    table = Table("regions", tuple(write_shard(store.root, "shards/regions", part) for part in parts))
    return InputLoader(store, {"regions": table}, ["regions"], pa.table({"key": keys}))


def test_batches_are_about_as_mixed_as_a_true_shuffle_and_differ_each_epoch(loader):
    def classes_in_a_batch(order):
        return np.mean([len(set(batch // EACH)) for batch in order.reshape(-1, BATCH)])

    first, second = (loader.shuffled(np.random.default_rng(seed)) for seed in (0, 1))
    assert sorted(first) == list(range(CLASSES * EACH))
    assert classes_in_a_batch(first) > 0.95 * classes_in_a_batch(np.random.default_rng(0).permutation(first))
    assert not set(map(frozenset, first.reshape(-1, BATCH))) & set(map(frozenset, second.reshape(-1, BATCH)))


def test_each_row_group_is_read_once_and_only_a_window_is_held(loader, monkeypatch):
    monkeypatch.setattr(inputs, "WINDOW_IMAGES", 256)
    stock, reads, ahead = TensorReader._read, [], []

    def read(self, group):
        matrices = stock(self, group)
        reads.append(len(matrices))
        return matrices

    monkeypatch.setattr(TensorReader, "_read", read)
    batches = loader.shuffled(np.random.default_rng(0)).reshape(-1, BATCH)
    for done, (batch, found) in enumerate(zip(batches, loader.stream(list(batches), torch.device("cpu")), strict=True)):
        regions = found["regions"]
        assert regions.grouped(regions.states)[:, 0].tolist() == [list(divmod(n, EACH)) for n in batch]
        assert len(regions.states) == sum(1 + batch % 3)
        ahead.append(sum(reads) - done * BATCH)
    assert sum(reads) == CLASSES * EACH
    assert max(ahead) <= 4 * 256


def test_stored_features_that_are_kept_on_a_device_give_the_same_batches(loader):
    cpu, batches = torch.device("cpu"), list(loader.shuffled(np.random.default_rng(0))[:60].reshape(-1, BATCH))
    kept = DeviceMatrices.if_they_fit(loader.matrices["regions"], cpu, 2**20)
    for batch, found in zip(batches, loader.stream(batches, cpu), strict=True):
        torch.testing.assert_close(kept.take(batch), found["regions"])


def test_targets_end_with_the_end_token_unless_they_are_cut():
    images = pa.table({"image_id": ["b", "none", "a"], "key": ["1", "2", "3"]})
    examples = Examples.of(images, pa.table({"image_id": ["a", "b", "b"]}))
    words = word_list([("dog", 5), ("a", 9), ("rare", 4)], 5)
    assert words == [*SPECIAL, "a", "dog"]
    tokens = pa.array([["a", "rare"], ["a", "dog", "dog"], ["dog"]])
    targets = Targets.encode(examples, tokens, pa.array([["DET", "ADJ"], ["DET", "NOUN", "NOUN"], ["NOUN"]]), words)
    assert [targets.words[span].tolist() for span in targets.spans(0, 2)] == [[3, UNKNOWN, END], [3, 4]]
    assert [targets.words[span].tolist() for span in targets.spans(0)][1] == [3, 4, 4, END]
    assert [TAGS[tag] for tag in targets.tags[targets.spans(1)[0]]] == ["NOUN", "."]
