"""A build's graph as Prefect's: each stage is a task, with an edge from each stage that it reads.

Shards are not tasks. Prefect would draw each of them, hundreds for COCO, as one more root.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import replace

from ..tasks.build.build import Build
from ..tasks.build.dataset import Dataset
from ..tasks.build.draft import Draft
from ..tasks.build.graph import Node
from ..tasks.build.jobs import Advance, Done, Job, Workers
from ..tasks.build.naming import stage_names
from ..tasks.build.request import Request
from ..tasks.build.step import Report
from ..tasks.stages.ingest import Ingest
from ..tasks.stages.publish import Publish
from .cluster import Cluster
from .retries import run_shard
from .wrappers import Result, as_task

type Needs = Callable[[Dataset], Iterable[str]]  # the stages that will be needed for what was ingested
type Shards = Callable[[list[Job], Advance], Iterable[Done]]
log = logging.getLogger(__name__)


def run_stages(request: Request, needs: Needs = lambda dataset: (), after: Iterable[Result] = ()) -> Result[Draft]:
    """The whole build. Publishing's draft, which is returned, has the summary."""
    with request.store.build_lock():
        ingested = as_task(Ingest.name, lambda report: _ingest(request, needs, report), after)
        build = ingested.value.build
        results = {Ingest.name: ingested}
        if request.recipe.compute.cluster:
            with Cluster(request.recipe.compute.cluster) as cluster:
                _side_by_side(build, results, cluster)
        else:  # One stage uses every core, and a second would only add its model to the memory in use.
            for node in (node for node in build.graph if node.name not in results):
                results[node.name] = _stage(build, node, results, _shards_here)
    return results[Publish.name]


def _ingest(request: Request, needs: Needs, report: Report) -> Draft:
    """What `auto` reads depends on the size of the dataset, so the graph is complete only once that is known."""
    build = Build(request)
    draft = build.run(next(iter(build.graph)), [], Workers(report=report))
    needed = stage_names(request.recipe, needs(draft.dataset), asked=False)[0]
    lacking = sorted(name for name in needed if name not in build.graph)
    if not lacking:
        return draft
    log.info("The build includes %s, which its models read", ", ".join(lacking))
    wider = Build(replace(request, stages=request.stages | needed))
    for node in wider.graph:
        if node.name not in build.graph:
            node.check(wider, draft.dataset)
    return Draft(wider, [draft])


def _stage(build: Build, node: Node, results: dict[str, Result[Draft]], shards: Shards) -> Result[Draft]:
    parents = [results[parent.name] for parent in build.graph.parents(node)]
    drafts = [parent.value for parent in parents]
    return as_task(node.name, lambda report: build.run(node, drafts, Workers(shards, report)), parents)


def _shards_here(jobs: list[Job], advance: Advance) -> Iterator[Done]:
    return (run_shard(job, advance) for job in jobs)


def _side_by_side(build: Build, results: dict[str, Result[Draft]], cluster: Cluster) -> None:
    """Starts each stage, in a thread, as soon as those before it are done. The first failure stops the others."""
    waiting = [node for node in build.graph if node.name not in results]
    running: dict[Future[Result[Draft]], Node] = {}
    with ThreadPoolExecutor(len(waiting)) as threads:
        try:
            while waiting or running:
                for node in [node for node in waiting if all(p.name in results for p in build.graph.parents(node))]:
                    waiting.remove(node)
                    running[threads.submit(copy_context().run, _stage, build, node, results, cluster.run)] = node
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    results[running.pop(future).name] = future.result()
        finally:
            cluster.stopping.set()
