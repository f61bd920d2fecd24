import random

import pytest

from capmill.metrics import tokenize

# The expected tokens are the official tokeniser's.
CASES = {
    "A man's dog can't swim.": "a man 's dog ca n't swim",
    'The sign says "STOP" (in red)!': "the sign says stop -lrb- in red -rrb-",
    "He cannot, they're gonna.": "he can not they 're gon na",
    "A 3-year-old's t-shirt -- black/white...": "a 3-year-old 's t-shirt black/white",
    "$5.50, 1,000 or 50% at 10:30am": "$ 5.50 1,000 or 50 % at 10:30 am",
    "1 1/2 cups on Main St. in the U.S.": "1\xa01/2 cups on main st. in the u.s.",
    "Bus no. 5 says no.": "bus no. 5 says no",
    "The letter B.": "the letter b",
    "John F. Kennedy at 5 o'clock": "john f. kennedy at 5 o'clock",
    "A CAFÉ\u2019s “crêpes” — €5 😀": "a café 's crêpes $ 5",
    "AT&T and b&w &amp; <unk>": "at&t and b & w & <unk>",
    "dog.cat dog,cat what?!": "dog.cat dog cat what ?!",
    " . ": "",
    "": "",
}
WORDS = (
    "a A the The man dog Dogs men's dogs' it's can't won't I'm they've cannot o'clock O'Neil ma'am t-shirt "
    "3-year-old and/or 7 12 747 1,000 3.5 10:30 1/2 2x4 1990s '90s 5th $5 50% #1 café naïve Ångström piñata "
    "cafe\u0301 U.S. St. Mr. etc. no. B. TV AT&T & www.a.com me@a.org rock'n'roll <unk> 東京 ป้าย"
)
FRAMES = ["{}"] * 12 + [
    '"{}"',
    "'{}'",
    "“{}”",
    "\u2018{}\u2019",
    "({})",
    "[{}]",
    "{{{}}}",
    "{}'s",
    "{}\u2019s",
]
JOINS = [" "] * 20 + [
    ", ",
    ". ",
    "; ",
    ": ",
    " - ",
    "-",
    "--",
    "—",
    "/",
    ",",
    ".",
    "... ",
    "! ",
    "? ",
    "  ",
    "\t",
]


def generate(count):
    rng, words = random.Random(0), WORDS.split()
    for _ in range(count):
        parts = (rng.choice(FRAMES).format(rng.choice(words)) + rng.choice(JOINS) for _ in range(rng.randint(1, 8)))
        yield ("A " + "".join(parts)).strip()


def disagreements(captions, official_tokens):
    (theirs,) = official_tokens([captions])
    return [row for row in zip(captions, tokenize(captions), theirs, strict=True) if row[1] != row[2]]


@pytest.mark.parametrize(("caption", "tokens"), CASES.items())
def test_known_tokens(caption, tokens):
    assert tokenize([caption]) == [tokens]


def test_the_known_tokens_are_the_official_ones(official_tokens):
    assert [group[0] for group in official_tokens([[c, "A dog"] for c in CASES])] == list(CASES.values())


def test_generated_text_agrees_with_the_official_tokeniser(official_tokens):
    captions = list(generate(5000))
    wrong = disagreements(captions, official_tokens)
    assert len(wrong) <= len(captions) // 1000, wrong[:10]


def test_real_captions_agree_with_the_official_tokeniser(coco, shared_data, official_tokens):
    lines = (shared_data / "flickr8k" / "Flickr8k.token.txt").read_text().splitlines()
    flickr = [line.partition("\t")[2] for line in lines]
    for captions in (flickr, [caption for group in coco.references for caption in group]):
        wrong = disagreements(captions, official_tokens)
        assert len(wrong) <= len(captions) // 1000, wrong[:10]


def test_any_text_gives_one_clean_line_whatever_its_neighbours():
    rng = random.Random(0)
    alphabet = [*map(chr, range(0x250)), *"aaa   ..''\u2028\u0e32\u0e31\ud800\U0001f600"]
    captions = ["".join(rng.choices(alphabet, k=rng.randint(0, 20))) for _ in range(500)] + ["\u0e32" * 200]
    lines = tokenize(captions)
    assert lines == tokenize(captions[::-1])[::-1]
    assert all(len(line.splitlines()) <= 1 and "  " not in line and line == line.strip(" ") for line in lines)
