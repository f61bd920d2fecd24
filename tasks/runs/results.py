"""Adds another system's captions to a store. They are kept as a run that has evaluations and no model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ... import metrics
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.keys import fingerprint
from ...storage.runs import IMPORTED, Run, RunRecord
from ...storage.shards import among, from_rows
from ...storage.snapshots import Snapshot
from ...storage.store import Store, now
from ..build.step import ComputeSettings
from .compare import stored_references
from .evaluate import SPLITS
from .evaluations import Evaluation, save_evaluation
from .family import Written
from .scoring import score_captions
from .stored import LATEST, Split

_MADE_ELSEWHERE = "These captions were made elsewhere, by a system that may have trained on these images."


class Added(NamedTuple):
    evaluations: list[Evaluation]  # one for each split that the captions are of
    notes: list[str]


def add_results(paths: Sequence[Path], store: Store, name: str) -> Added:
    """Scores the captions against the latest snapshot. A name that is taken is never replaced."""
    snapshot = store.snapshot()
    run = store.place_for_run(name)
    _check_is_free(run)
    captions, notes = _captions_by_image(paths, store, snapshot)
    splits = {split: Split.read(store, snapshot, split) for split in SPLITS}
    covered = {split: _covered(whole, captions) for split, whole in splits.items()}
    in_train = len(captions) - sum(len(part.examples) for part in covered.values())
    if in_train == len(captions):
        raise DataError("All of these captions are of train images. Give results for the store's val or test split")
    if in_train:
        notes.append(f"Captions of train images, which are left out: {in_train:,}.")
    # The lock also keeps `gc` from the snapshot until the record pins it.
    with run.folder.lock("train", 0) as held:
        if not held:
            raise DataError(f"A run called {name} is being made. Give another --name")
        _check_is_free(run)
        for left_over in run.evaluations():  # of an import that was killed
            run.remove_evaluation(left_over)
        evaluations = [
            _evaluate(run, split, part, len(splits[split].examples), captions)
            for split, part in covered.items()
            if len(part.examples)
        ]
        run.save_words([])
        run.save_table("trained", from_rows("trained", []))
        run.save_record(_record(name, snapshot))
    store.refresh_views()
    return Added(evaluations, notes)


def _check_is_free(run: Run) -> None:
    if run.name == LATEST:
        raise DataError("latest means a store's newest run. Give another --name")
    if run.exists():
        raise DataError(f"The store has a run called {run.name}. Give another --name, or delete it: gc --delete-run")


def _captions_by_image(paths: Sequence[Path], store: Store, snapshot: Snapshot) -> tuple[dict[str, str], list[str]]:
    # A store's ids are all text, so a number needs no note that it was matched with one.
    predictions = [(str(image), caption) for path in paths for image, caption in metrics.read_results(path)]
    given = stored_references(store.read(snapshot.tables["images"]), store.read(snapshot.tables["captions"]))
    label = ", ".join(map(str, paths))
    aligned = metrics.align({label: predictions}, given.captions, given.file_names)
    captions = [caption.encode(errors="replace").decode() for caption in aligned.systems[label]]
    notes = [note for note in aligned.notes if note.startswith(label)]
    return dict(zip(map(str, aligned.image_ids), captions, strict=True)), notes


def _covered(split: Split, captions: dict[str, str]) -> Split:
    images = split.examples.images.filter(among("image_id", pa.chunked_array([list(captions)], pa.string())))
    return Split(split.store, split.snapshot, Examples.of(images, split.examples.captions))


def _evaluate(run: Run, split: str, part: Split, whole: int, by_image: dict[str, str]) -> Evaluation:
    image_ids = part.examples.images["image_id"].to_pylist()
    captions = [by_image[image_id] for image_id in image_ids]
    scored = score_captions([Written(text) for text in captions], part, [], metrics.DEFAULT_METRICS, ComputeSettings())
    caveats = [_MADE_ELSEWHERE, *scored.caveats]
    if len(image_ids) < whole:
        caveats.append(f"They cover only {len(image_ids):,} of the {whole:,} {split} images.")
    details = {"snapshot": part.snapshot.number, "images": len(image_ids), "signature": scored.signature}
    evaluation = Evaluation(
        evaluation_id=fingerprint([run.name, split, details, captions]),
        run=run.name,
        split=split,
        scores=scored.scores,
        signature=scored.signature,
        caveats=caveats,
        image_ids=image_ids,
        captions=captions,
    )
    save_evaluation(run, evaluation, details, None, scored.per_image)
    return evaluation


def _record(name: str, snapshot: Snapshot) -> RunRecord:
    return RunRecord(
        run=name,
        model=IMPORTED,
        snapshot=snapshot.number,
        preset="",
        changes={},
        settings={},
        features={},
        concepts=None,
        widths={},
        data="",
        state="finished",
        created=now(),
        finished=now(),
        cleaning=None,
    )
