"""The SQL recipes and the Python examples, run as the docs print them."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from capmill.api import open_store

DOCS = Path(__file__).parents[2] / "docs"
SQL_PAGE = (DOCS / "sql.md").read_text("utf-8")
RECIPES = dict(re.findall(r"### (.+?)\n.*?```sql\n(.*?)```", SQL_PAGE, re.DOTALL))


def test_every_sql_block_is_a_recipe():
    assert len(RECIPES) == SQL_PAGE.count("```sql") > 0


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_finds_rows(trained, title):
    assert len(open_store(trained).query(RECIPES[title]))


def test_the_worst_images_of_a_concept_are_its_lowest(trained, rows):
    ((evaluation,),) = rows(trained, "SELECT evaluation_id FROM evaluations ORDER BY created DESC, run LIMIT 1")
    ciders = dict(
        rows(trained, "SELECT image_id, cider FROM predictions WHERE evaluation_id = ?", parameters=[evaluation])
    )
    concepts = dict(rows(trained, "SELECT image_id, concept_id FROM image_concepts"))
    ((concept, _),) = Counter(concepts[image] for image in ciders).most_common(1)
    sql = RECIPES["The worst images of a concept"].replace("list_contains(keywords, 'snow')", f"concept_id = {concept}")
    found = open_store(trained).query(sql)
    assert found["cider"].to_pylist() == sorted(ciders[image] for image in ciders if concepts[image] == concept)[:10]
    assert {len(references) for references in found["references"].to_pylist()} == {5}


def test_the_table_of_views_is_complete(trained):
    lines = re.findall(r"^\| `(\w+)` \|[^|`]+\| (`.+`) \|$", SQL_PAGE, re.MULTILINE)
    with open_store(trained).connect() as connection:
        views = {name: connection.table(name).columns for (name,) in connection.sql("SHOW TABLES").fetchall()}
    assert {name: re.findall(r"\w+", columns) for name, columns in lines} == views


@pytest.mark.parametrize(("page", "printed"), [("sql.md", "48"), ("python.md", "scene_0000.jpg ")])
def test_the_python_examples_run(trained, scenes, tmp_path, monkeypatch, capsys, page, printed):
    monkeypatch.chdir(tmp_path)
    Path("my-store").symlink_to(trained)
    Path("photos").mkdir()
    shutil.copy(scenes / "images" / "scene_0000.jpg", "photos")
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks).replace("my-run", "meta"), {})
    assert printed in capsys.readouterr().out
