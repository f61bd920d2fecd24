"""Captions a split with a run, scores the captions, and stores both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from ... import metrics
from ...models.captioners.vocabulary import END, sentence
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.features import MissingFeaturesError, read_vectors
from ...storage.keys import fingerprint
from ...storage.shards import among
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ..build.step import ComputeSettings, Report, no_report
from ..settings import to_dict
from ..stages.clip import ClipImages
from .evaluations import Evaluation, save_evaluation
from .rerank import Reranker
from .stored import StoredRun, coco_caveat, decoding_settings, ensemble, home_of

SPLITS = ("val", "test", "unassigned")
_COLUMNS = {"CIDEr": "cider", "BLEU-4": "bleu_4", "ROUGE-L": "rouge_l", "METEOR": "meteor", "SPICE": "spice"}


@dataclass(frozen=True)
class EvaluateRequest:
    run: str  # a name or a folder; several joined by commas are an ensemble
    store: Store | None
    split: str = "val"
    checkpoint: str = "best"
    metrics: Sequence[str] = metrics.DEFAULT_METRICS
    changes: Mapping[str, Any] = field(default_factory=dict)
    on: Store | None = None  # the store whose latest images are captioned, if not the run's own
    skip_trained: bool = False


def evaluate(request: EvaluateRequest, report: Report = no_report) -> Evaluation:
    from ...training.predict import predict

    metrics.check_available(request.metrics)
    members = ensemble(request.run, request.store)
    first, name = members[0], ",".join(member.run.name for member in members)
    decode, compute = decoding_settings(first, request.changes)
    store, snapshot, own = _data_for(request, first)
    examples, caveats = _examples(request, members, store, snapshot, own)
    hardware, done = compute.hardware(), 0

    def advance(count: int) -> None:
        nonlocal done
        report("captions", done := done + count, len(examples))

    models = [(m.model(hardware, request.checkpoint), m.loader_in(store, snapshot, examples.images)) for m in members]
    rerank = Reranker(first, compute) if decode.rerank else None
    found = predict(models, decode, rerank=rerank, advance=advance)
    best = [found[place].candidates[0].words for place in range(len(examples))]
    captions = [sentence(words, first.words) for words in best]
    scored = metrics.score(captions, examples.references(), request.metrics)
    trained_on = Examples.read(store, snapshot, ["train"]).captions["raw"].to_pylist()
    scores = scored.corpus | metrics.describe(captions, trained_on, [END not in words for words in best])
    per_image = {column: scored.per_image[key] for key, column in _COLUMNS.items() if key in scored.per_image}
    if (similarity := _clip_scores(store, snapshot, examples, captions, compute)) is not None:
        per_image["clip_score"], scores["CLIPScore"] = similarity, float(similarity.mean())
    caveats += ["CLIP reranked these captions, which flatters their CLIPScore."] if rerank else []
    details = {
        "checkpoint": ",".join(m.run.checkpoint(request.checkpoint).removesuffix(".safetensors") for m in members),
        "other_store": None if own else str(store),
        "snapshot": snapshot.number,
        "images": len(examples),
        "signature": scored.signature,
    }
    evaluation = Evaluation(
        fingerprint([name, request.split, details, to_dict(decode)]),
        name,
        request.split,
        scores,
        scored.signature,
        caveats,
        examples.images["image_id"].to_pylist(),
        captions,
    )
    save_evaluation(first.run, evaluation, details, decode, per_image)
    return evaluation


def _data_for(request: EvaluateRequest, first: StoredRun) -> tuple[Store, Snapshot, bool]:
    """The images to caption, and whether they are those of the snapshot that the run pinned."""
    home = home_of(first.run)
    store = request.on or request.store or home
    if store is None:
        raise DataError(f"{first.run.folder} is in no store. Name one that has images to caption, with --store")
    own = store == home and request.on is None
    return store, store.snapshot(first.record.snapshot if own else None), own


def _examples(
    request: EvaluateRequest, members: list[StoredRun], store: Store, snapshot: Snapshot, own: bool
) -> tuple[Examples, list[str]]:
    if request.split not in SPLITS:
        raise DataError(f"--split is {request.split!r}. Use val or test")
    examples, caveats = Examples.read(store, snapshot, [request.split]), []
    seen = pc.scalar(False)
    for trained in (member.run.table("trained") for member in members):
        seen |= among("key", trained["key"])
        if snapshot.coco:  # COCO's ids name the same photographs in every store, however they were saved
            seen |= among("image_id", trained.filter(pc.field("coco"))["image_id"])
    overlap = examples.images.filter(seen)
    if len(overlap):
        found = f"{len(overlap):,} of the {len(examples):,} {request.split} images were trained on"
        if request.skip_trained:
            examples = Examples.of(examples.images.filter(~seen), examples.captions)
            caveats.append(f"{found}, and are left out.")
        elif own and len(members) == 1 and not members[0].record.parent:
            # The source's own split has one photograph on both sides. Refusing it would refuse a standard split.
            caveats.append(f"{found}: the source has copies of them in train. --skip-trained leaves them out.")
        else:
            example = overlap["file_name"][0].as_py()
            raise DataError(f"{found}, such as {example}, so the scores would flatter. Add --skip-trained")
    if not len(examples):
        raise DataError(f"{store} has no captioned {request.split} images to evaluate on")
    caveats += dict.fromkeys(filter(None, (coco_caveat(member.record.features, snapshot) for member in members)))
    if own and request.split == "val" and request.checkpoint != "last":
        caveats.append("The val split also chose this checkpoint.")
    return examples, caveats


def _clip_scores(
    store: Store, snapshot: Snapshot, examples: Examples, captions: list[str], compute: ComputeSettings
) -> Any:
    """From the stored image embeddings, where the snapshot has them all."""
    if "clip" not in snapshot.tables:
        return None
    try:
        images = read_vectors(store, snapshot.tables["clip"], "embedding", examples.keys)
    except MissingFeaturesError:
        return None
    step = ClipImages.that_made(snapshot.tables["clip"].made_by)
    return metrics.clip_score(images, step.embed_texts([metrics.CLIP_PREFIX + text for text in captions], compute))
