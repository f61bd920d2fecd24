"""`source.query`."""

import json

import fsspec
import pytest

from capmill.storage.errors import DataError
from tests.storage.sources.datasets import captions_of, column, parquet, pictures, read, write

FILES = pictures(["a.jpg", "b.jpg"], "img/") | {
    "shots.csv": "nr,datei,teil\n1,a.jpg,train\n2,b.jpg,test\n",
    "said/1.json": json.dumps([{"nr": 1, "worte": "Ein Hund"}]),
    "said/2.json": json.dumps([{"nr": 2, "worte": "Zwei Katzen"}]),
    "it's.parquet": parquet(image=["a.jpg"], caption=["A dog"]),
}
JOIN = (
    "SELECT datei AS image, worte AS caption, teil AS split FROM 'shots.csv' JOIN read_json('said/*.json') USING (nr)"
)


@pytest.fixture
def source(tmp_path):
    write(tmp_path, {"private.csv": "image,caption\na.jpg,A secret\n"})
    return write(tmp_path / "set", FILES | {".hidden.csv": "image,caption\na.jpg,A secret\n"})


def test_joins_the_sources_files(source):
    dataset = read(source, query=JOIN)
    assert captions_of(dataset) == {"a.jpg": ["Ein Hund"], "b.jpg": ["Zwei Katzen"]}
    assert column(dataset, "split") == {"a.jpg": "train", "b.jpg": "test"}


def test_reads_from_an_object_store(tmp_path):
    contents = {name: content.encode() if isinstance(content, str) else content for name, content in FILES.items()}
    fsspec.filesystem("memory").pipe({f"{tmp_path}/{name}": content for name, content in contents.items()})
    assert len(read(f"memory://{tmp_path}", query=JOIN).captions) == 2


@pytest.mark.parametrize(
    "query",
    [
        "FROM 'it''s.parquet'",
        "-- it's here\nFROM read_parquet('./it''s.parquet');",
        "FROM '{source}/it''s.parquet'",
        "SELECT file AS image, 'A dog' AS caption FROM glob('img/*.jpg') WHERE file NOT LIKE '%b.jpg'",
    ],
)
def test_ways_to_name_files(source, query):
    assert captions_of(read(source, query=query.format(source=source))) == {"a.jpg": ["A dog"]}


@pytest.mark.parametrize(
    "query",
    [
        "FROM '../private.csv'",
        "FROM '{outside}/private.csv'",
        "FROM read_csv('{outside}/*.csv')",
        "FROM 'source://../private.csv'",
        "FROM 'source://{outside}/private.csv'",
        "FROM 'file://{outside}/private.csv'",
        "FROM '.hidden.csv'",
        "FROM 'link.csv'",
        "SELECT 'a.jpg' AS image, content AS caption FROM read_text('li*.csv')",
        "COPY (SELECT 1) TO '{outside}/set/out.csv'",
        "COPY (SELECT 1) TO 'shots.csv'",
        "FROM query('COPY (SELECT 1) TO ''source://out.csv''')",
        "SET enable_external_access = true; FROM '{outside}/private.csv'",
        "ATTACH '{outside}/new.db'",
    ],
)
def test_reads_nothing_outside_and_writes_nothing(source, tmp_path, monkeypatch, query):
    (source / "link.csv").symlink_to(tmp_path / "private.csv")
    monkeypatch.chdir(source)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(DataError, match=r"source\.query|leads out of the dataset") as refusal:
        read(source, query=query.format(outside=tmp_path))
    assert "secret" not in str(refusal.value)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM 'shots.csv'", "gives the columns nr, datei, teil"),
        ("SELECT bild FROM 'shots.csv'", 'failed.*"bild" not found'),
        ("SELEC 1", "failed.*syntax error"),
        ("FROM 'shot.csv'", r"only the files in .*'said/1\.json'"),
        (f"{JOIN} WHERE nr > 2", "gives no rows"),
    ],
)
def test_a_mistake_gets_a_message(source, query, message):
    with pytest.raises(DataError, match=message):
        read(source, query=query)
