import json

import pytest

from capmill.metrics import MetricError, encode_results, read_references, read_results
from capmill.metrics.coco import read_reference_file


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_results_as_other_programs_save_them(saved, encoding):
    text = '\ufeff[\r\n{"caption": "a\ncafé", "image_id": 42.0, "p": 1},\r\n{"image_id": "x", "caption": ""}]'
    assert read_results(saved(text.encode(encoding))) == [(42, "a\ncafé"), ("x", "")]


def test_coco_references(saved):
    content = {
        "images": [{"id": 1}, {"id": 2}],
        "annotations": [{"id": 9, "image_id": 1, "caption": "A dog."}],
    }
    assert read_references(saved(content)) == [(1, "A dog.")]


def test_what_the_caption_command_prints_is_a_results_file(saved):
    assert read_results(saved([{"image": "new/a.jpg", "caption": "a dog", "tags": ["DET"]}])) == [
        ("new/a.jpg", "a dog")
    ]


def test_references_that_vizwiz_flags_are_left_out(saved):
    flags = [{"is_precanned": False, "is_rejected": False}, {"is_precanned": True}, {"is_rejected": True}]
    annotations = [{"image_id": 1, "caption": str(number), **each} for number, each in enumerate(flags)]
    found = read_reference_file(saved({"annotations": annotations}))
    assert found.captions == [(1, "0")] and found.notes[0].endswith("left out: 2.")
    with pytest.raises(MetricError, match="Every reference"):
        read_references(saved({"annotations": annotations[1:]}))


def test_karpathy_references_go_by_coco_id_or_file_name(saved):
    images = [
        {
            "cocoid": 42,
            "imgid": 0,
            "filename": "COCO_val2014_000000000042.jpg",
            "sentences": [{"raw": "A"}, {"raw": "B"}],
        },
        {"imgid": 1, "filename": "100.jpg", "sentences": [{"raw": "C", "tokens": ["c"]}]},
    ]
    assert read_references(saved({"images": images})) == [(42, "A"), (42, "B"), ("100.jpg", "C")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"image_id": 1}\n{"image_id": 2}', "line 2.*one JSON document"),
        ('["café"]'.encode("cp1252"), "Save it as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"image_id": 1, "caption": ' + b"[" * 500 + b"]" * 500 + b"}]", "the caption is a list"),
        (b"[" + b"1" * 5000 + b"]", "thousands of digits"),
        ([], "no list of predictions"),
        ({"1": "a dog"}, "no list of predictions"),
        ({"images": [], "annotations": []}, "looks like references"),
        ([{"id": 1, "text": "a"}], r"Entry 1 .*found: id, text"),
        (["a dog"], 'found: "a dog"'),
        ([{"image_id": 1, "caption": "a"}, {"image_id": 2, "caption": None}], "entry 2 .*caption is null"),
        ([{"image_id": 1, "caption": ["a"]}], "must be one string"),
        ([{"image_id": 1.5, "caption": "a"}], "image_id is 1.5"),
        ([{"image_id": True, "caption": "a"}], "image_id is true"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_results_are_explained(content, message, saved):
    with pytest.raises(MetricError, match=message):
        read_results(saved(content))


@pytest.mark.parametrize("content", [{"images": [{"id": 1}]}, {"annotations": []}, 3])
def test_files_without_references_are_explained(content, saved):
    with pytest.raises(MetricError, match="no reference captions"):
        read_references(saved(content))


def test_a_missing_file_is_explained(tmp_path):
    with pytest.raises(MetricError, match="No such file"):
        read_results(tmp_path / "absent.json")


def test_encoded_results_have_numbers_for_coco_ids_and_no_line_breaks(saved):
    content = encode_results(["42", "007", "a/b.jpg"], ["a\rcafé", "", "c"])
    assert read_results(saved(content)) == [(42, "a café"), ("007", ""), ("a/b.jpg", "c")]


def test_the_official_loader_takes_encoded_results(tmp_path, saved):
    references = {
        "info": {},
        "images": [{"id": 42}],
        "annotations": [{"id": 1, "image_id": 42, "caption": "a"}],
    }
    (tmp_path / "out.json").write_bytes(encode_results(["42"], ["a café"]))
    coco = pytest.importorskip("pycocotools.coco", reason="needs the java extra").COCO(str(saved(references)))
    assert coco.loadRes(str(tmp_path / "out.json")).imgToAnns[42][0]["caption"] == "a café"


@pytest.mark.parametrize(("ids", "message"), [(["1", "1"], "several captions"), (["1"], "one for each")])
def test_results_that_cannot_be_encoded_are_explained(ids, message):
    with pytest.raises(MetricError, match=message):
        encode_results(ids, ["a", "b"])
