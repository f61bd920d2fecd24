"""Fills a new run's folder with all that it pins."""

from dataclasses import replace

import pyarrow as pa

from ...models.captioners import captioner_class
from ...models.captioners.vocabulary import SPECIAL, word_list
from ...storage.errors import DataError
from ...storage.examples import Examples, table_of
from ...storage.runs import Run
from ...storage.shards import to_table, vectors
from ...storage.store import Store
from ...training.settings import TrainSettings, VocabularySettings
from ..settings import from_dict
from .intent import Intent
from .stored import tables_made_by

PARENT_WEIGHTS = "start.safetensors"


def create_run(store: Store, run: Run, intent: Intent) -> None:
    """Everything that the run pins is written first, and `run.json` last."""
    import torch

    from ...training.inputs import InputLoader
    from ...training.retrieval import make_index, save_index

    record, snapshot, parent, images = intent.record, intent.snapshot, intent.parent, intent.train.images
    settings, kind = from_dict(TrainSettings, record.settings), captioner_class(record.model)
    words, tables = _words(store, intent, settings.vocabulary), tables_made_by(record.features, store, snapshot)
    if kind.uses_tags:
        intent.train.column(store, snapshot, "tags")  # raises unless every caption has them
    matrix, index, reads = None, None, kind.reads(settings.model)
    if kind.uses_concepts:
        run.save_table("concept_model", concepts := _concepts(store, intent))
        matrix = vectors(concepts["weights"])
    if kind.uses_retrieval:
        save_index(run, index := make_index(store, snapshot, intent.train, words, tables["clip"]))
    sample = InputLoader(store, tables, reads, images[:1], matrix, index).sample(1, torch.device("cpu"))
    seen = {"key": images["key"], "image_id": images["image_id"], "coco": [snapshot.coco] * len(images)}
    trained = [to_table("trained", seen)]
    if parent:
        run.folder.write(PARENT_WEIGHTS, parent.run.read_bytes(parent.run.checkpoint()))
        trained.append(parent.run.table("trained"))
    run.save_table("trained", pa.concat_tables(trained))
    run.save_words(words)
    run.save_record(replace(record, widths={name: sample[name].states.shape[1] for name in reads}))


def _words(store: Store, intent: Intent, settings: VocabularySettings) -> list[str]:
    everything = settings.counted_on == "all"
    counted = Examples.read(store, intent.snapshot, ["train", "val", "test"]) if everything else intent.train
    counts = counted.column(store, intent.snapshot, "tokens").flatten().value_counts().to_pylist()
    pairs = ((count["values"], count["counts"]) for count in counts)
    words = word_list(pairs, settings.min_count, intent.parent.words if intent.parent else SPECIAL)
    if len(words) == len(SPECIAL):
        raise DataError(f"No word occurs {settings.min_count} times in train. Lower vocabulary.min_count")
    return words


def _concepts(store: Store, intent: Intent) -> pa.Table:
    if intent.parent:
        return intent.parent.run.table("concept_model")
    table = table_of(intent.snapshot, "concept_model")
    if table.made_by["clip"] != intent.record.features["clip"]:
        raise DataError("The concepts were fitted on other CLIP features than this run reads. Build them again")
    return store.read(table)
