"""A request to train, and whether a stored run was made by one like it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...models import user_code
from ...models.captioners import CAPTIONERS
from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.runs import RunRecord
from ...storage.shards import among
from ...storage.store import Store
from ...training.presets import PRESETS
from ...training.settings import TrainSettings
from ..settings import from_dict, override
from .auto import AUTO, Choice, choose
from .family import VLM
from .selection import select
from .stored import StoredRun, find_run, split_compute

MODELS = (*CAPTIONERS, VLM, AUTO)


@dataclass(frozen=True)
class TrainRequest:
    model: str  # one of `MODELS`, or a user's own as module:Class
    store: Store
    name: str | None = None  # unless given, it follows from the model, the data and the settings
    preset: str = "small"
    changes: Mapping[str, Any] = field(default_factory=dict)
    parent: str | None = None  # a run to start from
    where: str | None = None  # an SQL condition that chooses among the train captions

    @property
    def condition(self) -> str | None:
        return (self.where or "").strip() or None

    def named_run(self) -> RunRecord | None:
        """The run that has its name already."""
        run = self.store.place_for_run(self.name) if self.name else None
        return StoredRun(run).record if run and run.exists() else None


def check_names(models: Sequence[str], preset: str) -> None:
    for model in models:
        if model not in MODELS and not user_code.is_reference(model):
            raise DataError(f"There is no model {model!r}. Use one of: {', '.join(MODELS)}, or yours as module:Class")
    if preset not in PRESETS:
        raise DataError(f"There is no preset {preset!r}. Use one of: {', '.join(PRESETS)}")


def auto_choice(request: TrainRequest) -> Choice:
    store = request.store
    if named := request.named_run():
        return Choice(named.model, f"The run {named.run} is of that model.")
    if request.parent:
        parent = StoredRun(find_run(request.parent, store)).record
        return Choice(parent.model, f"It starts from {parent.run}, which is of that model.")
    snapshot = store.snapshot()
    train = Examples.read(store, snapshot, ["train"])
    if request.condition:
        chosen = among("caption_id", select(store, snapshot, request.condition))
        train = Examples.of(train.images, train.captions.filter(chosen))
    return choose(len(train), len(train.captions), request.preset, request.changes)


def resolved(request: TrainRequest) -> TrainRequest:
    """With a real model in place of `auto`."""
    check_names([request.model], request.preset)
    return replace(request, model=auto_choice(request).model) if request.model == AUTO else request


def is_asked_for(record: RunRecord, request: TrainRequest) -> bool:
    """Whether this resolved request made the run, whatever the data and the presets were then."""
    parent = find_run(request.parent, request.store).folder.url if request.parent else None
    changes = split_compute(request.changes)[0]
    made_by = (record.model, record.preset, record.changes.keys(), record.parent, record.condition)
    if made_by != (request.model, request.preset, changes.keys(), parent, request.condition):
        return False
    # The same value can be written in several ways, so the settings are compared and not the texts.
    settings = from_dict(TrainSettings, record.settings)
    try:
        return override(settings, changes) == settings
    except DataError:
        return False
