import pytest

from capmill.flows.recipes import make_request
from capmill.storage.errors import DataError
from capmill.tasks.build.build import Build
from capmill.tasks.build.graph import Graph, Node
from capmill.tasks.build.recipe import Recipe
from tests.small import Source


class Toy(Node):
    def __init__(self, name, *reads):
        self.name, self.reads, self.fills = name, reads, (name,)

    def run(self, build, draft, workers):
        raise AssertionError


def edges(graph):
    return {node.name: [parent.name for parent in graph.parents(node)] for node in graph}


def test_the_edges_follow_from_the_tables():
    assert edges(Recipe().graph().needed_for(["tag", "vocabulary", "regions", "concepts", "patches"])) == {
        "ingest": [],
        "clean": ["ingest"],
        "tag": ["clean"],
        "regions": ["patches"],
        "clip": ["ingest"],
        "patches": ["ingest"],
        "vocabulary": ["clean"],
        "concepts": ["clean", "clip"],
    }


def test_a_build_has_one_root_what_its_stages_need_and_a_join(tmp_path):
    request = make_request(str(Source(tmp_path / "source", 2)), str(tmp_path / "store"), stages=["tag"], dry_run=True)
    assert edges(Build(request).graph) == {
        "ingest": [],
        "clean": ["ingest"],
        "tag": ["clean"],
        "vocabulary": ["clean"],
        "publish": ["tag", "vocabulary"],
    }


def test_stages_run_after_what_they_read_whatever_their_order():
    assert [node.name for node in Graph([Toy("c", "b"), Toy("a"), Toy("b", "a")])] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([Toy("a", "b"), Toy("b", "a")], "in a circle"),
        ([Toy("a", "b")], "which no stage fills"),
        ([Toy("a"), Toy("a")], "Two stages"),
    ],
)
def test_a_graph_that_cannot_run_is_refused(nodes, message):
    with pytest.raises(DataError, match=message):
        Graph(nodes)
