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

from ...models.errors import ModelError
from ...storage import shards
from ...storage.folder import Folder
from ...storage.images import UnreadableError, load_image, read_image
from ...storage.snapshots import Snapshot, Table
from ...storage.sql import query
from ...storage.store import Store
from ...training.settings import VocabularySettings
from ..build.step import Report, no_report
from ..stages.clip import ClipCaptions, ClipSettings
from .resemblance import resemblance
from .search import embedded_images

# CLIP proposes pairs: each picture's nearest in another split, and those almost as near. Their pixels decide.
_LEAST_COSINE = 0.8
_ALMOST = 0.02
_CANDIDATES = 3
_LEAST_COSINE_UNSEEN = 0.95  # decides instead where a file cannot be read
_BLOCK_CELLS = 2**24
_MOST_THREADS = 4
# For each pair of pictures that a limited audit may compare:
_PICTURES_SEARCHED = 10
_CAPTIONS_CHECKED = 100
_THE_REST = "`capmill audit` checks them all."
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


class _Pair(NamedTuple):
    one: dict[str, str]  # rows of `images`
    other: dict[str, str]
    cosine: float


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


def audit(
    store: Store, snapshot: Snapshot, settings: AuditSettings, report: Report = no_report, *, limit: int | None = None
) -> Audit:
    """A `limit` bounds the cost: it is the most pairs of pictures to compare, and the other checks scale with it."""
    found = Audit(list(_exact_duplicates(store.read(snapshot.tables["images"]))))
    if "clip" in snapshot.tables:
        images, embeddings = embedded_images(store, snapshot)
        pairs = _pairs(images, embeddings, limit, found.notes)
        found.duplicates += _near_duplicates(pairs, Folder(snapshot.images_root), settings, report, found.notes)
        if "caption_clip" in snapshot.tables:
            fits = _fits(store, snapshot, images, embeddings, limit, found.notes)
            found.misfits = _misfits(fits, snapshot.tables["caption_clip"], settings, found.notes)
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


def _pairs(images: pa.Table, embeddings: np.ndarray, limit: int | None, notes: list[str]) -> list[_Pair]:
    """Pictures of two splits whose embeddings are close, the closest first."""
    splits = images["split"].to_numpy()
    members = sorted((np.flatnonzero(splits == split) for split in sorted(set(splits))), key=len)
    most = limit and limit * _PICTURES_SEARCHED
    if most and any(len(smaller) > most for smaller in members[:-1]):
        notes.append(f"Near duplicates were looked for among {most:,} pictures of each smaller split. {_THE_REST}")
    rows = images.select(["image_id", "split", "key", "path"]).to_pylist()
    pairs = [
        _Pair(rows[one], rows[other], cosine)
        for smaller, larger in combinations(members, 2)
        for one, other, cosine in _nearest(embeddings, smaller[:most], larger)
        if rows[one]["key"] != rows[other]["key"]
    ]
    pairs.sort(key=lambda pair: -pair.cosine)
    if limit and len(pairs) > limit:
        notes.append(f"Of {len(pairs):,} pairs of similar pictures, the closest {limit:,} were compared. {_THE_REST}")
    return pairs[:limit]


def _near_duplicates(
    pairs: list[_Pair], pictures: Folder, settings: AuditSettings, report: Report, notes: list[str]
) -> list[Duplicate]:
    found = []
    unread = 0
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        scores = pool.map(lambda pair: _compare(pictures, pair.one["path"], pair.other["path"]), pairs)
        for done, ((one, other, cosine), score) in enumerate(zip(pairs, scores, strict=True), 1):
            names = one["image_id"], one["split"], other["image_id"], other["split"]
            if score is None:
                unread += 1
                if cosine >= _LEAST_COSINE_UNSEEN:
                    found.append(Duplicate("unconfirmed", cosine, *names))
            elif score >= settings.min_resemblance:
                found.append(Duplicate("near", score, *names))
            report("pairs", done, len(pairs))
    if unread:
        notes.append(_UNREAD.format(unread))
    return sorted(found, key=lambda duplicate: (duplicate.kind, -duplicate.score, duplicate))


def _compare(pictures: Folder, *paths: str) -> float | None:
    try:
        return resemblance(*(load_image(read_image(pictures, path)) for path in paths))
    except UnreadableError:
        return None


def _nearest(embeddings: np.ndarray, sought: np.ndarray, among: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Searches a block of pictures at a time, so that memory stays linear."""
    searched = embeddings[among]
    size = max(1, _BLOCK_CELLS // len(among))
    for block in np.split(sought, range(size, len(sought), size)):
        for one, cosines in zip(block.tolist(), embeddings[block] @ searched.T, strict=True):
            near = np.flatnonzero(cosines >= max(_LEAST_COSINE, cosines.max() - _ALMOST))
            for other in near[np.argsort(-cosines[near], kind="stable")[:_CANDIDATES]]:
                yield one, int(among[other]), float(cosines[other])


def _fits(
    store: Store, snapshot: Snapshot, images: pa.Table, embeddings: np.ndarray, limit: int | None, notes: list[str]
) -> Iterator[pa.Table]:
    """Captions with their cosine to their picture, a shard of caption embeddings at a time."""
    places = images.select(["image_id", "split"]).append_column("place", pa.array(np.arange(len(images))))
    captions = store.read(snapshot.tables["captions"]).join(places, "image_id", join_type="inner")
    checked = 0
    for shard in snapshot.tables["caption_clip"].shards:
        if limit and limit * _CAPTIONS_CHECKED <= checked < len(captions):
            notes.append(f"The fit of {checked:,} of the {len(captions):,} captions was checked. {_THE_REST}")
            return
        held = shards.read(store.root, shard.path)
        inside = captions.filter(pc.field("key").isin(held["key"]))
        if len(inside):
            said = shards.vectors(shards.lookup(held, inside["key"])["embedding"])
            fits = np.einsum("ij,ij->i", said, embeddings[inside["place"].to_numpy()])
            checked += len(inside)
            yield inside.append_column("fit", pa.array(fits))


def _misfits(fits: Iterator[pa.Table], embedded: Table, settings: AuditSettings, notes: list[str]) -> list[Misfit]:
    """A caption that CLIP cuts is not judged, since its fit is that of its beginning."""
    clip = ClipCaptions.that_made(embedded.made_by)
    found = []
    unjudged = 0
    for captions in fits:
        try:
            cut = clip.cuts(captions["raw"].to_pylist())
        except ModelError as error:
            notes.append(f"The captions' fit was not checked, for want of CLIP's tokeniser: {error}.")
            return []
        unjudged += int(cut.sum())
        for row in captions.filter(~cut & (captions["fit"].to_numpy() < settings.min_fit)).to_pylist():
            found.append(Misfit(row["caption_id"], row["image_id"], row["split"], row["fit"], row["raw"]))
    if unjudged:
        notes.append(
            f"CLIP reads only the first {clip.tokenizer.length} tokens of a caption, which cuts {unjudged:,}. "
            "Their fit was not judged."
        )
    return sorted(found, key=lambda misfit: (misfit.fit, misfit))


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
