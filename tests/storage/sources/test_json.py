"""JSON in the shapes that datasets and tools write."""

import json

import pytest

from capmill.storage.errors import DataError
from capmill.storage.folder import Folder
from capmill.storage.sources.references import read_references
from tests.storage.sources.datasets import (
    CAPTION_FILES,
    captions_of,
    coco,
    column,
    json_lines,
    karpathy,
    pictures,
    read,
    reasons,
    write,
)

CAPTIONS = {"a.jpg": ["A dog runs", "A wet dog"], "b.jpg": ["Two cats", "A box of cats"]}
ROWS = [(name, text) for name, texts in CAPTIONS.items() for text in texts]
FLAT = [{"image": name, "caption": text} for name, text in ROWS]
NAMES, TEXTS = map(list, zip(*ROWS, strict=True))
FLAGGED = {"caption": "Too blurred to say", "is_precanned": True}


def llava(name, text):
    turns = [{"from": "human", "value": "<image>\nDescribe it."}, {"from": "gpt", "value": text}]
    return {"id": "1", "image": name, "conversations": turns}


def chat(name, text):
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe it."}]}
    return {"images": [name], "messages": [asked, {"role": "assistant", "content": [{"type": "text", "text": text}]}]}


def label_studio(number, name, texts):
    result = [{"from_name": "caption", "to_name": "image", "type": "textarea", "value": {"text": texts}}]
    annotations = [{"id": 1, "result": result, "was_cancelled": False}, {"result": [], "was_cancelled": True}]
    upload = f"7c1e90a0-{name}"
    return {
        "id": number,
        "annotations": annotations,
        "file_upload": upload,
        "data": {"captioning": f"/data/upload/4/{upload}"},
    }


def textcaps(name, text):
    names = {"image_id": name[0], "image_name": name[0], "image_path": f"train/{name}", "image_classes": ["Dog"]}
    return names | {
        "caption_id": 1,
        "caption_str": text,
        "caption_tokens": text.split(),
        "reference_strs": CAPTIONS[name],
    }


SHAPES = {
    "list": FLAT,
    "wrapper": {"name": "pets", "description": "Our pets", "licenses": [{"id": 1, "name": "CC"}], "pets": FLAT},
    "wrapper-in-wrapper": {"dataset": {"version": 2, "items": FLAT}},
    "wrapped-mapping": {"version": 1, "captions": CAPTIONS},
    "mapping": CAPTIONS,
    "mapping-of-stems": {name[0]: texts for name, texts in CAPTIONS.items()},
    "mapping-to-objects": {name: [{"text": text, "by": 1} for text in texts] for name, texts in CAPTIONS.items()},
    "mapping-of-ids": {str(number): record for number, record in enumerate(FLAT)},
    "list-of-mappings": [{name: text} for name, text in ROWS],
    "kohya": {f"/home/ann/img/{name[0]}": {"caption": texts, "tags": "dog, wet"} for name, texts in CAPTIONS.items()},
    "pairs": ROWS,
    "columns": {"image": NAMES, "caption": TEXTS},
    "pandas-columns": {"image": dict(enumerate(NAMES)), "caption": dict(enumerate(TEXTS))},
    "pandas-split": {"columns": ["image", "caption"], "index": [0, 1, 2, 3], "data": ROWS},
    "objects": [{"file": n, "captions": [FLAGGED, *({"caption": t} for t in c)]} for n, c in CAPTIONS.items()],
    "flagged-rows": [*FLAT, {"image": "a.jpg"} | FLAGGED],
    "nested": [{"id": 1, "image": {"file_name": name, "width": 8}, "meta": {"caption": text}} for name, text in ROWS],
    "one-hinted-column": [{"image": name, "caption_id": 3, "blip_caption": text} for name, text in ROWS],
    "addresses-too": [{"image": f"https://x/{name}", "local": name, "text": text} for name, text in ROWS],
    "joined": {
        "images": [{"id": number, "filename": name} for number, name in enumerate(CAPTIONS)],
        "captions": [{"image_id": list(CAPTIONS).index(name), "text": text} for name, text in ROWS],
    },
    "llava": [llava(*row) for row in ROWS],
    "chat": [chat(*row) for row in ROWS],
    "label-studio": [label_studio(number, *pair) for number, pair in enumerate(CAPTIONS.items())],
    "textcaps": {"dataset_type": "train", "dataset_name": "textcaps", "data": [textcaps(*row) for row in ROWS]},
}


def by_path(dataset):
    paths = column(dataset, "path", by="file_name")
    return {
        paths[name].removeprefix("img/"): texts
        for name, texts in zip(paths, captions_of(dataset).values(), strict=True)
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_any_usual_shape_under_any_name(tmp_path, shape):
    stray = {"config.json": '{"name": "pets", "description": "Our own pets"}', "sizes.json": "[1, 2]"}
    dataset = read(write(tmp_path, pictures(CAPTIONS, "img/") | stray | {"export.json": json.dumps(SHAPES[shape])}))
    assert (by_path(dataset), reasons(dataset)) == (CAPTIONS, {})


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if isinstance(SHAPES[shape], list)])
def test_every_list_may_be_json_lines(tmp_path, shape):
    dataset = read(write(tmp_path, pictures(CAPTIONS, "img/") | {"export.jsonl": json_lines(SHAPES[shape])}))
    assert (by_path(dataset), reasons(dataset)) == (CAPTIONS, {})


def test_a_wrappers_keys_name_the_splits(tmp_path):
    document = {"train": FLAT[:2], "test": {"b.jpg": CAPTIONS["b.jpg"]}}
    dataset = read(write(tmp_path, pictures(CAPTIONS) | {"data.json": json.dumps(document)}))
    assert (captions_of(dataset), column(dataset, "split")) == (CAPTIONS, {"a.jpg": "train", "b.jpg": "test"})


def test_a_conversation_of_several_answers_is_not_taken_for_captions(tmp_path):
    record = llava("a.jpg", "It is brown") | {"conversations": llava("a.jpg", "It is brown")["conversations"] * 2}
    dataset = read(write(tmp_path, pictures(CAPTIONS) | {"chat.json": json.dumps([record])}))
    assert not len(dataset.captions) and "source.query" in reasons(dataset)["chat.json, row 1"]


def test_a_refusal_names_the_columns_and_the_query(tmp_path):
    write(
        tmp_path, pictures(CAPTIONS) | {"x.json": '[{"image": "a.jpg", "short_caption": "A b", "long_caption": "C d"}]'}
    )
    with pytest.raises(
        DataError, match=r"no caption column \(found: image, short_caption, long_caption\).*source\.query"
    ):
        read(tmp_path)


@pytest.mark.parametrize("name", [name for name in CAPTION_FILES if name != "sidecar"])
def test_references_need_no_pictures_and_no_other_file(tmp_path, monkeypatch, name):
    [path] = files = CAPTION_FILES[name](CAPTIONS)
    monkeypatch.delattr(Folder, "walk")
    references, notes = read_references(write(tmp_path, files) / path)
    assert ([(each.file_name, each.caption) for each in references], notes) == (ROWS, [])


@pytest.mark.parametrize(
    ("text", "image_id"),
    [
        (coco({"a.jpg": ["A dog"]}, {"a.jpg": 42}), "42"),
        (karpathy({"a.jpg": ["A dog"]}, **{"a.jpg": {"cocoid": 42}}), "42"),
        ('[{"image": "COCO_val2014_000000000042.jpg", "image_id": "coco_42", "caption": "A dog"}]', "42"),
        ('{"annotations": [{"image_id": 42, "id": 1, "caption": "A dog"}]}', "42"),
        (
            json.dumps(
                {"images": [{"id": 42}], "annotations": [{"image_id": 42} | c for c in (FLAGGED, {"caption": "A dog"})]}
            ),
            "42",
        ),
    ],
)
def test_references_go_by_the_datasets_own_ids(tmp_path, text, image_id):
    [reference], _ = read_references(write(tmp_path, {"references.json": text}) / "references.json")
    assert (reference.image_id, reference.caption) == (image_id, "A dog")


def test_json_of_other_tools_does_not_stop_a_table_but_a_broken_part_does(tmp_path):
    files = pictures(CAPTIONS) | {"boxes/0001.json": "{", "train.jsonl": json_lines(FLAT[:2])}
    assert list(captions_of(read(write(tmp_path / "a", files)))) == ["a.jpg"]
    with pytest.raises(DataError, match=r"val\.json, line 1, is not JSON"):
        read(write(tmp_path / "b", {"train.json": json.dumps(FLAT), "val.json": "[{"}))


@pytest.mark.parametrize(
    "files",
    [
        {"captions_val.json": coco(CAPTIONS), "captions_val_results.json": '[{"image_id": 0, "caption": "A guess"}]'},
        {"pets_val.json": json.dumps(FLAT), "pets_val_gt.json": coco({"a.jpg": ["A copy"]})},
    ],
)
def test_files_for_scoring_are_not_read_as_more_captions(tmp_path, files):
    assert captions_of(read(write(tmp_path, pictures(CAPTIONS) | files))) == CAPTIONS
