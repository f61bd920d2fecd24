"""Small datasets in the forms that public tools write, which lie beside the real test data."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from capmill.storage.errors import DataError
from capmill.storage.images import read_image
from capmill.storage.keys import key_of
from tests.storage.sources.datasets import column, read, reasons

DATA = os.environ.get("CAPMILL_TEST_DATA")
CASES = sorted(path.parents[0] for path in Path(DATA).parent.glob("cases/*/data")) if DATA else []
GUIDE = (Path(__file__).parents[3] / "docs/sources.md").read_text("utf-8")
QUERIES = {"line_aligned_multi30k": GUIDE.partition("```sql")[2].partition("```")[0]}


@pytest.mark.skipif(not CASES, reason="CAPMILL_TEST_DATA is unset, or has no cases beside it")
@pytest.mark.parametrize("case", CASES or [None], ids=lambda case: case and case.name)
def test_gives_what_is_expected(case):
    expected = json.loads((case / "expected.json").read_text())
    source = case / expected["source"]
    if case.name in QUERIES:
        with pytest.raises(DataError, match=r"source\.query"):
            read(source)
    dataset = read(source, query=QUERIES.get(case.name))
    captions = dict(zip(dataset.captions["raw"].to_pylist(), dataset.captions["image_id"].to_pylist(), strict=True))
    assert (len(dataset.images), len(dataset.captions)) == (expected["images"], expected["captions"])
    assert not reasons(dataset)
    assert expected["one_caption"] in captions and expected.get("absent_caption") not in captions
    splits = Counter(column(dataset, "split").values())
    assert splits == expected["splits"] if expected["splits"] else splits["train"]
    if "one_caption_file" in expected:
        assert column(dataset, "path")[captions[expected["one_caption"]]] == expected["one_caption_file"]
    for path, key in column(dataset, "key", by="path").items():
        assert key_of(read_image(dataset.pictures, path)) == key
