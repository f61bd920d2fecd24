"""Users' own stages and taggers. tests/test_wheel.py runs the documented examples."""

import sys

import pytest

from capmill.models.errors import ModelError
from capmill.storage.cleanup import collect
from capmill.storage.errors import DataError
from capmill.storage.store import Store
from tests.small import TEXT, Source, computed

CODE = """
import pyarrow as pa
from capmill.api import Stage, Tagger, UnreadableError

class Length(Stage):
    table, reads, columns = "order", "captions", {"count": pa.int32(), "features": pa.list_(pa.float32())}

    def compute(self, batch):
        if "Too short." in batch:
            raise UnreadableError("it is too short")
        return {"count": [len(text) for text in batch], "features": [[1.0]] * len(batch)}

class Short(Length):
    table = "short"

    def compute(self, batch):
        return {"count": [1]}

class Taken(Length):
    table = "scores"

class Idle(Stage):
    table = "idle"

class Nouns(Tagger):
    def __call__(self, sentences):
        return [["NOUN"] * len(words) for words in sentences]

class Penn(Tagger):
    def __call__(self, sentences):
        return [["NN"] * len(words) for words in sentences]
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Source(tmp_path / "source", 12)
    sys.modules.pop("mine", None)


def test_a_stage_is_sharded_reused_and_merged_and_its_rejects_are_listed(source, build, rows, tmp_path):
    source.captions["0.jpg"][0] = "Too short."
    source.save()
    build(source, "store", ["clean", "mine:Length"], {"compute.shard_rows": 5})
    assert rows("store", "FROM rejects") == [("0.jpg#0", "order", "it is too short")]
    assert rows("store", "FROM vocabulary WHERE token = 'short'") == []
    source.captions["0.jpg"][0] = "Long enough now."
    source.save()
    assert computed(build(None, "store")) == {"tokens": 1, "order": 1}
    assert collect(Store.at("store"), keep=1).merged
    right = 'SELECT count(*) FROM "order" JOIN captions USING (caption_id) WHERE "count" = length(raw)'
    assert rows("store", right) == [(24,)]
    (tmp_path / "mine.py").write_text(CODE + "# edited")
    assert computed(build(None, "store"))["order"] > 20
    build(None, "store", settings={"extra": ""})
    assert "order" not in Store.at("store").snapshot().tables


def test_a_store_cannot_make_a_build_import_code(source, build, rows, monkeypatch):
    build(source, "store", ["clean", "mine:Length"])
    monkeypatch.setenv("CAPMILL_CODE", "")
    del sys.modules["mine"]
    source.add(50)
    assert any("--code mine" in note for note in build(None, "store").notes) and "mine" not in sys.modules
    assert rows("store", 'SELECT count(*) >= 24 FROM "order"') == [(True,)]


def test_a_tagger(source, build, rows, monkeypatch):
    build(source, "store", TEXT, {"tag.tagger": "mine:Nouns"})
    assert rows("store", "SELECT DISTINCT unnest(tags) FROM captions") == [("NOUN",)]
    monkeypatch.setenv("CAPMILL_CODE", "")
    with pytest.raises(ModelError, match="add --code mine"):
        build(None, "store")


@pytest.mark.parametrize(
    ("stages", "settings", "message"),
    [
        (["mine:Short"], {}, "must give count, features for each of"),
        (["mine:Taken"], {}, "uses the name scores"),
        (["mine:Idle"], {}, "must define compute"),
        (["mine:Nouns"], {}, "no subclass of Stage"),
        (["absent:Stage"], {}, "cannot be imported"),
        (["blur"], {}, "There is no stage 'blur'"),
        (TEXT, {"tag.tagger": "mine:Penn"}, "one of the tags NOUN"),
    ],
)
def test_mistakes_are_named(stages, settings, message, source, build):
    with pytest.raises((ModelError, DataError), match=message):
        build(source, "store", stages, settings)
