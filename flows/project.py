"""`capmill.toml`: the datasets that have deployments."""

import re
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..models.captioners import CAPTIONERS
from ..storage.errors import DataError
from ..storage.folder import Folder
from ..tasks.runs import split_compute
from ..tasks.settings import flatten, override, to_dict
from ..training.presets import PRESETS
from ..training.settings import CrossEntropySettings, SelfCriticalSettings, TrainSettings
from .recipes import RECIPES, named_recipe, read_toml

DEFAULT_MODEL = "cm-meta"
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


def read_project(path: Path) -> dict[str, Dataset]:
    """Paths start from the file's folder. A missing file leaves the built-in datasets."""
    document = read_toml(path) if path.exists() else {}
    named = document.pop("datasets", {})
    if document or not all(isinstance(entry, dict) for entry in named.values()):
        raise DataError(f"{path} holds {next(iter(document), 'something else')}. It takes only [datasets.NAME] tables")
    datasets: dict[str, Dataset] = {}
    for name in _BUILT_IN | named:
        shared = {"source": datasets["coco"].source} if name == "coco-paper" else {}
        try:
            datasets[name] = _dataset(name, shared | _BUILT_IN.get(name, {}) | named.get(name, {}), path.parent)
        except DataError as error:
            raise DataError(f"{path}, dataset {name}: {error}") from None
    return datasets


def _dataset(name: str, entry: dict[str, Any], folder: Path) -> Dataset:
    if not re.fullmatch(r"[\w.-]+", name):
        raise DataError("a name may hold only letters, digits, dots, dashes and underscores")
    build, train = (dict(flatten(entry.pop(section, {}))) for section in ("settings", "train"))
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
    for kind, names, known in (("model", dataset.models, CAPTIONERS), ("preset", [dataset.preset], PRESETS)):
        if unknown := set(names) - set(known):
            raise DataError(f"there is no {kind} {unknown.pop()!r}. Use one of: {', '.join(known)}")
    source = located(dataset.source or f"data/{name}")
    schedule = dataset.schedule or (NIGHTLY if Folder(source).exists() else "off")
    return replace(
        dataset,
        source=source,
        store=located(dataset.store or f"stores/{name}"),
        recipe=recipe,
        schedule=None if schedule == "off" else schedule,
        settings={key: resolved[key] for key in build},
        train=train,
    )
