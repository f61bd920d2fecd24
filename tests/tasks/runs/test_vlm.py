"""The `vlm` model from a folder to its exports. Most tests use a tiny model; the last two use the real one."""

import csv
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from capmill.models.device import Hardware
from capmill.models.vlm.captioner import VlmCaptioner
from capmill.models.vlm.encoder import TokenEncoder
from capmill.models.vlm.pretrained import find_model, load_network, load_processor
from capmill.models.vlm.settings import DEFAULT_MODEL, Prompt
from capmill.storage.errors import DataError
from capmill.storage.folder import Folder
from capmill.storage.model_written import MARKER
from capmill.storage.store import Store
from capmill.tasks.inspect.report import write_report
from capmill.tasks.runs.auto import choose
from capmill.tasks.runs.caption import Captioner
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.needs import stages_for
from capmill.tasks.runs.pace import Pace
from capmill.tasks.runs.stored import StoredRun
from capmill.tasks.runs.train import TrainRequest, train
from capmill.tasks.scenes import draw_scene
from capmill.tasks.transfer.adapters import export_adapter
from capmill.tasks.transfer.descriptions import export_descriptions
from capmill.training.checkpoints import load_checkpoint
from tests.tiny_vlm import save_tiny_vlm

# As written, with what cleaning would lose, a formula, and text that looks like the model's own tokens.
TEXTS = ("=Lot 12: a BLUE Vase, $4.50!", "Café <image> no. 7")
FLOAT32 = {"compute.precision": "float32"}
QUICK = {"decode.rerank": 0, "xe.epochs": 1, "adapter.rank": 2} | FLOAT32
SHORT = {"decode.max_words": 6}


def draw(folder, seeds, captioned=True):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        draw_scene(seed)[0].save(folder / f"{seed}.jpg")
        if captioned:
            (folder / f"{seed}.txt").write_text(TEXTS[0], "utf-8")


@pytest.fixture(scope="module")
def made(tmp_path_factory, build):
    """A store of the tiny model's tokens, with the run `learnt`. Never change it: use `own`."""
    root = tmp_path_factory.mktemp("vlm")
    model = save_tiny_vlm(root / "model")
    draw(root / "photos" / "train", range(16))
    draw(root / "photos" / "val", range(16, 20))
    build(root / "photos", root / "store", ["vlm"], {"vlm.model": model, "source.test_share": 0} | FLOAT32)
    learns = {"adapter.rank": 32, "adapter.places": "attention,feed-forward", "xe.epochs": 15, "xe.rate": 0.01}
    train(TrainRequest("vlm", Store.at(root / "store"), "learnt", changes=QUICK | learns | {"xe.validate_every": 15}))
    return SimpleNamespace(model=model, photos=root / "photos", store=Store.at(root / "store"))


@pytest.fixture
def own(made, tmp_path):
    return Store.at(shutil.copytree(made.store.root.url, tmp_path / "store"))


def documented_captioner(folder):
    """Runs the code in an exported adapter's README, which imports nothing of ours."""
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    assert "capmill" not in code
    names = {}
    exec(code, names)
    return names["captioner"](str(folder))


def test_it_learns_captions_as_they_were_written_and_is_scored_beside_the_floors(own):
    evaluation = evaluate(EvaluateRequest("latest:vlm", own, changes=FLOAT32))
    assert set(evaluation.captions) == {TEXTS[0]}
    assert {"floor_untrained", "floor_constant", "floor_nearest"} <= evaluation.scores.keys()
    assert any("may have seen COCO and Flickr" in caveat for caveat in evaluation.caveats)
    tensors, _ = load_checkpoint(own.run("learnt"), "xe.safetensors")
    assert tensors and all("lora_" in name for name in tensors)


def test_its_runs_are_swept_compared_reported_and_exported(own, server, capmill, tmp_path):
    store = ["--store", own.root.url]
    settings = [part for key, value in (QUICK | SHORT).items() for part in ("--set", f"{key}={value}")]
    capmill("sweep", "--vary", "model=vlm", "--vary", "adapter.depth=0.5,1", *settings, *store)
    swept = [run.name for run in own.runs() if run.name != "learnt"]
    assert len(swept) == 2
    assert "CIDEr" in capmill("compare", *swept, *store).stdout
    write_report(own, own.snapshot(), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert swept[0] in page and "before training" in page and "may have seen COCO and Flickr" in page
    capmill("export", "latest:vlm", tmp_path / "adapter", *store)
    assert (tmp_path / "adapter" / "adapter_model.safetensors").exists()


def test_a_build_that_trains_ends_with_one_score_and_the_next_command(made, server, capmill, rows, tmp_path):
    for split, seeds in (("train", range(4)), ("val", range(4, 6))):
        draw(tmp_path / "photos" / split, seeds)
    store = tmp_path / "store"
    options = ["--stages", "clean", "--set", f"vlm.model={made.model}", "--set", "compute.device=cpu"]
    printed = capmill("build", tmp_path / "photos", "--store", store, "--train", *options).stdout
    ((run, cider),) = rows(store, "SELECT run, value FROM scores WHERE metric = 'CIDEr'")
    assert f"{run} on 2 val images: CIDEr {cider:.3f}" in printed and "the untrained model" in printed
    assert printed.endswith(f"capmill caption {run} PICTURE --store {store}\n") and "val CIDEr" not in printed


def test_the_floor_is_what_the_model_writes_with_no_run(made):
    captioner = Captioner("learnt", made.store.root.url, settings=FLOAT32)
    snapshot = made.store.snapshot()
    images = made.store.read(snapshot.tables["images"])[:2]
    floor = captioner.writer.floors([captioner.members[0].features_in(made.store, snapshot, images)])["untrained"]
    files = [made.photos / path for path in images["path"].to_pylist()]
    assert floor == [each.caption for each in Captioner("vlm", settings={"vlm.model": made.model} | FLOAT32)(files)]
    assert [each.caption for each in captioner(files)] == [TEXTS[0]] * 2  # the adapter is back


def test_text_that_looks_like_a_special_token_stays_text(made):
    model = VlmCaptioner.load(made.model, find_model(made.model).revision, Hardware.choose("cpu", "float32"))
    whole, cut = model.tokenize([TEXTS[1], "word " * 50], limit=20)
    assert model.image_token not in whole and whole[-1] == model.end and model.text(whole, Prompt("")) == TEXTS[1]
    assert len(cut) == 20 and model.end not in cut


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(own):
    changes = QUICK | SHORT | {"xe.epochs": 2, "checkpoint_minutes": 0}

    def stop(phase, done, steps):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(TrainRequest("vlm", own, "broken", changes=changes), stop)
    assert own.run("broken").folder.exists("last.safetensors")
    for name in ("broken", "whole"):
        train(TrainRequest("vlm", own, name, changes=changes))
    torch.testing.assert_close(*(load_checkpoint(own.run(name), "xe.safetensors")[0] for name in ("broken", "whole")))


def test_a_run_starts_from_another_and_keeps_its_adapter(own):
    record = train(TrainRequest("auto", own, "child", changes={"xe.epochs": 1} | FLOAT32, parent="learnt"))
    assert (record.model, record.settings["adapter"]["rank"]) == ("vlm", 32)
    assert set(evaluate(EvaluateRequest("child", own, metrics=["bleu"], changes=FLOAT32)).captions) == {TEXTS[0]}
    with pytest.raises(DataError, match=r"cannot change: adapter\.rank"):
        train(TrainRequest("vlm", own, changes={"adapter.rank": 4}, parent="learnt"))


@pytest.mark.parametrize(
    ("model", "preset", "changes", "message"),
    [
        ("vlm", "small", {"scst.epochs": 1}, "no use for the scst"),
        ("vlm", "small", {"model.width": 64}, "no use for the model"),
        ("vlm", "paper", {}, "no preset paper"),
        ("fusion", "small", {"adapter.rank": 4}, "Only vlm has adapter"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(made, model, preset, changes, message):
    with pytest.raises(DataError, match=message):
        train(TrainRequest(model, made.store, preset=preset, changes=changes))


def test_auto_follows_the_size_of_train_and_the_settings_asked_for():
    picks = [choose(images, images * each, "small", {}).model for images in (50, 300, 1500) for each in (1, 5)]
    assert picks == ["vlm"] * 5 + ["fusion"]  # the winners of the measured curve
    assert choose(300, 9000, "small", {}).model == "vlm"
    assert choose(113_000, 567_000, "small", {}).model == "fusion"
    assert choose(113_000, 567_000, "small", {"adapter": {"rank": 8}}).model == "vlm"
    assert choose(300, 300, "small", {"model.width": 64}).model == choose(300, 300, "paper", {}).model == "fusion"
    assert stages_for("auto", "small", {}, 300) == {"vlm", "clip"}


def test_the_time_is_estimated_once_from_the_pace_after_warming_up(caplog):
    times = iter([0, 100, 102, 104, 106])
    pace = Pace(lambda *_: None, lambda: next(times))
    with caplog.at_level("INFO", "capmill"):
        for step in range(1, 306):
            pace("xe", step, 305)
    assert caplog.messages == ["Cross-entropy training will take about 10 minutes more, not counting validation"]


def test_plain_transformers_and_peft_give_the_same_captions(made, own, tmp_path):
    """Barely trained, so that the captions differ from picture to picture and hang on small things."""
    changes = QUICK | SHORT | {"adapter.prompt": 'Say "what" {is} here.', "xe.rate": 0.01}
    train(TrainRequest("vlm", own, "brief", changes=changes))
    export_adapter(StoredRun(own.run("brief")), Folder.at(tmp_path / "adapter"))
    draw(tmp_path / "new", range(100, 104), captioned=False)
    files = sorted((tmp_path / "new").iterdir())
    ours = [each.caption for each in Captioner(tmp_path / "adapter", settings=FLOAT32)(files)]
    theirs = list(map(documented_captioner(tmp_path / "adapter"), files))
    # These never end, and there generate keeps the one token more that could have been the end.
    assert all(" ".join(long.split()).startswith(short) for short, long in zip(ours, theirs, strict=True))
    assert len(set(ours)) > 1 and min(map(len, ours)) > 10
    with pytest.raises(DataError, match="does not overwrite"):
        export_adapter(StoredRun(own.run("brief")), Folder.at(made.photos))


def test_describing_is_incremental_follows_the_run_and_never_touches_captions(made, own, build, rows, tmp_path):
    def describe(run):
        summary = build(None, own.root.url, ["describe"], {"describe.run": run} | FLOAT32)
        return {work.table: work.computed for work in summary.work if work.computed}

    captions = rows(own.root.url, "SELECT * FROM captions ORDER BY ALL")
    assert describe("learnt") == {"descriptions": 20}
    assert rows(own.root.url, "SELECT DISTINCT caption, model FROM descriptions") == [(TEXTS[0], "learnt")]
    assert describe("learnt") == {}
    assert rows(own.root.url, "SELECT * FROM captions ORDER BY ALL") == captions

    export_descriptions(own, str(tmp_path / "alt.csv"), None)
    table = list(csv.DictReader((tmp_path / "alt.csv").open(encoding="utf-8")))
    assert len(table) == 20 and (table[0]["caption"], table[0]["model"]) == (f"'{TEXTS[0]}", "learnt")
    with pytest.raises(DataError, match="nobody"):
        describe("nobody")
    own.run("learnt").delete()
    build(None, own.root.url, ["vlm"])  # a run that has gone stops no other stage


def test_pictures_without_captions_are_described_and_exported_beside_themselves(made, build, rows, tmp_path):
    from pycocotools.coco import COCO

    photos, store = tmp_path / "photos", tmp_path / "store"
    draw(photos, range(2), captioned=False)
    build(photos, store, ["describe"], {"vlm.model": made.model})
    draw(photos / "more", [2], captioned=False)
    draw_scene(3)[0].save(photos / "more" / "2.png")
    assert {work.table: work.computed for work in build(None, store).work if work.computed} == {
        "vlm": 2,
        "descriptions": 2,
    }
    described = dict(rows(store, "SELECT image_id, caption FROM descriptions"))

    export_descriptions(Store.at(store), str(photos / "captions.json"), "coco")
    coco = COCO(str(photos / "captions.json"))
    assert {coco.imgs[each["image_id"]]["file_name"]: each["caption"] for each in coco.anns.values()} == described
    assert all(each["model"] == made.model for each in coco.anns.values())
    export_descriptions(Store.at(store), str(photos), "sidecar")
    assert (photos / "more" / "2.png.txt").read_text("utf-8") == described["more/2.png"] + "\n"
    assert json.loads((photos / MARKER).read_text())["files"].keys() == {"0.txt", "1.txt", "captions.json"}
    build(None, store)
    assert rows(store, "SELECT raw FROM captions") == []

    (photos / "0.txt").write_text("My own words.")
    (note,) = export_descriptions(Store.at(store), str(photos), "sidecar")
    assert "0.txt" in note and (photos / "0.txt").read_text() == "My own words."
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(DataError, match="not overwritten"):
        export_descriptions(Store.at(store), str(tmp_path / "mine.csv"), "csv")
    build(None, store, settings={"source.max_rejected": 1})
    assert rows(store, "SELECT raw FROM captions") == [("My own words.",)]


def test_the_stored_tokens_are_those_of_the_stock_model_for_any_shape():
    folder, hardware = find_model(DEFAULT_MODEL).path, Hardware.choose("cpu")
    picture = draw_scene(0)[0]
    ours = TokenEncoder(DEFAULT_MODEL, None, hardware)([picture, Image.new("RGB", (5000, 1))])
    pixels = load_processor(folder).image_processor([picture], return_tensors="pt")["pixel_values"]
    (stock,) = load_network(folder, torch.float32).get_image_features(pixels).pooler_output
    assert torch.cosine_similarity(torch.from_numpy(ours[0]).float(), stock).min() > 0.999
    assert ours[1].shape == (64, 576) and np.isfinite(ours[1]).all()


def test_the_real_model_captions_with_no_store(capmill, tmp_path):
    Image.new("RGB", (300, 200), "red").save(tmp_path / "red.png")
    (found,) = capmill("caption", "vlm", "red.png", "--json", cwd=tmp_path).json()
    assert found["caption"].startswith("A ") and "red" in found["caption"].split()
    assert [path.name for path in tmp_path.iterdir()] == ["red.png"]
