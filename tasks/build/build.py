"""One build: the graph that a request means, and what its stages share."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from ...storage.health import Health
from ...storage.snapshots import Table
from ..stages.publish import Publish
from .draft import Draft
from .graph import Graph, Node
from .jobs import Workers
from .request import Request
from .summary import Summary


class Build:
    """Make it while holding the store's build lock. That finds every model's weights, before any work starts.

    No stage changes it. What a stage makes goes into its `Draft`, which the stages after it are given.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.store = request.store
        for path in () if request.dry_run else self.store.abandoned():
            self.store.root.remove(path)
        self.previous = self.store.latest()
        self.published = self.previous.tables if self.previous else {}
        self.imported = sorted(name for name, table in self.published.items() if table.imported)
        self.health = Health(self.store, thorough=request.verify)
        self.whole_graph = request.recipe.graph(self.store)
        nodes = self._prepared(self._chosen())
        self.graph = Graph([*nodes, Publish(nodes)])

    def run(self, node: Node, parents: Sequence[Draft], workers: Workers) -> Draft:
        """`parents` are the results of `graph.parents(node)`. The last node's result has the `summary`."""
        draft = Draft(self, parents)
        node.run(self, draft, workers)
        return draft

    def damaged(self, names: Iterable[str]) -> list[str]:
        """The damaged or missing shards of these published tables."""
        paths = (shard.path for name in names if name in self.published for shard in self.published[name].shards)
        return [path for path in paths if not self.health.is_sound(path)]

    def _chosen(self) -> Graph:
        """Wherever there are tokens, they and the vocabulary follow the captions."""
        asked = self.whole_graph.needed_for({"ingest", *self.request.stages})
        has_tokens = "tokens" in asked.filler or "tokens" in self.published
        return self.whole_graph.needed_for([node.name for node in asked] + ["vocabulary"] * has_tokens)

    def _prepared(self, graph: Graph) -> list[Node]:
        planned: dict[str, Table] = {}
        return [node.prepared(self, planned) for node in graph]


def build_here(request: Request, workers: Workers | None = None) -> Summary:
    """The whole build in this process, with no Prefect. A dry run says what it would do, and writes nothing."""
    with nullcontext() if request.dry_run else request.store.build_lock():
        build = Build(request)
        drafts: dict[str, Draft] = {}
        for node in build.graph:
            parents = [drafts[parent.name] for parent in build.graph.parents(node)]
            drafts[node.name] = build.run(node, parents, workers or Workers())
        return drafts[Publish.name].summary
