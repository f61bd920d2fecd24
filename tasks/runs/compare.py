"""Lines up the captions of runs and of results files, image by image."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from ... import metrics
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.store import Store
from .evaluations import stored_evaluation
from .stored import find_run, home_of


def gather(systems: Sequence[str], store: str | None, references: Path | None, split: str) -> metrics.Alignment:
    """A run's captions are those of its stored evaluation, and the references those of the first run's split."""
    if len(set(systems)) < len(systems):
        raise DataError("A system is named twice. Name each once")
    opened, captions, caveats, pinned = Store.at(store) if store else None, {}, {}, []
    for system in systems:
        if Path(system).is_file() or system.endswith(".json"):
            captions[system] = metrics.read_results(system)
            continue
        run = find_run(system, opened)
        if (evaluation := stored_evaluation(run, split)) is None:
            raise DataError(
                f"{system} has no {split} evaluation. Run: capmill evaluate {system} --split {split} --store DIR"
            )
        captions[system] = list(zip(evaluation.image_ids, evaluation.captions, strict=True))
        caveats |= dict.fromkeys(f"{system}: {caveat}" for caveat in evaluation.caveats)
        pinned += [(home, run.record().snapshot)] if (home := home_of(run)) else []
    if references is not None:
        pairs = metrics.read_references(references)
    elif pinned:
        home, number = pinned[0]
        pairs = _pairs(Examples.read(home, home.snapshot(number), [split]).captions)
    elif opened:
        pairs = _pairs(opened.read(opened.snapshot().tables["captions"]))
    else:
        raise DataError("Results files need their references. Add --references FILE, or --store DIR")
    aligned = metrics.align(captions, pairs)
    aligned.notes.extend(caveats)
    return aligned


def _pairs(captions: pa.Table) -> list[tuple[str, str]]:
    return list(zip(captions["image_id"].to_pylist(), captions["raw"].to_pylist(), strict=True))
