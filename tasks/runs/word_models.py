"""The family of captioners that learn from nothing, and speak from a word list."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...models import captioners, user_code
from ...models.captioners.settings import TABLE_OF, DecodeSettings
from ...models.captioners.vocabulary import SPECIAL, word_list
from ...storage.errors import DataError
from ...storage.examples import Examples, table_of
from ...storage.picture_features import StoredFeatures
from ...storage.runs import Run
from ...storage.shards import vectors
from ...storage.snapshots import Table
from ...training.data import Targets
from ...training.presets import PRESETS
from ...training.settings import TrainSettings
from ..build.step import ComputeSettings
from ..stages.patches import PatchSettings
from .family import Family, Writer, input_loader
from .stored import Split, StoredRun, tables_made_by

if TYPE_CHECKING:
    from ...models.captioners.base import Captioner
    from ...models.device import Hardware
    from ...training.loop import TrainingData
    from .intent import Intent

_STATISTICS_SAMPLE = 512
# What `training_tables_of` says of these classes, known without importing torch. Any other model's class is asked.
TRAINING_TABLES = {
    "transformer": ["tokens"],
    "pos-sat": ["tokens", "tags"],
    "pos-dat": ["tokens", "tags"],
    "cm-lstm": ["tokens", "concept_model"],
    "cm-meta": ["tokens", "concept_model"],
    "pos-meta": ["tokens", "tags", "concept_model"],
    "fusion": ["tokens", "caption_clip"],
}


class WordModels(Family):
    @property
    def captioner(self) -> "type[Captioner]":
        return captioners.captioner_class(self.model)

    def preset(self, name: str, images: int, train: Split | None = None, gpu: bool = False) -> TrainSettings:
        coco = train is not None and train.snapshot.coco
        settings = PRESETS[name](self.model, max(1, images), coco, _caption_lengths(train) if train else None, gpu)
        if train is None:
            return settings
        patches = train.snapshot.tables.get("patches")
        if settings.decode.shortlist and not _is_default(patches):  # no other model has been measured as a judge
            settings = replace(settings, decode=replace(settings.decode, shortlist=0))
        if not patches:  # CLIP's grid is the next best
            sees = tuple("grid" if sight == "patches" else sight for sight in settings.model.sees)
            return replace(settings, model=replace(settings.model, sees=sees))
        return settings

    def feature_kinds(self, settings: TrainSettings) -> list[str]:
        """Concepts and retrieved words are found from CLIP's embedding."""
        if self.model in TRAINING_TABLES:
            needs_embedding = not {"concept_model", "caption_clip"}.isdisjoint(self.training_tables())
            reads = (*settings.model.sees, *["embedding"] * needs_embedding)
        else:
            reads = self.captioner.reads(settings.model)
        kinds = {TABLE_OF.get(name, "clip") for name in reads}
        return sorted(kinds | {"patches"} if settings.decode.has_shortlist else kinds)

    def training_tables(self) -> list[str]:
        return TRAINING_TABLES.get(self.model) or training_tables_of(self.captioner)

    def pin(self, run: Run, intent: "Intent") -> dict[str, int]:
        import torch

        from ...training.retrieval import make_index, save_index

        store, snapshot, train = intent.train.store, intent.train.snapshot, intent.train.examples
        words = _words(intent)
        tables = tables_made_by(intent.record.features, store, snapshot)
        if self.captioner.uses_tags:
            train.column(store, snapshot, "tags")  # raises unless every caption has them
        matrix = index = None
        if self.captioner.uses_concepts:
            concepts = _concept_model(intent)
            run.save_table("concept_model", concepts)
            matrix = vectors(concepts["weights"])
        if self.captioner.uses_retrieval:
            index = make_index(store, snapshot, train, words, tables["clip"])
            save_index(run, index)
        run.save_words(words)
        reads = self.captioner.reads(intent.settings.model)
        loader = input_loader(StoredFeatures(store, tables, train.images[:1]), reads, matrix, index)
        sample = loader.sample(1, torch.device("cpu"))
        return {name: sample[name].states.shape[1] for name in reads}

    def training(
        self, stored: StoredRun, train: Split, validation: Split, hardware: "Hardware"
    ) -> "tuple[Captioner, TrainingData]":
        import torch

        from ...training.captioner_data import CaptionerData
        from .word_writer import RunInputs

        store, snapshot, settings = train.store, train.snapshot, stored.settings
        model = self.new_model(stored)
        tokens = train.examples.column(store, snapshot, "tokens")
        tags = train.examples.column(store, snapshot, "tags") if model.uses_tags else None
        targets = Targets.encode(train.examples, tokens, tags, stored.words)
        if settings.shuffled == "tags" and targets.tags is not None:
            np.random.default_rng(settings.seed).shuffle(targets.tags)
        inputs = RunInputs(stored)
        loaders = [inputs.loader(stored.features_in(store, snapshot, s.examples.images)) for s in (train, validation)]
        if not stored.record.parent:
            model.fit_inputs(loaders[0].sample(_STATISTICS_SAMPLE, torch.device("cpu")))
        return model, CaptionerData(stored.words, targets, loaders[0], loaders[1], validation.examples.references())

    def new_model(self, stored: StoredRun) -> "Captioner":
        if stored.record.code:
            user_code.revision_of(self.captioner, stored.record.code)  # raises if the class has changed
        return captioners.create(self.model, stored.settings.model, len(stored.words), stored.record.widths)

    def writer(
        self, members: Sequence[StoredRun], checkpoint: str, decode: DecodeSettings, compute: ComputeSettings
    ) -> Writer:
        from ...training.checkpoints import load_checkpoint, load_weights
        from .word_writer import WordWriter

        hardware, models = compute.hardware(), []
        for member in members:
            model = WordModels(member.record.model).new_model(member)
            load_weights(model, load_checkpoint(member.run, member.run.checkpoint(checkpoint))[0])
            models.append(model.to(hardware.device, hardware.dtype).eval().requires_grad_(False))
        return WordWriter(members, models, decode, compute)


def training_tables_of(captioner: "type[Captioner]") -> list[str]:
    used = {
        "tokens": True,
        "tags": captioner.uses_tags,
        "caption_clip": captioner.uses_retrieval,
        "concept_model": captioner.uses_concepts,
    }
    return [name for name, is_used in used.items() if is_used]


def _is_default(patches: Table | None) -> bool:
    return patches is not None and patches.made_by["settings"]["model"] == PatchSettings.model


def _caption_lengths(train: Split) -> np.ndarray | None:
    try:
        tokens = train.examples.column(train.store, train.snapshot, "tokens")
    except DataError:  # they are yet to be built, and no run can start before they are
        return None
    return np.diff(tokens.offsets.to_numpy())


def _words(intent: "Intent") -> list[str]:
    store, snapshot, settings = intent.train.store, intent.train.snapshot, intent.settings.vocabulary
    everything = settings.counted_on == "all"
    counted = Examples.read(store, snapshot, ["train", "val", "test"]) if everything else intent.train.examples
    counts = counted.column(store, snapshot, "tokens").flatten().value_counts().to_pylist()
    pairs = ((count["values"], count["counts"]) for count in counts)
    words = word_list(pairs, settings.min_count, intent.parent.words if intent.parent else SPECIAL)
    if len(words) == len(SPECIAL):
        raise DataError(f"No word occurs {settings.min_count} times in train. Lower vocabulary.min_count")
    return words


def _concept_model(intent: "Intent") -> pa.Table:
    if intent.parent:
        return intent.parent.run.table("concept_model")
    table = table_of(intent.train.snapshot, "concept_model")
    if table.made_by["clip"] != intent.record.features["clip"]:
        raise DataError("The concepts were fitted on other CLIP features than this run reads. Build them again")
    return intent.train.store.read(table)
