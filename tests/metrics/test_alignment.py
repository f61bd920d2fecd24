import pytest

from capmill.metrics import MetricError, align

REFERENCES = [(1, "one"), (2, "two"), (1, "uno"), (3, "three")]


def test_a_clean_file_is_put_in_the_order_of_the_references_with_no_notes():
    aligned = align({"r": [(3, "c"), (1, "a"), (2, "b")]}, REFERENCES)
    assert aligned.image_ids == [1, 2, 3]
    assert aligned.systems == {"r": ["a", "b", "c"]}
    assert aligned.references == [["one", "uno"], ["two"], ["three"]]
    assert aligned.notes == []


def test_everything_irregular_is_reported():
    aligned = align({"r": [("0001", "a"), (2, ""), (2, ""), (8, "x"), ("y", "y")]}, REFERENCES)
    assert aligned.systems == {"r": ["a", ""]}
    assert aligned.notes == [
        "r: not scored, with a prediction but no references: 2 images (8, 'y').",
        "r: duplicate predictions with the same caption, scored once: 1 image (2).",
        "r: ids typed as text were matched with the same numbers: 1 image ('0001').",
        "r: empty captions, scored as they are: 1 image (2).",
        "Not scored, with references but no prediction: 1 image (3).",
    ]


def test_numbers_match_references_typed_as_text():
    aligned = align({"r": [(1, "a")]}, [("1", "one")])
    assert aligned.image_ids == ["1"]
    assert "typed as text" in aligned.notes[0]


def test_references_whose_ids_differ_only_in_padding_stay_apart():
    aligned = align({"r": [("01", "b"), ("1", "a")]}, [("1", "one"), ("01", "other")])
    assert (aligned.systems, aligned.references) == ({"r": ["a", "b"]}, [["one"], ["other"]])


@pytest.mark.parametrize("pair", [("cafe\u0301", "café"), ("café", "cafe\u0301")])
def test_decomposed_accents_are_reported(pair):
    (note,) = align({"r": [(1, pair[0])]}, [(1, pair[1])]).notes
    assert "NFC" in note


def test_several_systems_keep_the_images_they_share():
    aligned = align({"x": [(1, "a"), (2, "b")], "y": [(2, "c"), (3, "d")]}, REFERENCES)
    assert aligned.systems == {"x": ["b"], "y": ["c"]}
    assert "2 images (1, 3)" in aligned.notes[0]


@pytest.mark.parametrize(
    ("systems", "message"),
    [
        ({"r": [(1, "a"), ("1", "b")]}, "duplicate predictions with different captions"),
        ({"r": [("1.jpg", "a")]}, r"names 1 image \('1.jpg'\), and the references name 3 images \(1, 2, 3\)"),
        ({"x": [(1, "a")], "y": [(2, "b")]}, "no image in common"),
    ],
)
def test_what_cannot_be_scored_is_an_error(systems, message):
    with pytest.raises(MetricError, match=message):
        align(systems, REFERENCES)


@pytest.mark.parametrize(
    ("path", "image"),
    [
        ("/home/me/set/images/a.jpg", 1),
        ("a.jpg", 1),
        ("set\\cats\\b.jpg", 2),
        ("b.jpg", None),
        ("birds/b.jpg", None),
        ("./cafe\u0301.jpg", "café.jpg"),
        ("val2014/COCO_val2014_000000000004.jpg", 4),
        ("4.jpg", None),
        ("x/c.jpg", 6),
        ("y/c.jpg", 5),
    ],
)
def test_a_path_names_the_one_picture_whose_file_name_it_ends_in(path, image):
    files = {0: "0.png", 1: "images/a.jpg", 2: "cats/b.jpg", 3: "dogs/b.jpg", 5: "c.jpg", 6: "x/c.jpg"}
    references = [(image_id, "text") for image_id in (*files, 4, "café.jpg")]
    aligned = align({"r": [(0, "first"), (path, "second")]}, references, files)
    assert aligned.image_ids == ([0] if image is None else [0, image])
    assert any("no references" in note for note in aligned.notes) == (image is None)
