"""Finds what spoils experiments: pictures in two splits, captions that do not fit, and unknown words."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...storage import shards
from ...storage.folder import Folder
from ...storage.images import UnreadableError, load_image, read_image
from ...storage.snapshots import Snapshot, Table
from ...storage.sql import query
from ...storage.store import Store
from ...training.settings import VocabularySettings
from ..build.step import Report, no_report
from ..stages.clip import ClipSettings
from .resemblance import resemblance
from .search import embedded_images

# CLIP proposes pairs: each picture's nearest in another split, and those almost as near. Their pixels decide.
_LEAST_COSINE, _ALMOST, _CANDIDATES = 0.8, 0.02, 3
_LEAST_COSINE_UNSEEN = 0.95  # decides instead where a file cannot be read
_BLOCK_CELLS, _MOST_THREADS = 2**24, 4
_UNREAD = (
    "{:,} pairs of similar pictures could not be compared, because a file cannot be read. Only the closest are listed, "
    "as unconfirmed. If the dataset has moved, build again from its new place."
)

_WORDS = """
WITH uses AS (
    SELECT split, token, count(*) AS uses
    FROM (SELECT split, unnest(tokens) AS token FROM captions JOIN images USING (image_id)) GROUP BY ALL
), judged AS (
    SELECT uses.*, coalesce(count, 0) AS known FROM uses LEFT JOIN vocabulary USING (token)
)
SELECT split, sum(uses)::BIGINT AS words, coalesce(sum(uses) FILTER (known < $least), 0)::BIGINT AS outside,
    outside / words AS share, coalesce(sum(uses) FILTER (known = 0), 0)::BIGINT AS unseen,
    coalesce(list(token ORDER BY uses DESC, token) FILTER (known < $least), [])[:10] AS commonest
FROM judged GROUP BY split ORDER BY words DESC, split"""


@dataclass(frozen=True)
class AuditSettings:
    min_resemblance: float = 0.8  # of two pictures' edges, for a near duplicate
    min_fit: float = 0.2  # the cosine between a caption and its picture; chosen for OpenAI's ViT-B/32
    min_count: int = VocabularySettings.min_count

    def __post_init__(self) -> None:
        if not (0 < self.min_resemblance <= 1 and -1 <= self.min_fit <= 1 and self.min_count >= 1):
            raise ValueError("min_resemblance must be above 0 and up to 1, min_fit from -1 to 1, min_count 1 or more")


class Duplicate(NamedTuple):
    kind: Literal["exact", "near", "unconfirmed"]
    score: float  # 1, the resemblance of their edges, or the cosine of their embeddings
    image_id: str
    split: str
    other_id: str
    other_split: str


class Misfit(NamedTuple):
    caption_id: str
    image_id: str
    split: str
    fit: float
    caption: str


class Coverage(NamedTuple):
    split: str
    words: int
    outside: int  # of those, how many are too rare in train for the vocabulary
    share: float
    unseen: int  # and how many are not in train at all
    commonest: list[str]


@dataclass
class Audit:
    """Each list has its surest or largest entry first. `notes` say what could not be checked."""

    duplicates: list[Duplicate] = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)
    vocabulary: list[Coverage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def audit(store: Store, snapshot: Snapshot, settings: AuditSettings, report: Report = no_report) -> Audit:
    found = Audit(list(_exact_duplicates(store.read(snapshot.tables["images"]))))
    if "clip" in snapshot.tables:
        images, embeddings = embedded_images(store, snapshot)
        near, unread = _near_duplicates(images, embeddings, Folder(snapshot.images_root), settings, report)
        found.duplicates += near
        found.notes += [_UNREAD.format(unread)] if unread else []
        found.misfits = sorted(_misfits(store, snapshot, images, embeddings, settings), key=lambda m: (m.fit, m))
    if "tokens" in snapshot.tables:
        rows = query(store, _WORDS, {"least": settings.min_count}, snapshot.number).to_pylist()
        found.vocabulary = [Coverage(**row) for row in rows]
    found.notes += _notes(store, snapshot, settings)
    return found


def _exact_duplicates(images: pa.Table) -> Iterator[Duplicate]:
    """Each copy outside the split that comes first, train if it has one, against a copy inside it."""
    copies = defaultdict(list)
    for key, image_id, split in zip(*images.select(["key", "image_id", "split"]).to_pydict().values(), strict=True):
        copies[key].append((image_id, split))
    for group in copies.values():
        first = min(group, key=lambda copy: (copy[1] != "train", copy[1], copy[0]))
        yield from (Duplicate("exact", 1.0, *copy, *first) for copy in group if copy[1] != first[1])


def _near_duplicates(
    images: pa.Table, embeddings: np.ndarray, pictures: Folder, settings: AuditSettings, report: Report
) -> tuple[list[Duplicate], int]:
    """Also returns how many pairs had a file that could not be read."""
    rows, found, unread = images.select(["image_id", "split", "key", "path"]).to_pylist(), [], 0
    pairs = [(rows[a], rows[b], cosine) for a, b, cosine in _candidates(embeddings, images["split"].to_numpy())]
    pairs = [(one, other, cosine) for one, other, cosine in pairs if one["key"] != other["key"]]
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        scores = pool.map(lambda pair: _compare(pictures, pair[0]["path"], pair[1]["path"]), pairs)
        for done, ((one, other, cosine), score) in enumerate(zip(pairs, scores, strict=True), 1):
            names = one["image_id"], one["split"], other["image_id"], other["split"]
            if score is None:
                unread += 1
                if cosine >= _LEAST_COSINE_UNSEEN:
                    found.append(Duplicate("unconfirmed", cosine, *names))
            elif score >= settings.min_resemblance:
                found.append(Duplicate("near", score, *names))
            report("pairs", done, len(pairs))
    return sorted(found, key=lambda duplicate: (duplicate.kind, -duplicate.score, duplicate)), unread


def _compare(pictures: Folder, *paths: str) -> float | None:
    try:
        return resemblance(*(load_image(read_image(pictures, path)) for path in paths))
    except UnreadableError:
        return None


def _candidates(embeddings: np.ndarray, splits: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """The smaller of each two splits is searched for in the larger, a block at a time, so memory stays linear."""
    members = sorted((np.flatnonzero(splits == split) for split in sorted(set(splits))), key=len)
    for smaller, larger in combinations(members, 2):
        among, size = embeddings[larger], max(1, _BLOCK_CELLS // len(larger))
        for block in np.split(smaller, range(size, len(smaller), size)):
            for one, cosines in zip(block.tolist(), embeddings[block] @ among.T, strict=True):
                near = np.flatnonzero(cosines >= max(_LEAST_COSINE, cosines.max() - _ALMOST))
                for other in near[np.argsort(-cosines[near], kind="stable")[:_CANDIDATES]]:
                    yield one, int(larger[other]), float(cosines[other])


def _misfits(
    store: Store, snapshot: Snapshot, images: pa.Table, embeddings: np.ndarray, settings: AuditSettings
) -> Iterator[Misfit]:
    """A shard of caption embeddings at a time."""
    places = images.select(["image_id", "split"]).append_column("place", pa.array(np.arange(len(images))))
    captions = store.read(snapshot.tables["captions"]).join(places, "image_id", join_type="inner")
    for shard in snapshot.tables["caption_clip"].shards if "caption_clip" in snapshot.tables else ():
        held = shards.read(store.root, shard.path)
        inside = captions.filter(pc.field("key").isin(held["key"]))
        if len(inside):
            said = shards.vectors(shards.lookup(held, inside["key"])["embedding"])
            fits = np.einsum("ij,ij->i", said, embeddings[inside["place"].to_numpy()])
            for row in inside.append_column("fit", pa.array(fits)).filter(fits < settings.min_fit).to_pylist():
                yield Misfit(row["caption_id"], row["image_id"], row["split"], row["fit"], row["raw"])


def _notes(store: Store, snapshot: Snapshot, settings: AuditSettings) -> Iterator[str]:
    tables, usual_fit = snapshot.tables, settings.min_fit == AuditSettings.min_fit
    if "clip" not in tables:
        yield "Near duplicates were not looked for. That needs a build with --stages clip."
    elif tables["clip"].made_by["settings"]["model"] != ClipSettings.model and usual_fit:
        yield f"min_fit was chosen for {ClipSettings.model}, and this store has another CLIP. Set one that suits it."
    keys = store.read(tables["captions"], ["key"])["key"]
    if not len(keys):
        yield "The store has no captions, so only its pictures were checked."
    for name, check, stage in (("caption_clip", "fit", "clip"), ("tokens", "vocabulary", "clean")):
        held = store.read(tables.get(name, Table(name, ())), ["key"])
        if missing := shards.lookup(held, keys)["key"].null_count:
            yield f"{missing:,} captions were not checked for their {check}. That needs a build with --stages {stage}."
