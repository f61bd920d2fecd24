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
from ..tasks.runs.intent import check_names
from ..tasks.runs.stored import split_compute
from ..tasks.settings import flatten, override, to_dict
from ..training.settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings
from .recipes import RECIPES, named_recipe, read_toml

DEFAULT_MODEL = "fusion"
NIGHTLY = "0 3 * * *"
_BUILT_IN: dict[str, dict[str, Any]] = {
    "coco": {},
    "coco-paper": {"recipe": "paper", "models": ["pos-dat"], "preset": "paper", "schedule": "off"},
    "flickr30k": {},
}


@dataclass(frozen=True)
class Dataset:
    source: str = ""  # data/NAME unless set
    store: str = ""  # stores/NAME unless set
    recipe: str = "portable"
    schedule: str | None = None  # cron, a number of seconds, or off; nightly unless set, if the source exists
    timezone: str = "UTC"
    models: tuple[str, ...] = (DEFAULT_MODEL,)
    preset: str = "small"
    retrain_share: float = 0.01  # of train, that must change before a scheduled build trains again
    settings: dict[str, Any] = field(default_factory=dict)  # of the build
    train: dict[str, Any] = field(default_factory=dict)  # of each run

    def __post_init__(self) -> None:
        if not 0 <= self.retrain_share <= 1:
            raise ValueError("retrain_share must be from 0 to 1")
        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"there is no time zone {self.timezone!r}. Use a name such as Europe/Paris")

    def schedules(self) -> list[Schedule]:
        options: dict[str, Any] = {"timezone": self.timezone, "parameters": {"scheduled": True}}
        try:
            if self.schedule and self.schedule.isdecimal() and int(self.schedule):
                return [Interval(timedelta(seconds=int(self.schedule)), **options)]
            return [Cron(self.schedule, **options)] if self.schedule else []
        except (ValueError, OverflowError):
            raise DataError(
                f'the schedule {self.schedule!r} is not a cron line such as "{NIGHTLY}", a number of seconds, or "off"'
            ) from None


def read_project(path: Path) -> dict[str, Dataset]:
    """Paths start from the file's folder. A missing file leaves the built-in datasets."""
    document = read_toml(path) if path.exists() else {}
    named = document.pop("datasets", {})
    if document or not isinstance(named, dict) or not all(isinstance(entry, dict) for entry in named.values()):
        raise DataError(f"{path} holds {next(iter(document), 'something else')}. It takes only [datasets.NAME] tables")
    datasets: dict[str, Dataset] = {}
    for name in _BUILT_IN | named:
        shared = {"source": datasets["coco"].source} if name == "coco-paper" else {}
        try:
            datasets[name] = _dataset(name, shared | _BUILT_IN.get(name, {}) | named.get(name, {}), path.parent)
        except DataError as error:
            raise DataError(f"{path}, dataset {name}: {error}") from None
        if len(sharing := [other for other in datasets if datasets[other].store == datasets[name].store]) > 1:
            raise DataError(
                f"{path}: {' and '.join(sharing)} share the store {datasets[name].store}. Give each its own"
            )
    return datasets


def _dataset(name: str, entry: dict[str, Any], folder: Path) -> Dataset:
    if not re.fullmatch(r"[\w.-]+", name):
        raise DataError("a name may hold only letters, digits, dots, dashes and underscores")
    build, train = _section(entry, "settings"), _section(entry, "train")
    if not isinstance(schedule := entry.get("schedule", ""), str):
        entry["schedule"] = NIGHTLY if schedule is True else str(schedule or "off")
    dataset = override(Dataset(), entry)

    def located(place: str) -> str:
        return Folder.at(place if "://" in place else folder / Path(place).expanduser()).url

    recipe = dataset.recipe if dataset.recipe in RECIPES else located(dataset.recipe)
    # Mistakes are found now, and paths made absolute: a worker runs in a folder of its own.
    with chdir(folder):
        resolved = dict(flatten(to_dict(override(named_recipe(recipe, {}), build))))
    override(
        TrainSettings(xe=CrossEntropySettings(epochs=1), scst=SelfCriticalSettings(epochs=1)),
        split_compute(train)[0],
    )
    check_names(dataset.models, dataset.preset)
    source = located(dataset.source or f"data/{name}")
    schedule = dataset.schedule or (NIGHTLY if Folder(source).exists() else "off")
    dataset = replace(
        dataset,
        source=source,
        store=located(dataset.store or f"stores/{name}"),
        recipe=recipe,
        schedule=None if schedule == "off" else schedule,
        settings={key: resolved[key] for key in build},
        train=train,
    )
    dataset.schedules()
    return dataset


def _section(entry: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := entry.pop(name, {}), dict):
        raise DataError(f"{name} must be a table, such as {name} = {{ KEY = VALUE }}")
    return dict(flatten(section))
