"""The wheel, used from outside the checkout: the demo, and the examples of docs/extending.md."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.test_docs import commands
from tests.test_package import MAY_IMPORT, ROOT

EXTENDING = ROOT / "docs" / "extending.md"
EXAMPLES = dict(re.findall(r"as\s`(\w+\.py)`:\n\n```python\n(.*?)```", EXTENDING.read_text("utf-8"), re.DOTALL))
SOURCES = {path.relative_to(ROOT) for f in MAY_IMPORT for path in (ROOT / f).rglob("*.*") if path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for path in (*SOURCES, "pyproject.toml", "README.md", "LICENSE"):
        (folder / "checkout" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, folder / "checkout" / path)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, folder / "checkout"]
    subprocess.run(command, check=True, capture_output=True, cwd=folder)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_source_file_and_runs_the_demo(server, site, tmp_path):
    held = {path.relative_to(site / "capmill") for path in site.glob("capmill/**/*.*") if path.suffix != ".pyc"}
    assert held == SOURCES
    demo = "from capmill.cli import main; print(main.__file__); main.main()"
    command = [sys.executable, "-c", demo, "demo", "--scenes", "40"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site)) and "made up" in done.stderr
    for shown in ("40 images", "CIDEr", "a reference", "keywords", "capmill build PATH"):
        assert shown in done.stdout
    assert re.search(r"flower\.jpg +A .*flower.*CC BY", done.stdout)


def test_the_examples_of_extending_run(server, site, store, scenes, capmill, rows, tiny, tmp_path):
    assert len(EXAMPLES) == 3 and all(code.count("\n") < 40 for code in EXAMPLES.values())
    for name, code in EXAMPLES.items():
        (tmp_path / name).write_text(code)
    # As with the installed command, the folder that we work in is not on Python's path.
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "PYTHONSAFEPATH": "1"}}
    places = {"SOURCE": scenes, "DIR": store, "PICTURE": scenes / "images" / "scene_0000.jpg"}
    quick = [part for key, value in tiny.items() for part in ("--set", f"{key}={value}")]
    for name, *arguments in commands(EXTENDING):
        capmill(name, *(places.get(each, each) for each in arguments), *quick * (name == "train"), **options)
    assert rows(store, "SELECT count(*) FROM blur JOIN regions_resnet USING (image_id) WHERE score > 0") == [(48,)]
    assert rows(store, "SELECT DISTINCT model FROM runs JOIN scores USING (run)") == [("my_model:OneLayer",)]

    for name in EXAMPLES:
        (tmp_path / name).write_text("open('imported', 'w')")
    for command in (["status"], ["query", "FROM blur, runs"], ["report"], ["build", "--dry-run"]):
        capmill(*command, "--store", store, **options)
    assert "--code my_model" in capmill("evaluate", "one-layer", "--store", store, fails=True, **options).stderr
    assert not (tmp_path / "imported").exists()
