"""Lines up the captions of runs and of results files, image by image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ... import metrics
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.keys import fingerprint
from ...storage.runs import RunRecord
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from .evaluations import stored_evaluation
from .references import read_any_references
from .stored import find_run, home_of


@dataclass(frozen=True)
class Lineup:
    aligned: metrics.Alignment
    notes: list[str]  # about the comparison as a whole
    caveats: dict[str, list[str]]  # of each run's evaluation
    records: dict[str, RunRecord]  # of the systems that are runs

    def seed_groups(self) -> list[list[str]]:
        """The systems in their order, with the runs that differ in nothing but their seed put together."""
        groups: dict[object, dict[object, str]] = defaultdict(dict)
        for system in self.aligned.systems:
            record = self.records.get(system)
            seed = record.settings.get("seed") if record else None
            setting = _setting(record) if record and seed is not None else None
            if setting is None or seed in groups[setting]:
                setting = ("alone", system)
            groups[setting][seed] = system
        return [list(group.values()) for group in groups.values()]


class _Pinned(NamedTuple):
    store: Store
    snapshot: Snapshot


def gather(systems: Sequence[str], store: str | None, references: Path | None, split: str) -> Lineup:
    """A run's captions are those of its stored evaluation. Nothing depends on the order of `systems`."""
    opened = Store.at(store) if store else None
    captions, caveats, records, pinned = {}, {}, {}, {}
    for system in systems:
        is_file = Path(system).is_file() or system.endswith(".json")
        run = None if is_file else find_run(system, opened)
        name = run.name if run and "/" not in system else system
        if name in captions:
            raise DataError(f"{name} is named twice. Name each system once")
        if run is None:
            captions[name] = metrics.read_results(system)
            continue
        records[name] = run.record()
        if (evaluation := stored_evaluation(run, split)) is None:
            raise DataError(
                f"{name} has no {split} evaluation. Run: capmill evaluate {name} --split {split} --store DIR"
            )
        captions[name] = list(zip(evaluation.image_ids, evaluation.captions, strict=True))
        caveats[name] = evaluation.caveats
        if home := home_of(run):
            pinned[home, records[name].snapshot] = _Pinned(home, home.snapshot(records[name].snapshot))
    if references is not None:
        given = read_any_references(references)
    elif pinned:
        given = _newest_references(list(pinned.values()), split)
    elif opened:
        tables = opened.snapshot().tables
        given = stored_references(opened.read(tables["images"]), opened.read(tables["captions"]))
    else:
        raise DataError("Results files need their references. Add --references FILE, or --store DIR")
    aligned = metrics.align(captions, given.captions, given.file_names)
    return Lineup(aligned, given.notes + aligned.notes, caveats, records)


def stored_references(images: pa.Table, captions: pa.Table, notes: Sequence[str] = ()) -> metrics.References:
    return metrics.References(
        _pairs(captions, "image_id", "raw"), dict(_pairs(images, "image_id", "file_name")), list(notes)
    )


def _newest_references(pinned: list[_Pinned], split: str) -> metrics.References:
    """Runs of several snapshots are all scored against the newest, on the pictures that are the same in each."""
    *older, newest = sorted(pinned, key=_age)
    older = [each for each in older if _dataset(each.snapshot) != _dataset(newest.snapshot)]
    examples = Examples.read(newest.store, newest.snapshot, [split])
    keys = dict(_pairs(examples.images, "image_id", "key"))
    changed = set()
    for store, snapshot in older:
        # COCO's ids name the same photographs in every store, however they were saved.
        if not (snapshot.coco and newest.snapshot.coco):
            earlier = _pairs(store.read(snapshot.tables["images"]), "image_id", "key")
            changed |= {image_id for image_id, key in earlier if keys.get(image_id, key) != key}
    if changed and len(changed) == len(keys):
        raise DataError(
            f"Every {split} picture differs between the runs' snapshots. "
            "If they show the same things, name their captions with --references FILE"
        )
    notes = []
    if older:
        where = f" of {newest.store.root.name}" if any(each.store != newest.store for each in older) else ""
        notes.append(
            f"The runs are of different snapshots. All are scored against the newest one's references "
            f"(snapshot {newest.snapshot.number}{where}), so scores can differ from those that evaluate stored."
        )
    if changed:
        notes.append(f"Images left out because their pictures differ between those snapshots: {len(changed):,}.")
        examples = Examples.of(examples.images.filter([name not in changed for name in keys]), examples.captions)
    return stored_references(examples.images, examples.captions, notes)


def _dataset(snapshot: Snapshot) -> list[str]:
    """Shards are named by their content."""
    return [shard.path for name in ("images", "captions") for shard in snapshot.tables[name].shards]


def _age(pinned: _Pinned) -> tuple[str, int, str]:
    return pinned.snapshot.created, pinned.snapshot.number, str(pinned.store)


def _setting(record: RunRecord) -> str:
    """All that decides what a run learns, but its seed."""
    settings = {name: value for name, value in record.settings.items() if name != "seed"}
    return fingerprint([record.model, settings, record.features, record.concepts, record.data, record.parent])


def _pairs(table: pa.Table, first: str, second: str) -> list[tuple]:
    return list(zip(table[first].to_pylist(), table[second].to_pylist(), strict=True))
