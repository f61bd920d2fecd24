"""The command, the flow, and the page's arithmetic."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capmill.api import DataError, open_store
from capmill.report.charts import Axis
from capmill.report.evaluations import mean_of
from capmill.report.layout import HUB, SIZE, place_discs, place_dots
from capmill.report.render import is_report
from capmill.report.words import heat
from capmill.storage.store import Store
from capmill.tasks.inspect.attention import patch_box
from capmill.tasks.inspect.report import write_report


def test_the_command_shows_the_runs_asked_for(trained, capmill, tmp_path):
    done = capmill("report", "--store", trained, "--run", "meta", cwd=tmp_path)
    assert done.stdout == f"{tmp_path / 'report.html'}\n" and "48 images" in done.stderr
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<bdi>meta</bdi>" in page and "<bdi>dat</bdi>" not in page and str(trained.parent) not in page


@pytest.mark.parametrize(("names", "shown"), [(["latest", "dat"], ["dat"]), (["latest:cm-meta"], ["meta"])])
def test_latest_names_a_run(trained, tmp_path, names, shown):
    store = Store.at(trained)
    written = write_report(store, store.snapshot(), tmp_path / "report.html", names)
    assert [row[0] for row in written.scores] == shown and "1 run." in written.headline


def test_mistakes_are_named(trained, tmp_path):
    with pytest.raises(DataError, match="has no run 'best'"):
        open_store(trained).report(tmp_path / "report.html", ["best"])
    with pytest.raises(DataError, match=r"ends in \.html"):
        open_store(trained).report(tmp_path / "captions.csv")


@pytest.mark.parametrize(
    ("file", "note"),
    [("run.json", "is left out"), ("xe.safetensors", "is not shown word by word"), ("curves.parquet", "in detail")],
)
def test_a_damaged_run_costs_only_its_own_part(trained, tmp_path, file, note):
    reader = open_store(shutil.copytree(trained, tmp_path / "store"))
    folder = reader.store.run("dat").folder
    folder.write(file, folder.read(file)[:-100])
    written = write_report(reader.store, reader.snapshot, tmp_path / "report.html")
    assert len(written.notes) == 1 and note in written.notes[0] and "meta" in [row[0] for row in written.scores]
    page = Path(written.path).read_text("utf-8")
    assert note in page and str(tmp_path) not in page


# How the first release's pages open.
FIRST_RELEASE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>photos · capmill report</title>
"""


def test_only_a_page_as_capmill_wrote_it_is_overwritten(built, tmp_path):
    reader = open_store(built)
    ours = Path(reader.report(tmp_path / "first.html")).read_bytes()
    page = tmp_path / "page.html"
    for content in (b"<!doctype html><title>Mine</title>", ours.replace(b"<h2>Data", b"<h2>My notes")):
        page.write_bytes(content)
        with pytest.raises(DataError, match="not overwritten"):
            reader.report(page)
        assert page.read_bytes() == content
    # A page that was copied here has no receipt. Nor has one of the first release.
    page.write_text(FIRST_RELEASE, "utf-8")
    reader.report(page)
    assert page.read_bytes() == ours and is_report(ours)


def test_scores_of_weights_that_were_replaced_are_left_out(trained, tmp_path):
    reader = open_store(shutil.copytree(trained, tmp_path / "store"))
    reader.store.run("meta").folder.write("xe.safetensors", reader.store.run("dat").read_bytes("xe.safetensors"))
    written = write_report(reader.store, reader.snapshot, tmp_path / "report.html", ["meta"])
    assert not written.scores and "weights have changed" in written.notes[0]


def test_a_read_only_store_with_an_interrupted_run_of_code_that_was_not_named(trained, tmp_path):
    store = Store.at(shutil.copytree(trained, tmp_path / "store"))
    store.run("dat").save_record(replace(store.run("dat").record(), model="pos_own:Model", state="running"))
    (tmp_path / "pos_own.py").write_text("raise SystemExit('it was imported')")
    # Root may write anywhere, unless it gives that up.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", str(store)], check=True)
    try:
        assert subprocess.run([*unprivileged, "touch", f"{store}/new"], capture_output=True).returncode
        command = [*unprivileged, sys.executable, "-m", "capmill.cli", "report", "--store", str(store)]
        subprocess.run(command, cwd=tmp_path, check=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", str(store)], check=True)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "interrupted" in page and "pos_own:Model" in page and "left out:" not in page


def test_an_interval_is_as_wide_as_theory_says():
    values = np.random.default_rng(0).normal(size=400)
    mean, low, high = mean_of(values)
    assert (mean - low, high - mean) == pytest.approx([1.96 * values.std() / 20] * 2, rel=0.1)
    assert mean_of(values[:4]).low is None


@pytest.mark.parametrize("count", [1, 2, 9, 150])
def test_discs_keep_their_areas_and_stay_apart_in_the_frame(count):
    random = np.random.default_rng(count)
    sizes = random.integers(100, 1000, count)
    centres, radii = place_discs(random.normal(size=(count, 16)), sizes)
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2) - radii - radii[:, None]
    assert (gaps[~np.eye(count, dtype=bool)] > -1e-6).all() and np.pi * np.square(radii).sum() > 0.3 * SIZE.prod()
    assert (centres >= radii[:, None]).all() and (centres + radii[:, None] <= SIZE).all()
    assert radii**2 / sizes == pytest.approx(radii[0] ** 2 / sizes[0])


def test_like_concepts_lie_together_and_sure_pictures_inside():
    random, families = np.random.default_rng(0), np.arange(40) % 4
    centres, _ = place_discs(np.eye(16)[families] + 0.1 * random.normal(size=(40, 16)), np.full(40, 100))
    nearest = np.linalg.norm(centres[:, None] - centres, axis=2).argsort(1)[:, 1]
    assert (families[nearest] == families).mean() > 0.7
    distances = np.linalg.norm(place_dots(np.array([[0.6, 0.4], [1, 0], [0.8, 0.2]])), axis=1)
    assert HUB < distances[1] < distances[2] < distances[0] < 1


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=1))
def test_an_axis_holds_its_values(values):
    axis = Axis.over(values)
    assert 2 <= len(axis.ticks) <= 7 and all(0 <= axis.percent(value) <= 100 for value in values)


def test_a_patch_is_placed_where_clip_saw_it():
    assert patch_box(8, 7, 900, 700, "crop") == [200, 100, 300, 200]
    assert patch_box(48, 7, 1400, 700, "squash") == [1200, 600, 1400, 700]


def test_heat_is_the_largest_weight_that_covers_each_place():
    cells = heat([[0, 0, 320, 320], [160, 160, 480, 320], [-9, -9, 1, 1]], [0.1, 0.4, 0.2], 640, 320)
    assert cells.shape == (32, 64)
    assert [cells[0, 0], cells[9, 9], cells[20, 20], cells[20, 40], cells[5, 40]] == [0.5, 0.25, 1, 1, 0]
