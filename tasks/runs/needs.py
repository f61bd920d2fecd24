"""What a run needs of its snapshot, and the stages that would supply what is missing."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ...storage.errors import DataError
from ...storage.shards import among
from ...storage.snapshots import Snapshot, Table
from ...storage.store import Store
from ..settings import override
from .auto import AUTO, choose
from .family import family_of
from .intent import Intent, TrainRequest, plan
from .stored import split_compute

# Any other table is named for its stage.
_STAGE_OF = {"tokens": "clean", "tags": "tag", "caption_clip": "clip", "concept_model": "concepts"}


def stages_for(
    model: str, preset: str, changes: Mapping[str, Any], train_images: int, train_captions: int | None = None
) -> set[str]:
    """Every stage whose tables a new run would read. It needs no snapshot, and for a built-in model no torch."""
    changes, _ = split_compute(changes)
    if model == AUTO:
        model = choose(train_images, train_captions or train_images, preset, changes).model
    family = family_of(model)
    settings = override(family.preset(preset, train_images), changes)
    return {_STAGE_OF.get(table, table) for table in (*family.feature_kinds(settings), *family.training_tables())}


def missing_stages(request: TrainRequest) -> list[str]:
    """The stages whose tables the latest snapshot lacks, wholly or for some of the run's pictures or captions.

    A run that has finished needs none, nor does one that is resumed by its name: it has a snapshot of its own.
    """
    intent = plan(request)
    if (existing := intent.request.named_run()) and (request.name or existing.state == "finished"):
        return []
    others = intent.family.training_tables()
    tables = _feature_tables(intent)
    tables |= {name: intent.snapshot.tables.get(name) for name in others if name != "concept_model"}
    stages = [_STAGE_OF.get(kind, kind) for kind, table in tables.items() if not table or _lacks_rows(intent, table)]
    if "concept_model" in others and not intent.parent:
        is_there = "concept_model" in intent.snapshot.tables
        if not is_there or held_out_in_concepts(request.store, intent.snapshot):
            stages.append("concepts")
    return list(dict.fromkeys(stages))


def _feature_tables(intent: Intent) -> dict[str, Table | None]:
    tables = intent.snapshot.tables
    if intent.parent is None:
        return {kind: tables.get(name) for kind, name in intent.feature_tables().items()}
    return {
        kind: next((each for each in tables.values() if (each.kind, each.made_by) == (kind, made_by)), tables.get(kind))
        for kind, made_by in intent.parent.record.features.items()
    }


def _lacks_rows(intent: Intent, table: Table) -> bool:
    if table.imported:  # no build adds to it
        return False
    held = among("key", intent.train.store.read(table, ["key"])["key"])
    train, validation = intent.train.examples, intent.validation.examples
    rows = [train.captions] if table.rows_of == "captions" else [train.images, validation.images]
    return any(len(each.filter(~held)) for each in rows)


def check_concepts(intent: Intent) -> None:
    """A build no longer publishes such a snapshot, but one of format 1 can be in this state."""
    if intent.parent or not intent.record.concepts:
        return
    if count := held_out_in_concepts(intent.train.store, intent.snapshot):
        raise DataError(
            f"The concepts of snapshot {intent.snapshot.number} were fitted on {count:,} pictures that are no longer "
            "in train. Run: capmill build --store DIR --stages concepts --refit-concepts, and then start a new run"
        )


def held_out_in_concepts(store: Store, snapshot: Snapshot) -> int:
    """How many of the pictures that the concept model was fitted on are outside train now."""
    if "concept_members" not in snapshot.tables:
        return 0
    fitted = store.read(snapshot.tables["concept_members"], ["key"])
    images = store.read(snapshot.tables["images"], ["image_id", "key", "split"])
    in_train = among("split", pa.chunked_array([["train"]]))
    gone = fitted.filter(~among("key", images.filter(in_train)["key"]))["key"]
    if not len(gone):
        return 0
    # A picture that was saved again has another key, and is known by the name that it had.
    names = []
    for number in (number for number in store.numbers() if number < snapshot.number):
        earlier = store.snapshot(number)
        if earlier.tables.get("concept_members") == snapshot.tables["concept_members"]:
            names = store.read(earlier.tables["images"]).filter(in_train & among("key", gone))["image_id"].to_pylist()
            break
    was_fitted = among("key", gone) | among("image_id", pa.chunked_array([names], pa.string()))
    return len(images.filter(~in_train & was_fitted))
