"""The report, in a real browser."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from capmill.api import Captioner, open_store
from capmill.storage.feature_files import ImageFeatures, write_features
from capmill.storage.runs import Run
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.transfer.imports import import_features

MARKUP = "\"'></title></svg></script><img src=x onerror=alert(1)><!--{{7*7}}&amp;"


@pytest.fixture(scope="module")
def page(trained, tmp_path_factory):
    open_store(trained).report(path := tmp_path_factory.mktemp("page") / "report.html")
    return path


def texts(tab, selector):
    return [" ".join(text.split()) for text in tab.locator(selector).all_text_contents()]


def test_the_data_is_what_sql_shows(visit, page, trained, rows):
    tab = visit(page)
    splits = rows(trained, "SELECT split, count(*), 5 * count(*) FROM images GROUP BY 1")
    shown = [text for text in texts(tab, "#splits td") if text]
    assert set(zip(shown[::3], map(int, shown[1::3]), map(int, shown[2::3]), strict=True)) == set(splits)
    for length, count in rows(trained, "SELECT len(tokens), count(*) FROM captions GROUP BY 1"):
        assert tab.locator(f'#lengths [title="{length} words: {count} captions"]').count() == 1
    assert set(texts(tab, "#tags .tag")) == {tag for (tag,) in rows(trained, "SELECT unnest(tags) FROM captions")}
    for concept, keywords, exemplars in rows(trained, "SELECT concept_id, keywords, len(exemplars) FROM concepts"):
        assert texts(tab, f"#concept-{concept} p") == [", ".join(keywords)]
        assert tab.locator(f"#concept-{concept} use").count() == min(6, exemplars)
    sql = """SELECT boxes[list_position(scores, list_max(scores))]
    FROM regions JOIN images USING (image_id) WHERE file_name = ?"""
    ((box,),) = rows(trained, sql, parameters=texts(tab, "#samples bdi")[:1])
    assert corners(tab.locator("#samples rect").first) == pytest.approx(box, abs=0.2)
    decode = "all => Promise.all(all.map(each => each.decode())).then(done => done.length)"
    assert tab.eval_on_selector_all("image", decode) >= 8


def corners(rectangle):
    x, y, width, height = (float(rectangle.get_attribute(name)) for name in ("x", "y", "width", "height"))
    return [x, y, x + width, y + height]


def test_scores_come_with_intervals_and_caveats(visit, page, trained, rows):
    tab = visit(page)
    for run, value, caveats in rows(trained, "SELECT run, value, caveats FROM scores WHERE metric = 'CIDEr'"):
        row = tab.locator(".scores tr", has=tab.get_by_text(run, exact=True))
        shown, interval = row.locator("td").nth(1).inner_text().split()
        low, high = map(float, interval.split("\N{EN DASH}"))
        assert shown == f"{value:.3f}" and low < value < high
        assert [mark.get_attribute("title") for mark in row.locator("sup").all()] == caveats != []
        detail = tab.locator(".run", has=tab.locator(f"summary bdi:text-is('{run}')"))
        assert set(caveats) <= set(texts(detail, ".caveat")) and caveats[0] in texts(tab, "#scores .caveat")[0]
        ranked = rows(trained, "SELECT cider FROM predictions WHERE run = ? ORDER BY cider DESC", parameters=[run])
        best_then_worst = [f"{cider:.2f}" for (cider,) in ranked[:4] + ranked[::-1][:4]]
        assert [text.split()[1] for text in texts(detail, ".example .small")] == best_then_worst
        assert detail.locator(".example li").count() == 8 * 5
        assert detail.locator("circle").count() == len(rows(trained, "FROM curves WHERE run = ?", parameters=[run]))
    sql = "SELECT concept_id, avg(cider) FROM predictions JOIN image_concepts USING (image_id) WHERE run = ? GROUP BY 1"
    for concept, cider in rows(trained, sql, parameters=texts(tab, ".by-concept bdi")[:1]):
        assert texts(tab, f".by-concept tr:has([href='#concept-{concept}']) td")[2] == f"{cider:.2f}"


def test_unlike_evaluations_and_a_run_that_has_only_begun(visit, trained, store, tmp_path):
    home = Store.at(shutil.copytree(trained, tmp_path / "home"))
    evaluate(EvaluateRequest("meta,dat", home))
    evaluate(EvaluateRequest("meta", home, "test", metrics=["bleu"]))
    evaluate(EvaluateRequest("meta", home, on=Store.at(store)))
    home.place_for_run("begun").save_record(replace(home.run("dat").record(), best={}, state="running"))
    tab = visit(tmp_path / "home")
    val, test, other = tab.locator(".group").all()
    assert set(texts(val, ".scores bdi")) == {"meta", "dat", "meta,dat"}
    assert sorted(texts(val, ".by-concept bdi")) == ["dat", "meta"]
    assert "CIDEr" not in test.inner_text() and "BLEU-4" in test.inner_text()
    assert str(store) in other.inner_text() and not other.locator(".by-concept").count()
    assert "interrupted" in tab.inner_text("#runs") and "not finished an epoch" in tab.inner_text("#runs")


def test_each_word_has_its_tag_gate_and_region(visit, page, trained, scenes):
    figure = visit(page).locator(".explained").first
    (caption,) = Captioner("dat", trained)(scenes / "images" / texts(figure, ".small")[0])
    assert texts(figure, ".words b") == caption.caption.split() and texts(figure, ".tag") == caption.tags
    assert list(map(float, texts(figure, ".gate"))) == pytest.approx(caption.gates, abs=0.02)
    drawn = [corners(rectangle) for rectangle in figure.locator(".attended rect").all()]
    assert drawn == [pytest.approx(box, abs=0.2) for box in caption.boxes]


def test_the_map_zooms_moves_and_names_its_dots(visit, page):
    tab = visit(page)

    def view():
        return list(map(float, tab.get_attribute("#map", "viewBox").split()))

    whole = view()
    tab.locator(".dot").first.hover()
    assert tab.inner_text("#about").startswith("scene_")
    tab.mouse.wheel(0, -100)
    tab.wait_for_selector("#map.zoomed")
    tab.click("#zoom-reset")
    assert view() == whole
    tab.click("#zoom-in")
    before, frame = view(), tab.locator("#map").bounding_box()
    tab.mouse.move(frame["x"] + 300, frame["y"] + 300)
    tab.mouse.down()
    tab.mouse.move(frame["x"] + 240, frame["y"] + 300)
    tab.mouse.up()
    assert view()[0] > before[0] and view()[2] == pytest.approx(before[2]) and before[2] < whole[2]
    tab.click("#zoom-reset")
    (disc := tab.locator(".disc").last).click()
    assert view()[2] < whole[2] and tab.get_attribute(".concept.chosen", "data-concept") == disc.get_attribute(
        "data-concept"
    )


def test_it_fits_a_phone(visit, page):
    tab = visit(page)
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def filled(table, **values):
    for name, value in values.items():
        column = pa.array([value] * len(table), table[name].type)
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def test_markup_stays_text_wherever_a_store_can_hold_it(visit, trained, tmp_path):
    store = Store.at(shutil.copytree(trained, tmp_path / "store"))
    snapshot, word = store.snapshot(), MARKUP.replace(" ", "/")
    changes = {
        "images": {"file_name": MARKUP},
        "captions": {"raw": MARKUP},
        "concept_model": {"keywords": [MARKUP]},
        "regions": {"labels": [MARKUP] * 36},
    }
    tables = dict(snapshot.tables)
    for name, values in changes.items():
        written = store.write_table(name, filled(store.read(tables[name]), **values))
        tables[name] = replace(tables[name], shards=written.shards)
    store.root.remove("snapshots")
    store.publish(replace(snapshot, tables=tables, source="<img src=x>", notes=(MARKUP,)), None)
    store.run("dat").save_words([word] * len(store.run("dat").words()))
    run = Run(store.root / "runs" / "<img src=x onerror=alert(1)>")
    shutil.move(store.run("meta").folder.url, run.folder.url)
    run.save_record(replace(run.record(), run=run.name, caveat=MARKUP, changes={"key": MARKUP}))
    changes = {"evaluations": {"run": run.name, "caveats": [MARKUP]}, "predictions": {"caption": MARKUP}, "scores": {}}
    for name in run.evaluations():
        run.save_evaluation(name, {kind: filled(run.evaluation_table(name, kind), **changes[kind]) for kind in changes})

    tab = visit(tmp_path / "store")
    assert tab.locator("img").count() == 0 and tab.locator("script").count() == 1
    places = "#samples bdi, #samples .key, .picture title, .concept p, .example li, .said, .caveat, #splits p, .note"
    for selector in places.split(", "):
        assert any(MARKUP in text for text in texts(tab, selector)), selector
    for selector in (".scores bdi", ".by-concept bdi", "summary bdi", "#runs a"):
        assert run.name in texts(tab, selector), selector
    assert set(texts(tab, ".words b")) == {word} and tab.title().startswith("<img src=x>")
    tab.locator(".dot").first.hover()
    assert tab.inner_text("#about").count(MARKUP) == 2 and tab.locator("img").count() == 0


def test_a_dataset_with_markup_rejects_and_pictures_that_then_go(visit, scenes, build, tmp_path):
    names = [f"<img src=x onerror=alert({number})>.jpg" for number in range(4)]
    (dataset := tmp_path / "dataset").mkdir()
    for number, name in enumerate(names[:3]):
        shutil.copyfile(scenes / "images" / f"scene_{number:04}.jpg", dataset / name)
    with (dataset / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((name, MARKUP) for name in names)])
    build(dataset, tmp_path / "store", [], {"source.max_rejected": 0.5})
    (dataset / names[0]).unlink()
    shutil.copyfile(dataset / names[2], dataset / names[1])
    tab = visit(tmp_path / "store")
    assert set(texts(tab, ".missing")) == set(names[:2]) and texts(tab, "#samples title") == names[2:3]
    assert texts(tab, ".caveat")[0].startswith("2 of the pictures") and names[3] in tab.inner_text("#rejects")
    assert MARKUP in tab.inner_text("#samples") and "Median 3" in tab.inner_text("#lengths")
    assert tab.locator("img, #concepts, #scores, #tags").count() == 0


def test_pictures_with_no_captions(visit, scenes, store, build, tmp_path):
    build(shutil.copytree(scenes / "images", tmp_path / "pictures"), store, ["clip", "concepts"], allow_shrink=True)
    tab = visit(store)
    assert "no caption: 48" in tab.inner_text("#splits") and tab.locator("#lengths, #tags").count() == 0
    assert tab.locator("#samples use").count() == 8 and tab.locator(".dot").count() == 48
    assert "no captions" in open_store(store).audit().notes[0]
    assert open_store(store).search(image="scene_0003.jpg")["caption"].null_count == 10


def test_imported_features_with_no_pictures(visit, scenes, build, train, tmp_path):
    store, features = tmp_path / "store", tmp_path / "features"
    build(scenes, store, ["clean", "tag"], {"source.captions_only": True})
    ids = [str(image["id"]) for image in json.loads((scenes / "captions.json").read_text())["images"]]
    write_features(features, (ImageFeatures(name, np.full((3, 2048), int(name), np.float16)) for name in ids), "npz")
    import_features([features], Store.at(store))
    train(store, "pos-sat", "sat", {"model.sees": "regions"})
    tab = visit(store)
    assert tab.locator("image").count() == 0 and tab.locator("#samples .missing").count() == 8
    assert tab.locator(".explained").count() and tab.locator(".words .tag").count() and not texts(tab, ".gate")
