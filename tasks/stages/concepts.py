"""Concepts: a model fitted on the train split and then kept, and a vector from it for every picture."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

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
from ..build.dataset import Dataset
from ..build.graph import Node
from ..build.jobs import Workers, in_batches
from ..build.step import ComputeSettings, unload
from ..build.summary import Work
from ..settings import differences, to_dict
from .clip import ClipCaptions

if TYPE_CHECKING:
    from ...models.concepts.fit import Lexicon
    from ..build.build import Build
    from ..build.draft import Draft

MODEL, MEMBERS, VECTORS = "concept_model", "concept_members", "image_concepts"
_NOT_FITTED = -2
_LEFT_TRAIN = "images that it was fitted on have left the train split"
_NO_RECORD = "the store does not record what it was fitted on"
_SHARD_ROWS = 32768


@dataclass(frozen=True)
class ConceptSettings:
    min_cluster_size: int | None = None  # unless set, it grows with the square root of the number of images
    selection: Literal["leaf", "eom"] = "leaf"  # eom, the Concept library's, puts most images in one concept
    use_captions: bool = False  # lets train captions shape the clusters, as well as name them
    representation: Literal["bertopic", "concept"] = "bertopic"  # whose way of choosing exemplars and keywords
    sample: int | None = 40_000  # the most train images to fit on; with none, all of them
    seed: int = 0
    max_drift: float = 0.25  # the share of train that may change before the model is fitted again

    def __post_init__(self) -> None:
        if self.sample is not None and self.sample < 1:
            raise ValueError("sample must be 1 or more")
        if self.min_cluster_size is not None and self.min_cluster_size < 2:
            raise ValueError("min_cluster_size must be 2 or more")


class Concepts(Node):
    name = "concepts"
    reads = ("images", "captions", "tokens", "clip", "caption_clip")
    fills = (MODEL, MEMBERS, VECTORS)

    def run(self, build: "Build", draft: "Draft", workers: Workers) -> None:
        """Keeps the model unless there is a reason to fit it, and gives each picture that lacks one its vector."""
        store, request, tables, dataset = build.store, build.request, draft.tables, draft.dataset
        settings, keys = request.recipe.concepts, dataset.images["key"]
        if draft.discard_damaged([MODEL, MEMBERS]):
            drift, why = 0.0, "the model is damaged"
        else:
            drift, why = review(build, dataset, made_by(settings, tables["clip"].made_by), settings.max_drift)
        if why := "it was asked for" if request.refit_concepts else why:
            count = len(train_keys(dataset))
            draft.work[MODEL] = Work(MODEL, count, 0, why)
            if request.dry_run:
                draft.work[VECTORS] = Work(VECTORS, len(keys.unique()), 0, "the model is new")
                return
            unload()
            workers.report(self.name, 0, count)
            tables |= fit(build, draft)
            workers.report(self.name, count, count)
        else:
            tables |= {name: build.published[name] for name in (MODEL, MEMBERS)}
            if drift:
                draft.notes.append(
                    f"Concept drift: {drift:.1%} of train has changed since the model was fitted. "
                    f"It is fitted again past {settings.max_drift:.0%}, or with --refit-concepts."
                )
        makers = {"model": tables[MODEL].shards[0].path, "clip": tables["clip"].made_by}
        folder = f"shards/{VECTORS}/{fingerprint(makers)}"
        missing = draft.start(VECTORS, VECTORS, folder, makers, keys)
        if missing and not request.dry_run:
            draft.extend(VECTORS, assign(store, tables, missing, folder))

    def contradiction(self, build: "Build", dataset: Dataset, tables: Mapping[str, Table]) -> str | None:
        if not _has_its_record(tables):
            return _NO_RECORD
        if "clip" in tables and tables[MODEL].made_by["clip"] != tables["clip"].made_by:
            return "it was fitted on other CLIP features"
        if build.damaged([MEMBERS]):
            return "the list of images that it was fitted on is damaged"
        return _LEFT_TRAIN if _has_seen_held_out(build, dataset) else None


def made_by(settings: ConceptSettings, clip_made_by: dict) -> dict:
    return {
        "settings": {k: v for k, v in to_dict(settings).items() if k != "max_drift"},
        "clip": clip_made_by,
    }


def train_keys(dataset: Dataset) -> list[str]:
    return sorted(set(dataset.images.filter(pc.field("split") == "train")["key"].to_pylist()))


def review(build: "Build", dataset: Dataset, wanted: dict, max_drift: float) -> tuple[float, str | None]:
    """The share of train that has changed since the model was fitted, and why it must be fitted now, if it must."""
    if MODEL not in build.published:
        return 0.0, "there is no model yet"
    if not _has_its_record(build.published):
        return 0.0, _NO_RECORD
    recorded = build.published[MODEL].made_by
    settings = {"representation": "bertopic"} | recorded.get("settings", {})  # format 1 had no other
    if changed := differences(recorded | {"settings": settings}, wanted):
        return 0.0, "; ".join(changed)
    fitted, train = _fitted_keys(build), set(train_keys(dataset))
    drift = len(fitted ^ train) / len(fitted | train)
    if _has_seen_held_out(build, dataset):
        return drift, _LEFT_TRAIN
    return drift, f"{drift:.0%} of train has changed" if drift > max_drift else None


def _has_its_record(tables: Mapping[str, Table]) -> bool:
    return MODEL in tables and MEMBERS in tables and "clip" in tables[MODEL].made_by


def _fitted_keys(build: "Build") -> set[str]:
    return set(build.store.read(build.published[MEMBERS], ["key"])["key"].to_pylist())


def _has_seen_held_out(build: "Build", dataset: Dataset) -> bool:
    """By their bytes or, since a picture may be saved again before it moves, by their names."""
    if not (_fitted_keys(build) - set(train_keys(dataset))).isdisjoint(dataset.images["key"].to_pylist()):
        return True
    if build.damaged(["images"]):
        return False
    in_train = pc.field("split") == "train"
    were_train = build.store.read(build.published["images"]).filter(in_train)["image_id"]
    return bool(len(dataset.images.filter(~in_train & among("image_id", were_train))))


def fit(build: "Build", draft: "Draft") -> dict[str, Table]:
    from ...models.concepts.fit import fit_concepts

    store, recipe = build.store, build.request.recipe
    tables, dataset = draft.tables, draft.dataset
    settings = recipe.concepts
    train = train_keys(dataset)
    if not train:
        raise DataError("Concepts are fitted on the train split, which is empty. Check the split lists")
    keys = train[: settings.sample]  # keys are hashes, so this is a fair sample
    embeddings = read_vectors(store, tables["clip"], "embedding", keys)
    owner, caption_keys = _train_captions(dataset, keys)
    tokens_of: list[list[str]] = [[] for _ in keys]
    for index, tokens in zip(owner, lookup(store.read(tables["tokens"]), caption_keys)["tokens"], strict=True):
        tokens_of[index] += tokens.as_py()
    if settings.representation == "concept":
        words = _lexicon(tokens_of, tables["caption_clip"], recipe.compute, width=embeddings.shape[1])
    else:
        words = [" ".join(tokens) for tokens in tokens_of]
    points = None
    if settings.use_captions and len(owner):
        said = np.zeros_like(embeddings)
        np.add.at(said, owner, read_vectors(store, tables["caption_clip"], "embedding", caption_keys))
        points = _unit(embeddings + _unit(said))
    found = fit_concepts(
        embeddings,
        words,
        points=points,
        min_cluster_size=settings.min_cluster_size,
        selection=settings.selection,
        seed=settings.seed,
    )
    if settings.min_cluster_size and not found.by_density:
        draft.notes.append(
            f"HDBSCAN found no two clusters of {settings.min_cluster_size} or more among {len(keys):,} train pictures, "
            "so k-means made the concepts. For smaller clusters, lower concepts.min_cluster_size."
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


def _lexicon(tokens_of: list[list[str]], caption_clip: Table, compute: ComputeSettings, width: int) -> "Lexicon":
    """Each word of two characters or more, embedded by the model that embedded the captions."""
    from ...models.concepts.fit import Lexicon

    words = sorted({token for tokens in tokens_of for token in tokens if len(token) > 1})
    if not words:
        return Lexicon([], np.zeros((0, width), np.float32))
    if compute.cluster:  # the device that was named is the workers', and this machine may have none
        compute = ComputeSettings(device="cpu")
    embeddings = ClipCaptions.that_made(caption_clip.made_by).embed_texts(words, compute)
    unload()
    return Lexicon(words, embeddings)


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
