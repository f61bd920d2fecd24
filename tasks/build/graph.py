"""The graph of a build. Each stage names the tables that it reads and fills, and all else follows from that."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Self

from ...storage.errors import DataError
from ...storage.snapshots import Table

if TYPE_CHECKING:
    from .build import Build
    from .dataset import Dataset
    from .draft import Draft
    from .jobs import Workers


class Node(ABC):
    """A stage, as the graph sees it."""

    name: str
    reads: tuple[str, ...]
    fills: tuple[str, ...]

    def prepared(self, build: "Build", planned: dict[str, Table]) -> Self:
        """With its weights found. `planned` says what will make the earlier stages' tables, and gains its own."""
        return self

    def check(self, build: "Build", dataset: "Dataset") -> None:
        """Raises, before any stage has started, if this one could not do its work."""
        return

    @abstractmethod
    def run(self, build: "Build", draft: "Draft", workers: "Workers") -> None:
        """Adds its tables to the draft, which holds those that it reads."""

    def contradiction(self, build: "Build", dataset: "Dataset", tables: Mapping[str, Table]) -> str | None:
        """For a build without this stage: why its published tables would be wrong beside these, if they would."""
        return None


class Graph:
    """Its nodes come in an order in which they can run: the order given, where the edges allow it."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_name: dict[str, Node] = {}
        self.filler: dict[str, Node] = {}  # by table
        for node in nodes:
            if node.name in self._by_name or not self.filler.keys().isdisjoint(node.fills):
                raise DataError(f"Two stages are called {node.name}, or fill its table. Rename one")
            self._by_name[node.name] = node
            self.filler |= dict.fromkeys(node.fills, node)
        self._ancestors: dict[str, set[str]] = {}
        for node in self._by_name.values():
            self._visit(node, ())

    def __iter__(self) -> Iterator[Node]:
        return (self._by_name[name] for name in self._ancestors)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def parents(self, node: Node) -> list[Node]:
        """The stages just before it. An edge that a longer path implies is left out."""
        before = self._ancestors[node.name]
        implied = set().union(*(self._ancestors[name] for name in before))
        return [other for other in self if other.name in before - implied]

    def needed_for(self, names: Iterable[str]) -> "Graph":
        """These stages, and all that they need."""
        wanted = {needed for name in names for needed in (name, *self._ancestors[name])}
        return Graph(node for node in self if node.name in wanted)

    def _visit(self, node: Node, waiting: tuple[str, ...]) -> set[str]:
        if node.name in waiting:
            raise DataError(f"The stages {', '.join(waiting)} read each other's tables in a circle")
        if node.name not in self._ancestors:
            before: set[str] = set()
            for table in node.reads:
                if table not in self.filler:
                    raise DataError(f"The stage {node.name} reads {table}, which no stage fills")
                parent = self.filler[table]
                before |= {parent.name, *self._visit(parent, (*waiting, node.name))}
            self._ancestors[node.name] = before
        return self._ancestors[node.name]
