import numpy as np
import pytest

from capmill.metrics import MetricError, score, tokenize

GERMAN = "-Duser.language=de -Duser.country=DE"
# Exact, stem, synonym and paraphrase matches, a whole match, no match, and text that may break the protocol.
CASES = [
    ("A dog runs on the grass.", ["A dog runs on the grass.", "A puppy outside."]),
    ("Dogs running in fields", ["A dog runs in a field."]),
    ("A big automobile near a couch", ["A large car next to a sofa."]),
    ("a lot of people in front of a café", ["Many people outside the café."]),
    ("on the grass a dog runs", ["a dog runs on the grass"]),
    ("zebra", ["kitchen"]),
    ("", ["A cat."]),
    ("A cat", ["", "A cat sits."]),
    ("", [""]),
    ("1 1/2 pies ||| on\r\na plate (3.5 kg)", ["1 1/2 pies | on a\u2028plate"]),
]


def test_meteor_equals_the_official_wrapper_even_under_a_decimal_comma(java, monkeypatch, random_corpus):
    from pycocoevalcap.meteor.meteor import Meteor

    cases = CASES + [(c[:40], [r[:40] for r in refs]) for c, refs in zip(*random_corpus(0, 50), strict=True)]
    candidates, references = zip(*cases, strict=True)
    corpus, per_image = Meteor().compute_score(
        dict(enumerate(map(tokenize, references))), {i: tokenize([c]) for i, c in enumerate(candidates)}
    )
    # _JAVA_OPTIONS overrides the command line, and works where no German locale is installed.
    monkeypatch.setenv("_JAVA_OPTIONS", GERMAN)
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    ours = score(candidates, references, ["meteor"])
    np.testing.assert_allclose(ours.per_image["METEOR"], per_image, rtol=0, atol=1e-9)
    assert ours.corpus == pytest.approx({"METEOR": corpus}, abs=1e-9)
    assert abs(corpus - np.mean(per_image)) > 1e-3


@pytest.mark.parametrize("answer", ["", "Error: specify hypothesis", "1.0 " * 23])
def test_a_short_or_garbled_answer_is_an_error(answer, stand_in_java):
    stand_in_java(f"print({answer!r})")
    with pytest.raises(MetricError, match="did not answer for each of 2"):
        score(["a", "b"], [["a"], ["b"]], ["meteor"])


def test_separators_in_tokenised_text_do_not_reach_the_program(stand_in_java, tmp_path):
    stand_in_java(f"open({str(tmp_path / 'in')!r}, 'wb').write(sys.stdin.buffer.read()); print('0 ' * 23)")
    score(["a|||b\rc"], [["d\ne"]], ["meteor"], tokenized=True)
    assert (tmp_path / "in").read_bytes() == b"SCORE ||| d e ||| ab c\n"
