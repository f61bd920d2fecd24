"""Concepts: a model fitted on the train split and then kept, and a vector from it for every picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from ...models.concepts.vectors import concept_vectors
from ...storage import shards
from ...storage.errors import DataError
from ...storage.features import read_vectors
from ...storage.keys import fingerprint
from ...storage.shards import Shard, among, lookup, to_table, vectors
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.draft import Draft
from ..build.jobs import in_batches
from ..build.summary import Work
from ..settings import differences, to_dict
from .ingest import Dataset

MODEL, MEMBERS, VECTORS = "concept_model", "concept_members", "image_concepts"
_NOT_FITTED = -2
_SHARD_ROWS = 32768


@dataclass(frozen=True)
class ConceptSettings:
    min_cluster_size: int | None = None  # unless set, it grows with the square root of the number of images
    selection: Literal["leaf", "eom"] = "leaf"  # eom, the Concept library's, puts most images in one concept
    use_captions: bool = False  # lets train captions shape the clusters, as well as name them
    sample: int = 40_000  # the most train images to fit on
    seed: int = 0
    max_drift: float = 0.25  # the share of train that may change before the model is fitted again

    def __post_init__(self) -> None:
        if self.sample < 1 or (self.min_cluster_size is not None and self.min_cluster_size < 2):
            raise ValueError("sample must be 1 or more, and min_cluster_size 2 or more")


def update(draft: Draft, dataset: Dataset, settings: ConceptSettings, refit: bool) -> None:
    """Keeps the model unless there is a reason to fit it, and gives each picture that lacks one its vector."""
    store, tables, keys = draft.store, draft.tables, set(dataset.images["key"].to_pylist())
    if draft.discard_damaged([MODEL, MEMBERS]):
        drift, why = 0.0, "the model is damaged"
    else:
        drift, why = review(store, tables, dataset, made_by(settings, tables["clip"].made_by), settings.max_drift)
    if why := "it was asked for" if refit else why:
        draft.account(Work(MODEL, len(train_keys(dataset)), 0, why))
        if draft.dry_run:
            draft.account(Work(VECTORS, len(keys), 0, "the model is new"))
            return
        tables |= fit(store, tables, dataset, settings)
    elif drift:
        draft.notes.append(
            f"Concept drift: {drift:.1%} of train has changed since the model was fitted. "
            f"It is fitted again past {settings.max_drift:.0%}, or with --refit-concepts."
        )
    makers = {"model": tables[MODEL].shards[0].path, "clip": tables["clip"].made_by}
    folder = f"shards/{VECTORS}/{fingerprint(makers)}"
    missing = draft.start(VECTORS, VECTORS, folder, makers, keys)
    if missing and not draft.dry_run:
        draft.extend(VECTORS, assign(store, tables, missing, folder))


def made_by(settings: ConceptSettings, clip_made_by: dict) -> dict:
    return {
        "settings": {k: v for k, v in to_dict(settings).items() if k != "max_drift"},
        "clip": clip_made_by,
    }


def train_keys(dataset: Dataset) -> list[str]:
    return sorted(set(dataset.images.filter(pc.field("split") == "train")["key"].to_pylist()))


def review(
    store: Store, tables: dict[str, Table], dataset: Dataset, wanted: dict, max_drift: float
) -> tuple[float, str | None]:
    """The share of train that has changed since the model was fitted, and why it must be fitted now, if it must."""
    if MODEL not in tables:
        return 0.0, "there is no model yet"
    if changed := differences(tables[MODEL].made_by, wanted):
        return 0.0, "; ".join(changed)
    fitted, train = set(store.read(tables[MEMBERS], ["key"])["key"].to_pylist()), set(train_keys(dataset))
    drift = len(fitted ^ train) / len(fitted | train)
    if not (fitted - train).isdisjoint(dataset.images["key"].to_pylist()):
        return drift, "images that it was fitted on have left the train split"
    return drift, f"{drift:.0%} of train has changed" if drift > max_drift else None


def fit(store: Store, tables: dict[str, Table], dataset: Dataset, settings: ConceptSettings) -> dict[str, Table]:
    from ...models.concepts.fit import fit_concepts

    train = train_keys(dataset)
    if not train:
        raise DataError("Concepts are fitted on the train split, which is empty. Check the split lists")
    keys = train[: settings.sample]  # keys are hashes, so this is a fair sample
    embeddings = read_vectors(store, tables["clip"], "embedding", keys)
    owner, caption_keys = _train_captions(dataset, keys)
    words: list[list[str]] = [[] for _ in keys]
    for index, tokens in zip(owner, lookup(store.read(tables["tokens"]), caption_keys)["tokens"], strict=True):
        words[index].append(" ".join(tokens.as_py()))
    points = None
    if settings.use_captions and len(owner):
        said = np.zeros_like(embeddings)
        np.add.at(said, owner, read_vectors(store, tables["caption_clip"], "embedding", caption_keys))
        points = _unit(embeddings + _unit(said))
    found = fit_concepts(
        embeddings,
        [" ".join(captions) for captions in words],
        points=points,
        min_cluster_size=settings.min_cluster_size,
        selection=settings.selection,
        seed=settings.seed,
    )
    model = {
        "concept_id": range(len(found.matrix)),
        "keywords": found.keywords,
        "exemplars": [[keys[index] for index in chosen] for chosen in found.exemplars],
        "weights": found.matrix,
    }
    members = {"key": train, "cluster": found.clusters.tolist() + [_NOT_FITTED] * (len(train) - len(keys))}
    written = store.write_table(MODEL, to_table(MODEL, model))
    return {
        MODEL: Table(MODEL, written.shards, made_by(settings, tables["clip"].made_by)),
        MEMBERS: store.write_table(MEMBERS, to_table(MEMBERS, members)),
    }


def assign(store: Store, tables: dict[str, Table], keys: set[str], folder: str) -> Iterator[Shard]:
    """Writes the concept vectors of these pictures."""
    matrix = vectors(store.read(tables[MODEL], ["weights"])["weights"])
    for batch in in_batches(sorted(keys), _SHARD_ROWS):
        weights = concept_vectors(read_vectors(store, tables["clip"], "embedding", batch), matrix)
        table = to_table(VECTORS, {"key": batch, "concept_id": weights.argmax(1), "vector": weights})
        yield shards.write_shard(store.root, folder, table)


def _train_captions(dataset: Dataset, keys: list[str]) -> tuple[np.ndarray, list[str]]:
    """For each caption of these train pictures: its picture's place among them, and its own key."""
    place = {key: index for index, key in enumerate(keys)}
    train = dataset.images.filter((pc.field("split") == "train") & pc.field("key").isin(keys))
    captions = dataset.captions.filter(among("image_id", train["image_id"]))
    owners = lookup(train, captions["image_id"], on="image_id")["key"].to_pylist()
    return np.array([place[key] for key in owners], int), captions["key"].to_pylist()


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
