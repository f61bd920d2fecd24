"""The report, in a real browser."""

import csv
import io
import json
import shutil
from dataclasses import replace
from itertools import combinations
from urllib.request import urlopen

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from capmill.api import Captioner, compare, open_store
from capmill.storage.feature_files import ImageFeatures, write_features
from capmill.storage.runs import Run
from capmill.storage.shards import to_table, vectors
from capmill.storage.store import Store
from capmill.tasks.runs.compare import gather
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
    shown = [cell.split()[0] for cell in tab.locator("#splits td").all_inner_texts() if cell.strip()]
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
    assert tab.eval_on_selector_all("defs image", decode) >= 8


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


def test_a_runs_weakest_concepts_come_first_with_their_images(visit, page, trained, rows):
    table = visit(page).locator(".by-concept > div").first
    sql = """SELECT concept_id, count(*), avg(cider) FROM predictions JOIN image_concepts USING (image_id)
    WHERE run = ? GROUP BY 1 ORDER BY 3"""
    wanted = rows(trained, sql, parameters=texts(table, "bdi"))
    links = [link.get_attribute("href") for link in table.locator("a").all()]
    assert links == [f"#concept-{concept}" for concept, _, _ in wanted] and len(links) > 1
    assert texts(table, "td:nth-child(2)") == [str(count) for _, count, _ in wanted]
    assert texts(table, "td:nth-child(3)") == [f"{cider:.2f}" for _, _, cider in wanted]


def test_the_verdict_and_the_floors_are_those_of_compare_and_evaluate(visit, page, trained, rows):
    tab = visit(page)
    ranked = [run for (run,) in rows(trained, "SELECT run FROM scores WHERE metric = 'CIDEr' ORDER BY value")]
    aligned = gather(ranked, str(trained), None, "val").aligned
    (lead,) = compare(aligned.systems, aligned.references, ["cider"]).differences
    (verdict,) = texts(tab, ".verdicts li")
    assert verdict.startswith(ranked[1]) and f"{ranked[0]} by {lead.value:.3f} CIDEr" in verdict
    assert f"{lead.low:+.3f} to {lead.high:+.3f}" in verdict and ("more than noise" in verdict) == lead.significant
    floors = rows(trained, "SELECT DISTINCT metric, value FROM scores WHERE metric LIKE 'floor%' ORDER BY 1")
    assert texts(tab, ".floors b") == [f"{value:.3f}" for _, value in floors] != []


def test_each_of_a_runs_two_ciders_names_its_images_and_decoding(visit, trained, tmp_path, rows):
    home = Store.at(shutil.copytree(trained, tmp_path / "home"))
    record = home.run("meta").record()
    home.run("meta").save_record(replace(record, settings=record.settings | {"validation_images": 3}))
    evaluate(EvaluateRequest("meta", home, changes={"decode.beam": 2, "decode.length_penalty": 0}))
    home.run("dat").delete()
    ((images,),) = rows(trained, "SELECT count(*) FROM images WHERE split = 'val'")
    tab = visit(tmp_path / "home")
    training, evaluated = texts(tab, "#run-list .figure small")
    assert training.startswith("3 val images, beam 3") and evaluated.startswith(f"{images} val images, best cross")
    (verdict,) = texts(tab, ".verdicts li")
    assert "beam 2, up to" in verdict and "beam 3, length penalty" in verdict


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
    assert "of the store store" in other.inner_text() and not other.locator(".by-concept").count()
    assert "interrupted" in tab.inner_text("#runs") and "not finished an epoch" in tab.inner_text("#runs")


def test_each_word_has_its_tag_gate_and_heat_map(visit, page, trained, scenes):
    tab = visit(page)
    figure = tab.locator(".explained").first
    (caption,) = Captioner("dat", trained)(scenes / "images" / texts(figure, ".small")[0])
    assert texts(figure, ".words b") == caption.caption.split() and texts(figure, ".tag") == caption.tags
    assert [float(text[:-1]) / 100 for text in texts(figure, ".gate")] == pytest.approx(caption.gates, abs=0.02)
    assert texts(tab, ".legend dt") == ["Attention", "The tag", "The gate"]
    assert figure.locator(".picture").bounding_box()["height"] > 300
    figure.locator("input").first.check()
    width = float(figure.locator(".heat").get_attribute("width"))
    for word, box in zip(caption.caption.split(), caption.boxes, strict=True):
        assert texts(figure, ".reading")[0].startswith(f"“{word}”")
        with urlopen(figure.locator(".heat").get_attribute("href")) as encoded:
            heat = Image.open(io.BytesIO(encoded.read()))
        left, top, right, bottom = (corner * heat.width / width for corner in box)
        middle = min(int((top + bottom) / 2), heat.height - 1), min(int((left + right) / 2), heat.width - 1)
        assert np.asarray(heat)[middle] >= 0.8 * np.asarray(heat).max() > 0
        tab.keyboard.press("ArrowRight")


def view_of(tab):
    return list(map(float, tab.get_attribute("#map", "viewBox").split()))


def chosen(tab):
    return [card.get_attribute("data-concept") for card in tab.locator(".concept.chosen").all()]


def test_the_map_zooms_and_moves_and_lets_the_page_scroll(visit, page):
    tab = visit(page)
    whole = view_of(tab)
    tab.locator(".dot").first.hover()
    assert tab.inner_text("#about").startswith("scene_")
    tab.keyboard.down("Control")
    tab.mouse.wheel(0, -100)
    tab.wait_for_selector("#map.zoomed")
    tab.keyboard.up("Control")
    zoomed, top = view_of(tab), tab.evaluate("scrollY")
    tab.mouse.wheel(0, 50)
    until(tab, lambda: tab.evaluate("scrollY") > top)
    assert view_of(tab) == zoomed
    tab.click("#zoom-reset")
    assert view_of(tab) == whole
    tab.click("#zoom-in")
    before, frame = view_of(tab), tab.locator("#map").bounding_box()
    tab.mouse.move(frame["x"] + 300, frame["y"] + frame["height"] - 50)
    tab.mouse.down()
    tab.mouse.move(frame["x"] + 240, frame["y"] + frame["height"] - 50)
    tab.mouse.up()
    assert view_of(tab)[0] > before[0] and view_of(tab)[2] == pytest.approx(before[2]) and not chosen(tab)


def until(tab, condition):
    for _ in range(400):
        if condition():
            return
        tab.wait_for_timeout(50)
    pytest.fail("The page never got there")


def test_a_chosen_concept_is_in_the_address(visit, page):
    tab = visit(page)
    whole = view_of(tab)
    first, last = (
        disc.get_attribute("data-concept") for disc in (tab.locator(".disc").first, tab.locator(".disc").last)
    )
    tab.locator(".disc").last.click()
    assert tab.url.endswith(f"#concept-{last}") and chosen(tab) == [last]
    tab.select_option("#concept-menu", first)
    assert chosen(tab) == [first]
    tab.go_back()
    until(tab, lambda: chosen(tab) == [last])
    shared, view = tab.url, view_of(tab)
    tab.go_back()
    until(tab, lambda: not chosen(tab) and view_of(tab) == whole)
    tab.goto("about:blank")
    tab.goto(shared)
    assert chosen(tab) == [last] and view_of(tab) == view
    assert 0 <= tab.locator("#map").bounding_box()["y"] < 200


def test_the_map_works_from_the_keyboard(visit, page):
    tab = visit(page)
    whole = view_of(tab)

    def focused():
        return tab.evaluate("document.activeElement.dataset.concept")

    tab.focus("#concept-menu")
    tab.keyboard.press("Shift+Tab")
    start = focused()
    for key in ("ArrowLeft", "ArrowRight"):
        if focused() == start:
            tab.keyboard.press(key)
    tab.keyboard.press("Enter")
    assert chosen(tab) == [focused()] != [start] and tab.url.endswith(f"#concept-{focused()}")
    before = view_of(tab)
    tab.keyboard.press("+")
    assert view_of(tab)[2] < before[2]
    tab.keyboard.press("Escape")
    assert view_of(tab) == whole and not chosen(tab)
    tab.keyboard.press("Tab")
    assert tab.evaluate("document.activeElement.id") == "concept-menu"


@pytest.mark.parametrize("width", [360, 390, 800, 1200])
def test_nothing_is_cut_off_and_no_labels_collide(visit, page, width):
    tab = visit(page)
    tab.set_viewport_size({"width": width, "height": 700})
    tab.reload()
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.textContent)"
    assert tab.eval_on_selector_all(".card, td", too_wide) == []
    tab.eval_on_selector_all("#map text", "all => all.forEach(each => each.textContent = 'a long name '.repeat(2))")
    tab.click("#zoom-reset")
    boxes = [label.bounding_box() for label in tab.locator("#map text.placed").all()]
    assert boxes and all(box["height"] >= 11 for box in boxes)
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] - 1 or abs(a["y"] - b["y"]) >= a["height"] - 4


def test_the_audit_and_model_written_descriptions(visit, store):
    opened = Store.at(store)
    snapshot = opened.snapshot()
    images = opened.read(snapshot.tables["images"])
    first = images.to_pylist()[0]
    copy = first | {"image_id": "copy", "file_name": "copy.jpg", "split": "test" if first["split"] == "val" else "val"}
    keys = images["key"].to_pylist()
    described = to_table("descriptions", {"key": keys, "caption": [MARKUP] * 48, "model": ["a/model"] * 48})
    tables = {
        "images": opened.write_table("images", pa.concat_tables([images, pa.Table.from_pylist([copy], images.schema)])),
        "descriptions": opened.write_table("descriptions", described),
    }
    # Captions whose embeddings point away from every picture.
    said = opened.read(snapshot.tables["caption_clip"])
    opposite = to_table("caption_clip", {"key": said["key"], "embedding": -vectors(said["embedding"])})
    shards = opened.write_table("caption_clip", opposite).shards
    tables["caption_clip"] = replace(snapshot.tables["caption_clip"], shards=shards)
    opened.publish(replace(snapshot, tables=snapshot.tables | tables), snapshot)
    tab, found = visit(store), open_store(store).audit()
    pair = tab.locator("#duplicates figure").first
    assert set(texts(pair, "bdi")) == {"copy.jpg", first["file_name"]} and pair.locator("use").count() == 2
    assert texts(tab, "#misfits p:first-child") == [each.caption for each in found.misfits[:6]] != []
    assert tab.locator("#misfits use").count() == 6 and f"{len(found.misfits)} found" in tab.inner_text("#audit")
    assert texts(tab, ".description") == [f"Model-written, by a/model: {MARKUP}"] * 8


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
    assert texts(tab, "main > .caveat")[0].startswith("2 of the pictures") and names[3] in tab.inner_text("#rejects")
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
