"""The layout: who may import whom, and what the light commands load."""

import ast
import pkgutil
import subprocess
import sys
from importlib.util import find_spec, resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASE = {"models", "metrics", "storage"}
MAY_IMPORT = {
    "cli": {"flows", "tasks", "report", "training", *BASE},
    "api": {"flows", "tasks", "report", "training", *BASE},
    "flows": {"tasks", "storage"},
    "tasks": {"report", "training", *BASE},
    "report": {"storage", "metrics"},
    "training": BASE,
    **dict.fromkeys(BASE, frozenset()),
}
SETTINGS = ("capmill.training.settings", "capmill.training.presets")
BANNED = {"models": {"duckdb"}, "metrics": {"torch"}, "storage": {"torch"}, "training": {"duckdb", "pydantic"}}


def imports(path, namespace=("capmill",)):
    package = ".".join([*namespace, *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", sorted(MAY_IMPORT))
def test_import_directions(folder):
    found = [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports(path)]
    assert found
    for path, name in found:
        top, *rest = name.split(".")
        if top == "capmill" and not (folder == "flows" and name.startswith(SETTINGS)):
            assert rest[0] in {folder, *MAY_IMPORT[folder]}, f"{path} imports {name}"
        assert top not in BANNED.get(folder, ()), f"{path} imports {name}"
        assert folder == "flows" or not top.startswith("prefect"), f"{path} imports {name}"


def test_the_benchmarks_import_only_what_exists():
    names = {name for path in (ROOT / "benchmarks").glob("*.py") for name in imports(path, ())}
    assert {"capmill.training.inputs.InputLoader", "benchmarks.harness.table"} <= names
    for name in sorted(names):
        top = name.partition(".")[0]
        if top in ("capmill", "benchmarks", "tests"):
            pkgutil.resolve_name(name)
        elif top != "detectron2":
            assert find_spec(top), name


def loaded(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_light_commands_load_neither_torch_nor_prefect(trained, scenes, tmp_path):
    (tmp_path / "results.json").write_text(
        '[{"image_id": 1, "caption": "a star"}, {"image_id": 2, "caption": "a car"}]'
    )
    for command in (
        ["--help"],
        ["query", "FROM concepts", "--store", trained],
        ["status", "--store", trained],
        ["score", tmp_path / "results.json", scenes / "captions.json"],
        ["compare", "meta", "dat", "--store", trained],
    ):
        modules = loaded("-m", "capmill.cli", *command)
        assert "typer" in modules and not modules & {"torch", "prefect"}, command


def test_training_loads_nothing_that_a_bare_gpu_machine_lacks():
    modules = loaded("-c", "import capmill.training.loop")
    assert "torch" in modules and not modules & {"prefect", "duckdb", "pydantic", "PIL", "open_clip", "sklearn"}
