"""How a deployment's run finds its dataset.

A deployment holds none of the dataset's settings. Parameters would not do: the UI's dialogs replace them, and an edit
of capmill.toml would not reach them. Instead a Prefect variable for each dataset says where its capmill.toml is.
"""

import logging
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import get_client, runtime
from prefect.context import FlowRunContext
from prefect.variables import Variable

from ..storage.errors import DataError
from ..storage.folder import Folder
from ..storage.keys import key_of
from ..tasks.build.naming import permit_named
from ..tasks.settings import from_dict, to_dict
from .project import Dataset, located, read_project

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Registration:
    config: str  # the path of capmill.toml
    schedule: str | None  # as that file gave it when the deployment's schedules were last set from it
    timezone: str
    was_scheduled: bool  # whether that, or the default, has given the deployment a schedule
    copy: Dataset | None = None  # for a pool's workers that cannot see the file
    trains_elsewhere: bool = False  # training has a work pool of its own


def read_registration(name: str) -> Registration | None:
    value = Variable.get(_variable(name))
    return from_dict(Registration, value) if isinstance(value, dict) else None


def save_registration(name: str, registration: Registration) -> None:
    try:
        Variable.set(_variable(name), to_dict(registration), tags=["capmill"], overwrite=True)
    except ValueError:
        raise DataError(f"The settings of {name} are too long for Prefect to keep. Use a recipe file") from None


def forget_registration(name: str) -> None:
    Variable.unset(_variable(name))


@dataclass(frozen=True)
class Defaults:
    """What a run's empty fields mean. Outside a deployment, they mean what the command line's defaults do."""

    dataset: Dataset
    name: str | None = None  # of the deployment
    folder: Path | None = None  # of capmill.toml
    trains_elsewhere: bool = False

    def place(self, typed: str | None) -> str | None:
        """A path from the form starts where those of capmill.toml do."""
        return located(typed, self.folder) if typed and self.folder else typed or None

    def store(self, typed: str | None) -> str:
        if store := self.place(typed) or self.dataset.store:
            return store
        raise DataError("This run names no store, and its deployment no dataset. Run capmill serve or deploy again")

    def permit(self, **typed: Any) -> None:
        """Code that the form names may lie beside capmill.toml."""
        permit_named(typed, self.folder or Path())


def defaults() -> Defaults:
    """In a deployment's run, its dataset as capmill.toml has it now."""
    name = _deployment_name()
    registration = read_registration(name) if name else None
    if name is None or registration is None:
        return Defaults(Dataset(recipe=""))
    config = Path(registration.config)
    if registration.copy is None or config.exists():
        dataset = read_project(config, only=name)[name]
    else:
        log.info("This machine has no %s, so the run uses the settings that `capmill deploy` copied from it", config)
        dataset = registration.copy
        dataset.permit_code(config.parent)
    return Defaults(dataset, name, config.parent, registration.trains_elsewhere)


def dataset_label() -> str:
    """For the names of runs: the deployment's name, or else that of the store's folder."""
    return _deployment_name() or Folder.at(runtime.flow_run.parameters.get("store") or "no store").name


def is_scheduled() -> bool:
    return _flow_run().auto_scheduled


def _flow_run() -> Any:
    return cast(FlowRunContext, FlowRunContext.get()).flow_run


def _deployment_name() -> str | None:
    deployment = _flow_run().deployment_id
    return _name_of(deployment) if deployment else None


@cache
def _name_of(deployment: UUID) -> str:
    with get_client(sync_client=True) as client:
        return client.read_deployment(deployment).name


def _variable(name: str) -> str:
    """A variable's name has fewer characters to choose from than a dataset's."""
    plain = re.sub(r"[^a-z0-9_-]", "_", name.lower())
    return f"capmill-{plain}" if plain == name else f"capmill-{plain}-{key_of(name.encode())[:6]}"
