"""The commands that train and use runs, as a user types them."""

import json
import shutil

import pytest


def sets(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def test_train_evaluate_caption_export_and_compare(server, trained, scenes, capmill, tiny, rows, tmp_path):
    store = shutil.copytree(trained, tmp_path / "my store")
    short = ["--where", "len(tokens) < 12"]
    assert capmill("train", "pos-sat", "--store", store, "--name", "sat", *sets(tiny), *short).stdout == "sat\n"
    assert rows(store, "SELECT condition FROM runs WHERE run = 'sat'") == [(short[1],)]
    scores = capmill("evaluate", "latest", "--store", store, "--json", "--results", tmp_path / "sat.json").json()
    assert rows(store, "SELECT value FROM scores WHERE run = 'sat' AND metric = 'CIDEr'") == [(scores["CIDEr"],)]
    assert capmill("score", tmp_path / "sat.json", scenes / "captions.json", "--json").json()["CIDEr"] == pytest.approx(
        scores["CIDEr"]
    )

    first = json.loads((tmp_path / "sat.json").read_text())[0]
    picture = scenes / f"images/scene_{first['image_id']:04}.jpg"
    capmill("export", "sat", tmp_path / "model", "--store", store)
    (found,) = capmill("caption", tmp_path / "model", picture, "--json").json()
    assert (found["image"], found["caption"]) == (str(picture), first["caption"])

    compared = capmill("compare", "meta", tmp_path / "sat.json", "--store", store, "--metrics", "cider", "--json")
    assert "Not scored" not in compared.stderr
    ((meta,),) = rows(store, "SELECT value FROM scores WHERE run = 'meta' AND metric = 'CIDEr'")
    assert [estimate["value"] for estimate in compared.json()["scores"]] == pytest.approx([meta, scores["CIDEr"]])
    alone = capmill("compare", tmp_path / "sat.json", "--store", store, "--metrics", "cider", "--json").json()
    assert alone["scores"][0]["value"] == pytest.approx(scores["CIDEr"])


def test_results_never_overwrite_a_users_file(trained, capmill, tmp_path):
    (mine := tmp_path / "captions.csv").write_text("image,caption")
    failed = capmill("evaluate", "latest", "--store", trained, "--results", mine, fails=True)
    assert "not overwritten" in failed.stderr and mine.read_text() == "image,caption"


def test_a_sweep_skips_finished_runs(server, store, capmill, tiny):
    command = ["sweep", "--store", store, "--vary", "model=pos-dat", *sets(tiny | {"xe.epochs": 1})]
    first = capmill(*command, "--vary", "xe.tag_weight=1,0.5", "--format", "csv")
    header, *lines = first.stdout.splitlines()
    assert header.startswith("model,xe.tag_weight,BLEU-1") and [line.split(",")[1] for line in lines] == ["1", "0.5"]
    second = capmill(*command, "--vary", "xe.tag_weight=1,0.5,0.25", "--format", "latex")
    assert (first.stderr.count("epoch 1 of 1"), second.stderr.count("epoch 1 of 1")) == (2, 1)
    assert second.stdout.count(r"\\") == 4 and r"xe.tag\_weight" in second.stdout


def test_import_and_export(store, capmill, rows, tmp_path):
    capmill("export", "clip", tmp_path / "grid.hdf5", "--store", store, "--format", "hdf5")
    assert "768 wide" in capmill("import", tmp_path / "grid.hdf5", "--store", store, fails=True).stderr
    capmill("import", tmp_path / "grid.hdf5", "--store", store, "--name", "grid", "--width", "768")
    assert rows(store, "SELECT count(*) FROM regions_grid JOIN clip USING (image_id) WHERE features = grid") == [(48,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "cm_meta"], "Use one of: transformer"),
        (["train", "cm-meta", "--set", "epoch=1"], "nearest is xe.epochs"),
        (["train", "cm-meta", "--name", "../up"], "cannot be a name"),
        (["evaluate", "mta"], "Its runs: dat, meta"),
        (["evaluate", "meta", "--metrics", "blue"], "blue"),
        (["caption", "meta", "nothing.jpg"], "no file or folder nothing.jpg"),
        (["compare", "meta", "dat", "--split", "test"], "capmill evaluate meta --split test"),
        (["export", "regions", "out"], "--format"),
    ],
)
def test_a_mistake_gets_a_line_or_two(trained, capmill, arguments, message):
    failed = capmill(*arguments, "--store", trained, fails=True)
    assert message in failed.stderr and len(failed.stderr.splitlines()) <= 2 and not failed.stdout
