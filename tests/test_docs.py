"""The commands in the docs. All are parsed, and those of the main guides are run, in order, on drawn scenes."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from capmill.cli.main import app
from capmill.storage.errors import DataError
from capmill.tasks.build.recipe import Recipe
from capmill.tasks.settings import override
from capmill.training.presets import small
from tests.tiny_vlm import save_tiny_vlm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = ["README.md", "docs/features.md", "docs/training.md", "docs/store.md", "docs/paper-recipe.md"]
# These have tests of their own, or need what only users have.
NOT_RUN = {"serve", "demo"}


def commands(page):
    """Each `capmill` line of the page's code blocks, with its shell variables filled in. Synopses are left out."""
    variables = {}
    for block in re.findall(r"```\w*\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            line = re.sub(r"\$([A-Z]+)", lambda match: variables.get(match[1], match[0]), line)
            if assigned := re.fullmatch(r'([A-Z]+)="(.*)"', line):
                variables[assigned[1]] = assigned[2]
            elif line.startswith("capmill ") and not re.search(r" \[-", line):
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_setting_exists_and_every_link_leads_somewhere(page):
    group = typer.main.get_command(app)
    for name, *arguments in commands(page):
        changes = group.commands[name].make_context(name, arguments).params.get("changes") or ()
        settings = {"build": Recipe(), "train": small("fusion", 9, False), "sweep": small("fusion", 9, False)}
        if name in settings:
            override(settings[name], dict(change.split("=", 1) for change in changes))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("page", "settings"), [("features.md", Recipe()), ("training.md", small("fusion", 9, False))])
def test_the_settings_tables_name_real_settings(page, settings):
    table = (ROOT / "docs" / page).read_text("utf-8").partition("| Setting |")[2].partition("\n\n")[0]
    keys = [key for row in table.splitlines()[2:] for key in re.findall(r"`(.*?)`", row.split("|")[1])]
    assert len(keys) > 15
    for key in keys:
        try:
            override(Recipe() if key.startswith("compute.") else settings, {key: "?"})
        except DataError as error:
            assert "There is no setting" not in str(error)


def test_the_guides_run(server, built, scenes, capmill, tiny, tmp_path):
    for name in ("DIR", "OTHER", "my-store"):
        shutil.copytree(built, tmp_path / name)
    places = {"SOURCE": scenes, "PATH/TO/DATASET": scenes, "PICTURE": scenes / "images/scene_0000.jpg"}
    places["PATH/TO/PICTURES"] = places["PICTURE"]
    tiny_vlm = save_tiny_vlm(tmp_path / "vlm")
    ran = 0
    for name, *arguments in (command for page in RUN for command in commands(ROOT / page)):
        if name not in NOT_RUN:
            quick = {} if name not in ("train", "sweep") else {"xe.epochs": 1} | ({} if "--from" in arguments else tiny)
            if "--train" in arguments:
                quick["vlm.model"] = tiny_vlm
            options = [part for key, value in quick.items() for part in ("--set", f"{key}={value}")]
            capmill(name, *(places.get(argument, argument) for argument in arguments), *options, cwd=tmp_path)
            ran += 1
    assert ran > 15
