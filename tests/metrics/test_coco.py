import json

import pytest

from capmill.metrics import MetricError, read_references, read_results, write_results


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


def test_results_as_other_programs_save_them(saved):
    text = '\ufeff[\r\n{"caption": "a\ncafé", "image_id": 42.0, "p": 1},\r\n{"image_id": "x", "caption": ""}]'
    assert read_results(saved(text.encode())) == [(42, "a\ncafé"), ("x", "")]


def test_coco_references(saved):
    content = {
        "images": [{"id": 1}, {"id": 2}],
        "annotations": [{"id": 9, "image_id": 1, "caption": "A dog."}],
    }
    assert read_references(saved(content)) == [(1, "A dog.")]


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
        ("[]".encode("utf-16"), "Save it as UTF-8"),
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


def test_written_results_have_numbers_for_coco_ids_and_no_line_breaks(tmp_path):
    write_results(tmp_path / "out.json", ["42", "007", "a/b.jpg"], ["a\rcafé", "", "c"])
    assert read_results(tmp_path / "out.json") == [(42, "a café"), ("007", ""), ("a/b.jpg", "c")]


def test_the_official_loader_takes_written_results(tmp_path, saved):
    references = {
        "info": {},
        "images": [{"id": 42}],
        "annotations": [{"id": 1, "image_id": 42, "caption": "a"}],
    }
    write_results(tmp_path / "out.json", ["42"], ["a café"])
    coco = pytest.importorskip("pycocotools.coco", reason="needs the java extra").COCO(str(saved(references)))
    assert coco.loadRes(str(tmp_path / "out.json")).imgToAnns[42][0]["caption"] == "a café"


@pytest.mark.parametrize(
    ("name", "ids", "message"),
    [
        ("out.json", ["1", "1"], "several captions"),
        ("out.json", ["1"], "one for each"),
        ("no/out.json", ["1", "2"], "Cannot write"),
    ],
)
def test_results_that_cannot_be_written_are_explained(name, ids, message, tmp_path):
    with pytest.raises(MetricError, match=message):
        write_results(tmp_path / name, ids, ["a", "b"])
