"""The `build-features` flow."""

from typing import Any

from prefect import flow, get_run_logger, task
from prefect.deployments import run_deployment

from ..tasks.build.build import Build
from ..tasks.build.jobs import Workers
from ..tasks.build.summary import Summary
from .cluster import shard_runner
from .progress import reporter, summarise
from .recipes import make_request
from .retries import TASK_OPTIONS
from .upkeep import keep_reported, keep_trained


@flow(name="build-features")
def build_features(
    store: str,
    source: str | None = None,
    recipe: str | None = None,
    settings: dict[str, Any] | None = None,
    stages: list[str] | None = None,
    allow_shrink: bool = False,
    refit_concepts: bool = False,
    verify: bool = False,
    remember: bool = True,
    training: dict[str, Any] | None = None,
    trainer: str | None = None,
    scheduled: bool = False,
) -> Summary:
    """Brings a store up to date with its source.

    `training` holds the parameters of `keep-trained`, which then follows: here, or as the deployment `trainer`.
    With no models in it, only the report follows.
    """
    options = {"allow_shrink": allow_shrink, "refit_concepts": refit_concepts, "verify": verify}
    request = make_request(source, store, recipe, settings, stages, remember, **options)
    report = reporter()
    with request.store.build_lock(), shard_runner(request.recipe.compute.cluster) as run:
        build = Build(request)
        drafts = {}
        for node in build.graph:
            parents = [drafts[parent.name] for parent in build.graph.parents(node)]
            stage = task(name=node.name, **TASK_OPTIONS)(Build.run)
            drafts[node.name] = stage(build, node, parents, Workers(run, report))
        summary = drafts["publish"].summary
    get_run_logger().info(summary.headline())
    summarise("build", [summary.headline(), summary.news(), *summary.notes], *summary.table())
    if training and not training["models"]:
        keep_reported(summary.store)
    elif training and trainer:
        run_deployment(trainer, parameters={"scheduled": scheduled}, timeout=0)
    elif training:
        keep_trained(summary.store, **training, scheduled=scheduled)
    return summary
