"""Each dataset's deployments, served from this process or registered on work pools."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from ..storage.errors import DataError
from .build import build_features
from .project import Dataset
from .train import evaluate, train
from .upkeep import keep_trained

# A build, the training that follows it, and a scheduled build that finds both busy.
_RUNS_AT_ONCE = 3


def deployments(
    name: str, dataset: Dataset, pool: str | None = None, gpu_pool: str | None = None
) -> list[RunnerDeployment]:
    """With pools, training is a flow run of its own, so that it can land on the GPU pool."""
    training = {"models": list(dataset.models), "preset": dataset.preset, "settings": dataset.train}
    training["retrain_share"] = dataset.retrain_share
    build = {"source": dataset.source, "recipe": dataset.recipe, "settings": dataset.settings, "remember": False}
    build |= {"training": training, "trainer": pool and f"{keep_trained.name}/{name}"}

    def deployment(flow: Any, on: str | None, parameters: dict[str, Any], **options: Any) -> RunnerDeployment:
        return flow.to_deployment(
            name,
            parameters={"store": dataset.store} | parameters,
            work_pool_name=on,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )

    first = {"model": dataset.models[0]} if dataset.models else {}
    return [
        deployment(build_features, pool, build, schedules=dataset.schedules()),
        deployment(keep_trained, gpu_pool or pool, training),
        deployment(train, gpu_pool or pool, first | {"preset": dataset.preset, "settings": dataset.train}),
        deployment(evaluate, gpu_pool or pool, {}),
    ]


def serve_datasets(datasets: dict[str, Dataset], on_ready: Callable[[], None]) -> None:
    runner = Runner(limit=_RUNS_AT_ONCE, query_seconds=1, pause_on_shutdown=True)
    for name, dataset in datasets.items():
        for each in deployments(name, dataset):
            runner.add_deployment(each)
    on_ready()
    with suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(runner.start())


def deploy_datasets(datasets: dict[str, Dataset], pool: str, gpu_pool: str | None) -> list[str]:
    with get_client(sync_client=True) as client:
        for wanted in filter(None, (pool, gpu_pool)):
            try:
                client.read_work_pool(wanted)
            except ObjectNotFound:
                raise DataError(
                    f"The Prefect server has no work pool {wanted!r}. "
                    f"A worker makes it as it starts: prefect worker start --pool {wanted} --type process"
                ) from None
    made = [each for name, dataset in datasets.items() for each in deployments(name, dataset, pool, gpu_pool)]
    for each in made:
        each.apply()
    return [f"{each.flow_name}/{each.name}" for each in made]
