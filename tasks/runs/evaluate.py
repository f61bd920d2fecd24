"""Captions a split with a run, scores the captions, and stores both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ... import metrics
from ...models.captioners.settings import DecodeSettings
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.keys import fingerprint
from ...storage.store import Store
from ..build.step import ComputeSettings, Report, no_report
from ..settings import to_dict
from .evaluations import Evaluation, save_evaluation
from .family import Writer, family_of
from .needs import held_out_in_concepts
from .scoring import score_captions
from .selection import pictures_with, select
from .stored import Split, StoredRun, coco_caveat, decoding_settings, ensemble, home_of
from .trained import recognise, same_files, trained_marks

SPLITS = ("val", "test", "unassigned")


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
    where: str | None = None  # an SQL condition that chooses among the split's pictures

    @property
    def condition(self) -> str | None:
        return (self.where or "").strip() or None


def evaluate(request: EvaluateRequest, report: Report = no_report) -> Evaluation:
    metrics.check_available(request.metrics)
    members = ensemble(request.run, request.store)
    name = ",".join(member.run.name for member in members)
    decode, compute = decoding_settings(members[0], request.changes)
    held_out, own = _chosen_pictures(request, members[0])
    held_out, caveats = _without_trained(request, members, held_out, own)
    caveats += _caveats(request, members, held_out, own)
    examples = held_out.examples
    features = [member.features_in(held_out.store, held_out.snapshot, examples.images) for member in members]
    writer, loaded = _load(members, request.checkpoint, decode, compute)
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report("captions", done, len(examples))

    written = writer.write(features, advance)
    trained_on = [member.train for member in members if member.train]
    if len(trained_on) < len(members):
        trained_on = []
    floors = writer.floors(features) if "cider" in request.metrics else {}
    scored = score_captions(written, held_out, trained_on, request.metrics, compute, floors)
    details = loaded | {
        "other_store": None if own else str(held_out.store),
        "snapshot": held_out.snapshot.number,
        "condition": request.condition,
        "images": len(examples),
        "signature": scored.signature,
    }
    evaluation = Evaluation(
        evaluation_id=fingerprint([name, request.split, details, to_dict(decode)]),
        run=name,
        split=request.split,
        scores=scored.scores,
        signature=scored.signature,
        caveats=caveats + scored.caveats,
        image_ids=examples.images["image_id"].to_pylist(),
        captions=[each.text for each in written],
    )
    save_evaluation(members[0].run, evaluation, details, decode, scored.per_image)
    return evaluation


def _load(
    members: list[StoredRun], checkpoint: str, decode: DecodeSettings, compute: ComputeSettings
) -> tuple[Writer, dict[str, str]]:
    """The writer, and which weights it has. A run that is still training may replace them at any moment."""

    def on_disk() -> dict[str, str]:
        files = [(member.run, member.run.checkpoint(checkpoint)) for member in members]
        return {
            "checkpoint": ",".join(file.removesuffix(".safetensors") for _, file in files),
            "weights": ",".join(run.checksum(file) for run, file in files),
        }

    while True:
        before = on_disk()
        writer = family_of(members[0].record.model).writer(members, checkpoint, decode, compute)
        if on_disk() == before:
            return writer, before


def _chosen_pictures(request: EvaluateRequest, first: StoredRun) -> tuple[Split, bool]:
    """The pictures to caption, and whether they are of the snapshot that the run pinned."""
    if request.split not in SPLITS:
        raise DataError(f"--split is {request.split!r}. Use val or test")
    home = home_of(first.run)
    store = request.on or request.store or home
    if store is None:
        raise DataError(f"{first.run.folder} is in no store. Name one that has images to caption, with --store")
    own = store == home and request.on is None and first.train is not None
    split = Split.read(store, store.snapshot(first.record.snapshot if own else None), request.split)
    if not len(split.examples):
        raise DataError(f"{store} has no captioned {request.split} images to evaluate on")
    if request.condition:
        split = replace(split, examples=pictures_with(split.examples, select(store, split.snapshot, request.condition)))
        if not len(split.examples):
            raise DataError(f"No captioned {request.split} image meets the condition of --where")
    return split, own


def _without_trained(
    request: EvaluateRequest, members: list[StoredRun], split: Split, own: bool
) -> tuple[Split, list[str]]:
    """Refuses pictures that any member trained on, or leaves them out if asked to."""
    examples, caveats = split.examples, []
    # Then whatever is on both sides is the source's doing, and refusing it would refuse a standard split.
    is_sources_split = own and all(_learnt_only_from(member, split) for member in members)
    if is_sources_split:
        seen = np.any([same_files(member.run.table("trained"), split) for member in members], axis=0)
    else:
        seen, doubtful = recognise(pa.concat_tables([trained_marks(member) for member in members]), split)
        if doubtful.any():
            caveats.append(
                f"{doubtful.sum():,} images have the names of trained pictures, and could not be compared with them. "
                "If they are the same pictures, the scores flatter."
            )
    if not seen.any():
        return split, caveats
    found = f"{seen.sum():,} of the {len(examples):,} {request.split} images were trained on"
    if request.skip_trained and seen.all():
        raise DataError(f"{found}, so none is left to evaluate on")
    if request.skip_trained:
        rest = Examples.of(examples.images.filter(pa.array(~seen)), examples.captions)
        return replace(split, examples=rest), [*caveats, f"{found}, and are left out."]
    if is_sources_split:
        return split, [f"{found}: the source has copies of them in train. --skip-trained leaves them out."]
    example = examples.images["file_name"][int(seen.argmax())].as_py()
    raise DataError(f"{found}, such as {example}, so the scores would flatter. Add --skip-trained")


def _learnt_only_from(member: StoredRun, split: Split) -> bool:
    train = member.train
    if member.record.parent or train is None:
        return False
    return (train.store, train.snapshot.number) == (split.store, split.snapshot.number)


def _caveats(request: EvaluateRequest, members: list[StoredRun], split: Split, own: bool) -> list[str]:
    caveats = [f"Only the images where {request.condition} are scored."] if request.condition else []
    for member in members:
        caveats += [coco_caveat(member.record.features, split.snapshot), *family_of(member.record.model).caveats]
        train = member.train
        if member.record.concepts and train and not member.record.parent:
            count = held_out_in_concepts(train.store, train.snapshot)
            caveats += [f"The run's concepts were fitted on {count:,} pictures outside its train split."] * bool(count)
    if own and request.split == "val" and request.checkpoint != "last":
        caveats.append("The val split also chose this checkpoint.")
    return list(dict.fromkeys(filter(None, caveats)))
