"""`capmill.toml`: the datasets that have deployments."""

import re
from contextlib import chdir
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

from prefect.schedules import Cron, Interval, Schedule

from ..storage.errors import DataError
from ..storage.folder import Folder
from ..tasks.build.naming import permit_modules, permit_named, stage_names
from ..tasks.mistakes import MISTAKES
from ..tasks.runs.intent import check_names
from ..tasks.runs.stored import split_compute
from ..tasks.settings import flatten, override, to_dict
from ..training.settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings
from .recipes import RECIPES, named_recipe, read_toml

DEFAULT_MODEL = "auto"
DEFAULT_PRESET = "small"
NIGHTLY = "0 3 * * *"
# The papers' two models read the tags, the regions and the concepts, so nothing is built in vain.
_COMPARED = {"models": ["pos-dat", "cm-meta", DEFAULT_MODEL], "train_model": {"pos-dat": {"model.sees": "regions"}}}
_BUILT_IN: dict[str, dict[str, Any]] = {
    "coco": _COMPARED,
    "coco-paper": {"recipe": "paper", "models": ["pos-dat", "cm-meta"], "preset": "paper", "schedule": "off"},
    "flickr30k": _COMPARED,
}


@dataclass(frozen=True)
class Dataset:
    source: str = ""  # data/NAME unless set
    store: str = ""  # stores/NAME unless set
    recipe: str = "portable"
    stages: tuple[str, ...] | None = None  # the recipe's unless set
    allow_shrink: bool = False
    code: tuple[str, ...] = ()  # modules that the store or its runs need, besides those that the other keys name
    schedule: str | None = None  # cron, a number of seconds, or off; nightly unless set, if the source exists
    timezone: str = "UTC"
    models: tuple[str, ...] = (DEFAULT_MODEL,)
    preset: str = DEFAULT_PRESET
    retrain_share: float = 0.01  # of train, that must change before a scheduled build trains again
    settings: dict[str, Any] = field(default_factory=dict)  # of the build
    train: dict[str, Any] = field(default_factory=dict)  # of each run
    train_model: dict[str, dict[str, Any]] = field(default_factory=dict)  # of one model's runs, on top of those

    def __post_init__(self) -> None:
        if not 0 <= self.retrain_share <= 1:
            raise ValueError("retrain_share must be from 0 to 1")
        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"there is no time zone {self.timezone!r}. Use a name such as Europe/Paris")

    def timetable(self) -> Schedule | None:
        written = self.schedule or (NIGHTLY if Folder(self.source).exists() else "off")
        try:
            if written.isdecimal() and int(written):
                return Interval(timedelta(seconds=int(written)), timezone=self.timezone)
            return None if written == "off" else Cron(written, timezone=self.timezone)
        except (ValueError, OverflowError):
            raise DataError(
                f'the schedule {written!r} is not a cron line such as "{NIGHTLY}", a number of seconds, or "off"'
            ) from None

    def training_changes(self, model: str, typed: dict[str, Any] | None) -> dict[str, Any]:
        """`typed` are those of one run's form."""
        return self.train | self.train_model.get(model, {}) | dict(flatten(typed or {}))

    def permit_code(self, folder: Path) -> None:
        permit_modules(self.code, folder)
        for named in (self.settings, self.train, {"stages": self.stages or (), "models": self.models}):
            permit_named(named, folder)


def read_project(path: Path, only: str | None = None) -> dict[str, Dataset]:
    """Paths start from the file's folder. A missing file leaves the built-in datasets.

    With `only`, the other datasets are left out, and a mistake in their settings does not matter.
    """
    entries = _entries(path)
    if only is not None and only not in entries:
        raise DataError(f"{path} no longer has the dataset {only}")
    datasets: dict[str, Dataset] = {}
    for name in entries if only is None else [only]:
        try:
            datasets[name] = _dataset(name, dict(entries[name]), path.parent)
        except MISTAKES as error:
            raise DataError(f"{path}, dataset {name}: {error}") from None
        store = datasets[name].store
        sharing = [other for other, entry in entries.items() if located(str(entry["store"]), path.parent) == store]
        if len(sharing) > 1:
            raise DataError(f"{path}: {' and '.join(sharing)} share the store {store}. Give each its own")
    return datasets


def located(place: str, folder: Path) -> str:
    return Folder.at(place if "://" in place else folder / Path(place).expanduser()).url


def located_recipe(recipe: str, folder: Path) -> str:
    is_file = recipe not in RECIPES and (recipe.endswith(".toml") or Path(located(recipe, folder)).is_file())
    return located(recipe, folder) if is_file else recipe


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    document = read_toml(path) if path.exists() else {}
    named = document.pop("datasets", {})
    if document or not isinstance(named, dict) or not all(isinstance(entry, dict) for entry in named.values()):
        raise DataError(f"{path} holds {next(iter(document), 'something else')}. It takes only [datasets.NAME] tables")
    entries = {name: _BUILT_IN.get(name, {}) | named.get(name, {}) for name in _BUILT_IN | named}
    for name, entry in entries.items():
        own = named.get(name, {})
        if "models" in own or "train.model.sees" in dict(flatten(own)):
            entry["train_model"] = own.get("train_model", {})  # the built-in one is for the built-in comparison
        usual_source = entries["coco"]["source"] if name == "coco-paper" else f"data/{name}"
        entry["source"] = entry.get("source") or usual_source
        entry["store"] = entry.get("store") or f"stores/{name}"
    return entries


def _dataset(name: str, entry: dict[str, Any], folder: Path) -> Dataset:
    if not re.fullmatch(r"[\w.-]+", name):
        raise DataError("a name may hold only letters, digits, dots, dashes and underscores")
    build = dict(flatten(_table("settings", entry.pop("settings", {}))))
    train = dict(flatten(_table("train", entry.pop("train", {}))))
    by_model = _table("train_model", entry.pop("train_model", {}))
    by_model = {model: dict(flatten(_table(f"train_model.{model}", changes))) for model, changes in by_model.items()}
    if not isinstance(schedule := entry.get("schedule", ""), str):
        entry["schedule"] = NIGHTLY if schedule is True else str(schedule or "off")
    written = override(Dataset(), entry)
    dataset = replace(
        written,
        source=located(written.source, folder),
        store=located(written.store, folder),
        recipe=located_recipe(written.recipe, folder),
        settings=build,
        train=train,
        train_model=by_model,
    )
    # Mistakes are found now, and paths made absolute: a worker runs in a folder of its own.
    dataset.permit_code(folder)
    with chdir(folder):
        recipe = override(named_recipe(dataset.recipe, {}), build)
    stage_names(recipe, dataset.stages or (), asked=True)
    any_run = TrainSettings(xe=CrossEntropySettings(epochs=1), scst=SelfCriticalSettings(epochs=1))
    for changes in (train, *by_model.values()):
        override(any_run, split_compute(changes)[0])
    check_names([*dataset.models, *by_model], dataset.preset)
    if dataset.schedule:
        dataset.timetable()
    resolved = dict(flatten(to_dict(recipe)))
    return replace(dataset, settings={key: resolved.get(key, value) for key, value in build.items()})


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise DataError(f"{name} must be a table, such as {name} = {{ KEY = VALUE }}")
    return value
