import numpy as np
import pytest

from capmill.storage import shards
from capmill.storage.features import MissingFeaturesError, TensorReader, read_vectors
from capmill.storage.snapshots import Snapshot, Table
from capmill.storage.store import Store
from tests.small import flip_a_byte

COUNT = 900


@pytest.fixture
def clip(tmp_path):
    """A store and its table, in which every number of a row is the row's key."""
    store, written = Store.at(tmp_path), []
    for numbers in np.array_split(np.arange(COUNT), 3):
        grids = [np.full((1 + number % 3, 64), number) for number in numbers]
        columns = {"key": list(map(str, numbers)), "embedding": np.stack([numbers] * 2, 1).astype("f"), "grid": grids}
        written.append(shards.write_shard(store.root, "shards/clip", shards.to_table("clip", columns)))
    table = Table("clip", tuple(written), {"revision": "1"})
    store.publish(Snapshot("", "", {}, {"clip": table}), None)
    return store, table


def test_any_keys_are_read_in_any_order_and_each_row_group_once(clip, monkeypatch):
    chance = np.random.default_rng(0)
    numbers = chance.integers(COUNT, size=1000)
    assert read_vectors(*clip, "embedding", list(map(str, numbers)))[:, 0].tolist() == numbers.tolist()
    reader, reads = TensorReader(*clip, "grid", list(map(str, numbers))), []
    monkeypatch.setattr(reader, "_read", lambda group, read=reader._read: reads.append(group) or read(group))
    batches = np.array_split(chance.permutation(1000), 70)
    for batch, matrices in zip(batches, reader.stream(batches), strict=True):
        assert [(len(m), m.min(), m.max()) for m in matrices] == [(1 + n % 3, n, n) for n in numbers[batch]]
    assert sorted(reads) == list(range(len(reader.places)))


@pytest.mark.parametrize(("numbers", "is_copied"), [(range(0, COUNT, 7), True), (range(COUNT), False)])
def test_a_few_pictures_do_not_keep_their_whole_row_groups_in_memory(clip, numbers, is_copied):
    (matrices,) = TensorReader(*clip, "grid", list(map(str, numbers))).stream([np.arange(len(numbers))])
    assert [matrix[0, 0] for matrix in matrices] == list(numbers)
    assert {matrix.flags.owndata for matrix in matrices} == {is_copied}


def test_missing_keys_are_counted(clip):
    with pytest.raises(MissingFeaturesError, match="1 of 2 images have no clip features"):
        read_vectors(*clip, "embedding", ["1", "other"])


def test_a_flipped_byte_is_an_error_and_never_a_wrong_number(clip, tmp_path):
    path = clip[1].shards[1].path
    flip_a_byte(tmp_path / path)
    with pytest.raises(shards.DamagedError, match=path):
        list(TensorReader(*clip, "grid", list(map(str, range(COUNT)))).stream([np.arange(COUNT)]))
