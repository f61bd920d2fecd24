import subprocess
import sys

import numpy as np
import pytest

from capmill.metrics import Idf, MetricError, check_available, score

CANDIDATES = ["A dog runs on the grass.", "Two cats sleep."]
REFERENCES = [
    ["A dog runs on a beach.", "The dog is running."],
    ["Two cats sleep on a sofa.", "Cats asleep."],
]


def assert_equal_scores(ours, theirs):
    assert list(ours.corpus) == list(theirs)
    for key, (corpus, per_image) in theirs.items():
        assert ours.corpus[key] == pytest.approx(corpus, abs=1e-9), key
        np.testing.assert_allclose(ours.per_image[key], per_image, rtol=0, atol=1e-9, err_msg=key)


def test_scores_worked_out_by_hand():
    scores = score(["a b c d", "x"], [["a b x c d"], ["y"]])
    brevity = np.exp(1 - 5 / 4)
    assert scores.per_image["BLEU-2"][0] == pytest.approx(brevity * (2 / 3) ** 0.5)
    assert scores.corpus["BLEU-1"] == pytest.approx(np.exp(1 - 6 / 5) * 4 / 5)
    assert scores.per_image["ROUGE-L"] == pytest.approx([2.44 * 0.8 / (0.8 + 1.44), 0])
    cosines = 4 / 20**0.5 + 2 / 12**0.5
    assert scores.per_image["CIDEr"] == pytest.approx([10 * cosines / 4 * np.exp(-1 / 72), 0])


@pytest.mark.parametrize("seed", range(40))
def test_random_tokens_score_as_in_the_official_tool(seed, random_corpus, official_scores):
    corpus = random_corpus(seed)
    assert_equal_scores(score(*corpus, tokenized=True), official_scores(*corpus))


def test_real_captions_score_as_in_the_official_tool(coco, official_tokens, official_scores):
    references = official_tokens(coco.references)
    (candidates,) = official_tokens([coco.systems["a"]])
    theirs = official_scores(candidates, references)
    assert_equal_scores(score(candidates, references, tokenized=True), theirs)
    from_raw_text = score(coco.systems["a"], coco.references).corpus
    assert from_raw_text == pytest.approx({key: pair[0] for key, pair in theirs.items()}, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_order_changes_neither_scores_nor_signature(seed, random_corpus):
    candidates, references = random_corpus(seed)
    forward = score(candidates, references)
    backward = score(candidates[::-1], [group[::-1] for group in references[::-1]])
    assert backward.signature == forward.signature
    for key, values in forward.per_image.items():
        np.testing.assert_allclose(backward.per_image[key][::-1], values, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_one_image_against_a_fixed_idf_scores_as_within_its_corpus(seed, random_corpus):
    candidates, references = random_corpus(seed)
    idf = Idf(references)
    alone = [score([c], [r], idf=idf).corpus["CIDEr"] for c, r in zip(candidates, references, strict=True)]
    assert max(alone) > 0
    np.testing.assert_allclose(alone, score(candidates, references).per_image["CIDEr"], atol=1e-12)


def test_words_that_a_fixed_idf_never_saw_still_match_and_stay_distinct():
    idf = Idf(REFERENCES)
    assert score(["p q r s"], [["p q r s"]], idf=idf).corpus["CIDEr"] == pytest.approx(10)
    assert score(["p q r s"], [["t u v w"]], idf=idf).corpus["CIDEr"] == 0


def test_one_image_without_a_fixed_idf_warns():
    with pytest.warns(UserWarning, match="fixed IDF"):
        assert score(CANDIDATES[:1], REFERENCES[:1]).corpus["CIDEr"] == 0


@pytest.mark.parametrize("mark", ["\n", "\r", "\r\n", "\u2028", "\u2029", "\x85", "\x0b", "\x0c"])
def test_a_line_break_is_a_space(mark):
    broken = [[caption.replace(" ", mark) for caption in group] for group in REFERENCES]
    assert score([c.replace(" ", mark) for c in CANDIDATES], broken).corpus == score(CANDIDATES, REFERENCES).corpus


def test_empty_captions_score_zero():
    assert set(score(["", " . "], REFERENCES).corpus.values()) == {0}
    assert score(["", ""], [[""], [""]], ["bleu", "cider"]).corpus["CIDEr"] == 0


def test_every_setting_shows_in_the_signature():
    signatures = [
        score(CANDIDATES, REFERENCES).signature,
        score(CANDIDATES, REFERENCES, ["cider"]).signature,
        score(CANDIDATES, REFERENCES, tokenized=True).signature,
        score(CANDIDATES, REFERENCES, idf=Idf(REFERENCES)).signature,
        score(CANDIDATES, REFERENCES, idf=Idf([["a"], ["b"]])).signature,
        score(CANDIDATES, [group[:1] for group in REFERENCES]).signature,
    ]
    assert len(set(signatures)) == len(signatures)
    assert score(["other", "words"], REFERENCES).signature == signatures[0]


@pytest.mark.parametrize(
    ("candidates", "references", "message"),
    [
        (["a"], [["a"], ["b"]], "2 images, but 1 captions"),
        ([], [], "no images"),
        (["a", "b"], [["a"], []], "index 1 has no references"),
        (["a", "b"], ["a", "b"], "list of strings for each image"),
        (["a"], {1: ["a"]}, "list of strings for each image"),
        (["a"], [None], "list of strings for each image"),
        ("ab", [["a"], ["b"]], "list of strings, not as a str"),
        ([None], [["a"]], "must be a string"),
    ],
)
def test_bad_arguments_are_explained(candidates, references, message):
    with pytest.raises(MetricError, match=message):
        score(candidates, references)


@pytest.mark.parametrize("metrics", [["bleu", "blue"], [], "bleu"])
def test_bad_metric_names_list_the_choices(metrics):
    with pytest.raises(MetricError, match="bleu, meteor, rouge, cider, spice"):
        check_available(metrics)


def test_the_default_metrics_need_no_java_and_no_other_package():
    code = (
        "import sys, capmill.metrics as m; m.score(['a', 'b'], [['a'], ['b']]);"
        "assert not {'torch', 'prefect', 'pycocoevalcap'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], env={"PATH": ""}, check=True)
