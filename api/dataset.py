"""A split of a store as a PyTorch dataset, for one's own model."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import torch
from PIL.Image import Image
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ..models.captioners.vocabulary import word_list
from ..storage import shards
from ..storage.errors import DataError
from ..storage.examples import Examples, table_of
from ..storage.features import TensorReader, read_vectors
from ..storage.folder import Folder
from ..storage.images import UnreadableError, load_image, read_image
from ..storage.keys import key_of
from ..storage.snapshots import Snapshot, Table
from ..storage.store import Store
from ..training.data import Targets

Feature = Literal["embedding", "grid", "patches", "regions", "boxes", "concepts", "tags", "picture"]
type Item = dict[str, Any]
PADDING = -100  # of `words` and `tags`; PyTorch's losses ignore it

# The table that holds each, and its column.
_VECTORS = {"embedding": ("clip", "embedding"), "concepts": ("image_concepts", "vector")}
_TENSORS = {"grid": ("clip", "grid"), "patches": ("patches", "grid"), "regions": ("regions", "features")}


class CaptionDataset(Dataset[Item]):
    """An item has `image_id`, `captions` as written, `words` as a tensor of ids for each, and the features asked for.

    Pictures, regions and grids stay on disk until their item is read.
    """

    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        split: str,
        features: Sequence[Feature],
        min_count: int,
        feature_set: str | None,
        transform: Callable[[Image], Any] | None,
    ) -> None:
        if isinstance(features, str) or not set(features) <= set(get_args(Feature)):
            raise DataError(f"features is {features!r}. Give a list of any of: {', '.join(get_args(Feature))}")
        self.examples = examples = Examples.read(store, snapshot, [split])
        if not len(examples):
            raise DataError(f"{store} has no captioned images in a split called {split!r}")
        tokens = examples.column(store, snapshot, "tokens")
        counts = store.read(table_of(snapshot, "vocabulary")).to_pydict()
        self.words = word_list(zip(counts["token"], counts["count"], strict=True), min_count)
        tags = examples.column(store, snapshot, "tags") if "tags" in features else None
        self.targets = Targets.encode(examples, tokens, tags, self.words)
        self.pictures = Folder(snapshot.images_root) if "picture" in features else None
        self.transform = transform
        if self.pictures and examples.images["path"].null_count:
            raise DataError(f"{store} was built with source.captions_only, so it knows no pictures")
        self.held: dict[str, Any] = {}
        self.readers: dict[str, TensorReader] = {}
        for name in (name for name in features if name not in ("tags", "picture")):
            kind, column = (_VECTORS | _TENSORS).get(name, ("regions", "boxes"))
            table = _table(snapshot, kind, feature_set)
            keys = examples.images[table.keyed_by].to_pylist()
            if name in _TENSORS:
                self.readers[name] = TensorReader(store, table, column, keys)
            elif name in _VECTORS:
                self.held[name] = read_vectors(store, table, column, keys)
            else:
                self.held[name] = _boxes(store, table, keys)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """A `DataLoader` asks for a batch at once, so that a row group is read once for it."""
        places = np.array([range(len(self))[index] for index in indices])
        arrays = {name: [values[place] for place in places] for name, values in self.held.items()}
        arrays |= {name: next(reader.stream([places])) for name, reader in self.readers.items()}
        return [
            self._text(place)
            | self._picture(place)
            | {name: torch.from_numpy(each[row].astype(np.float32)) for name, each in arrays.items()}
            for row, place in enumerate(places.tolist())
        ]

    def _picture(self, place: int) -> Item:
        """From the source, upright and in RGB, as the stages saw it."""
        if self.pictures is None:
            return {}
        path, key = (self.examples.images[name][place].as_py() for name in ("path", "key"))
        try:
            content = read_image(self.pictures, path)
            if key_of(content) != key:
                raise UnreadableError("the file has changed since this snapshot")
            picture = load_image(content)
        except UnreadableError as error:
            raise DataError(f"{self.pictures.path(path)}: {error}. Put it back, or build the store again") from None
        return {"picture": self.transform(picture) if self.transform else picture}

    def _text(self, place: int) -> Item:
        start, stop = self.examples.starts[place : place + 2].tolist()
        item = {
            "image_id": self.examples.images["image_id"][place].as_py(),
            "captions": self.examples.captions["raw"][start:stop].to_pylist(),
        }
        for name, ids in (("words", self.targets.words), ("tags", self.targets.tags)):
            if ids is not None:
                item[name] = [torch.from_numpy(ids[span].astype(np.int64)) for span in self.targets.spans(place)]
        return item


def collate(items: Sequence[Item]) -> Item:
    """For a `DataLoader`. `words` and `tags` get a row for each caption, and `owners` says whose image it is."""
    batch: Item = {name: [item[name] for item in items] for name in items[0]}
    for name in batch.keys() & {"words", "tags"}:
        batch[name] = pad_sequence([ids for each in batch[name] for ids in each], True, PADDING)
    for name in batch.keys() & {"regions", "boxes"}:
        counts = torch.tensor(list(map(len, batch[name])))
        batch["present"] = torch.arange(int(counts.max())) < counts[:, None]
    for name in batch.keys() & {*_VECTORS, *_TENSORS, "boxes"}:
        batch[name] = pad_sequence(batch[name], batch_first=True)
    if isinstance(items[0].get("picture"), torch.Tensor):
        batch["picture"] = torch.stack(batch["picture"])
    return batch | {"owners": torch.repeat_interleave(torch.tensor(list(map(len, batch["captions"]))))}


def _table(snapshot: Snapshot, kind: str, feature_set: str | None) -> Table:
    """As in training, a feature set's table where it has one, and the default where it has not."""
    if (
        feature_set
        and not {f"{each}_{feature_set}" for each in ("clip", "regions", "patches")} & snapshot.tables.keys()
    ):
        raise DataError(f"Snapshot {snapshot.number} has no feature set {feature_set}. See: capmill status")
    if kind == "image_concepts":
        table_of(snapshot, "concept_model")  # its error names the stage
    return snapshot.tables.get(f"{kind}_{feature_set}") or table_of(snapshot, kind)


def _boxes(store: Store, table: Table, keys: list[str]) -> list[np.ndarray]:
    boxes = shards.lookup(store.read(table, ["key", "boxes"]), pa.array(keys))["boxes"].combine_chunks()
    if boxes.null_count:
        raise DataError(f"{boxes.null_count:,} images have no boxes. Build or import their regions, or leave boxes out")
    return np.split(boxes.flatten().flatten().to_numpy().reshape(-1, 4), boxes.offsets.to_numpy()[1:-1])
