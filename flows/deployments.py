"""Each dataset's deployments, served from this process or registered on work pools."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import Any

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from ..storage.errors import DataError
from ..tasks import markdown
from .build import build_features
from .project import Dataset, read_project
from .registry import Registration, forget_registration, read_registration, save_registration
from .schedules import describe_schedules, remove_schedules, set_schedules
from .train import evaluate, train
from .upkeep import keep_trained

FLOWS: tuple[Flow[..., Any], ...] = (build_features, keep_trained, train, evaluate)
# A build with its training, a run that someone starts meanwhile, and a scheduled build that finds both busy.
_RUNS_AT_ONCE = 3
_SECONDS_BETWEEN_READINGS = 2
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Registrar:
    config: Path
    apply: Callable[[RunnerDeployment], Any]  # creates or updates one on the server
    pool: str | None = None
    gpu_pool: str | None = None

    def register(self, name: str, dataset: Dataset) -> str:
        """Returns its build's schedules, in words. What an operator has changed in the UI is kept."""
        before = read_registration(name)
        with get_client(sync_client=True) as client:
            for flow in FLOWS:
                # With no registration, a deployment of that name holds nothing that our flows could use.
                self.apply(self._deployment(flow, name, _find(client, flow, name) if before else None))
            build = client.read_deployment_by_name(f"{build_features.name}/{name}")
            was_scheduled = set_schedules(client, build, dataset, before)
            registration = Registration(
                str(self.config),
                dataset.schedule,
                dataset.timezone,
                was_scheduled,
                copy=dataset if self.pool else None,
                trains_elsewhere=self.gpu_pool not in (None, self.pool),
            )
            save_registration(name, registration)
            return describe_schedules(client.read_deployment(build.id))

    def retire_others(self, datasets: dict[str, Dataset]) -> None:
        """A dataset that has left capmill.toml keeps its history, and loses its schedules."""
        builds = FlowFilter.model_validate({"name": {"any_": [build_features.name]}})
        with get_client(sync_client=True) as client:
            for deployment in client.read_deployments(flow_filter=builds):
                registration = None if deployment.name in datasets else read_registration(deployment.name)
                if registration and registration.config == str(self.config):
                    remove_schedules(client, deployment, "it is no longer in capmill.toml")
                    forget_registration(deployment.name)

    def _deployment(self, flow: Flow[..., Any], name: str, existing: DeploymentResponse | None) -> RunnerDeployment:
        origin = f"A field that is left empty takes what {self.config} says of the dataset {name} when the run starts."
        deployment = RunnerDeployment.from_flow(
            flow,
            name,
            description=f"{flow.description}\n\n{markdown.escaped(origin)}",
            parameters=existing.parameters if existing else {},
            paused=bool(existing and existing.paused),
            enforce_parameter_schema=False,  # the flow checks its parameters, and takes more than the form offers
            work_pool_name=self.pool if flow is build_features else self.gpu_pool or self.pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.model_fields_set.discard("schedules")  # or its empty list would replace those on the server
        return deployment


def serve_datasets(config: Path, datasets: dict[str, Dataset], on_ready: Callable[[dict[str, str]], None]) -> None:
    """`on_ready` is given each dataset's schedules."""
    # Pausing the deployments on the way out would stop another `capmill serve`, and hide an operator's own pause.
    runner = Runner(limit=_RUNS_AT_ONCE, query_seconds=1, pause_on_shutdown=False)
    registrar = Registrar(config, runner.add_deployment)
    schedules = {name: registrar.register(name, dataset) for name, dataset in datasets.items()}
    registrar.retire_others(datasets)
    _skip_missed_runs(list(datasets))
    ending = Event()
    Thread(target=copy_context().run, args=(_follow_edits, registrar, datasets, ending), daemon=True).start()
    try:
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(_run(runner, lambda: on_ready(schedules)))
    finally:
        ending.set()


async def _run(runner: Runner, on_started: Callable[[], None]) -> None:
    """Only a runner that has started can be stopped in good order, so until then nobody is told that it serves."""
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.01)
    if runner.started:
        on_started()
    await running


def deploy_datasets(config: Path, datasets: dict[str, Dataset], pool: str, gpu_pool: str | None) -> list[str]:
    with get_client(sync_client=True) as client:
        for wanted in filter(None, (pool, gpu_pool)):
            try:
                client.read_work_pool(wanted)
            except ObjectNotFound:
                raise DataError(
                    f"The Prefect server has no work pool {wanted!r}. "
                    f"A worker makes it as it starts: prefect worker start --pool {wanted} --type process"
                ) from None
    registrar = Registrar(config, RunnerDeployment.apply, pool, gpu_pool)
    for name, dataset in datasets.items():
        registrar.register(name, dataset)
    registrar.retire_others(datasets)
    return [f"{flow.name}/{name}" for name in datasets for flow in FLOWS]


def _find(client: SyncPrefectClient, flow: Flow[..., Any], name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(f"{flow.name}/{name}")
    except ObjectNotFound:
        return None


def _skip_missed_runs(names: list[str]) -> None:
    """Runs that fell due while nothing served them would all start at once. Pausing a deployment deletes them."""
    with get_client(sync_client=True) as client:
        for deployment in (_find(client, flow, name) for name in names for flow in FLOWS):
            if deployment and deployment.schedules and not deployment.paused:
                client.pause_deployment(deployment.id)
                client.resume_deployment(deployment.id)


def _follow_edits(registrar: Registrar, served: dict[str, Dataset], ending: Event) -> None:
    """Each run reads capmill.toml for itself. This is for what runs cannot do: new datasets, and schedules."""
    seen = followed = None
    while not ending.wait(_SECONDS_BETWEEN_READINGS):
        try:
            content = registrar.config.read_bytes()
        except OSError:
            continue
        settled = content == seen  # an editor may be halfway through saving it
        seen = content
        if not settled or content == followed:
            continue
        followed = content
        try:
            datasets = read_project(registrar.config)
            for name in (name for name in datasets if datasets[name] != served.get(name)):
                schedules = registrar.register(name, datasets[name])
                log.info("Serving the edited dataset %s. Its schedule: %s", name, schedules)
            registrar.retire_others(datasets)
            served = datasets
        except Exception as error:  # whatever the file or the user's code does, the next edit is followed
            log.warning("%s", error)
