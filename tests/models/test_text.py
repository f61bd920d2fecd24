import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tag_accuracy import accuracy, treebank
from capmill.models.taggers.hanta_tagger import HantaTagger
from capmill.models.text import TAGS, clean, tag


@pytest.fixture(scope="module")
def tagger():
    return HantaTagger()


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("A man's T-shirt, (red).", ["a", "mans", "tshirt", "red"]),
        ('  Two\tdogs -- "running" !\r\n', ["two", "dogs", "running"]),
        ("Un cafe\u0301 à Zürich", ["un", "café", "à", "zürich"]),
        ("कुत्ता दौड़ता है।", ["कुत्ता", "दौड़ता", "है"]),
        ("<start> 3 cats & $5", ["start", "3", "cats", "5"]),
        ("... \u2764\ufe0f", []),
    ],
)
def test_cleaning(caption, tokens):
    assert clean(caption) == tokens


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("A cake for $4.50.", "a cake for $ 4.50"),
        ("At 3:45, a black-and-white T-shirt (50% off)", "at 3:45 a black-and-white t-shirt 50 % off"),
        ("1,000 people; -5°C, 24/7, 1990\u20131995", "1,000 people -5 ° c 24/7 1990\u20131995"),
        ("A man's dog,cat -- and B&W birds--flying...away", "a mans dog cat and b&w birds flying away"),
        ("A .22 rifle - 2 of 3.", "a .22 rifle 2 of 3"),
    ],
)
def test_cleaning_that_keeps_facts(caption, tokens):
    assert clean(caption, "facts") == tokens.split()


@given(st.from_regex(r"-?[0-9]{1,3}([.,:/-][0-9]{1,3}){0,2}", fullmatch=True), st.sampled_from(["{}", "({}),", "${}."]))
def test_a_number_stays_whole_whatever_surrounds_it(number, form):
    assert clean(f"about {form.format(number)} here", "facts")[-2] == number


def test_tags_follow_the_cleaned_tokens(tagger):
    (tags,) = tag(tagger, ['The man\u2019s two dogs don\'t run, "happily", in a red T-shirt.'])
    assert tags == ["DET", "NOUN", "NUM", "NOUN", "VERB", "VERB", "ADV", "ADP", "DET", "ADJ", "NOUN"]


def test_the_tagger_is_given_case_and_punctuation():
    seen = []

    def record(sentences):
        seen.extend(sentences)
        return sentences

    assert tag(record, ["Bill's dog (Rex) isn't here ."]) == [["Bill", "dog", "Rex", "is", "here"]]
    assert seen == [["Bill", "'s", "dog", "(", "Rex", ")", "is", "n't", "here", "."]]


@pytest.mark.parametrize("rule", ["papers", "facts"])
@given(st.text(max_size=40) | st.text("ab'sn t.-(\"\u0301 $1,", max_size=20))
def test_any_text_gets_one_universal_tag_for_each_token(tagger, rule, caption):
    (tags,) = tag(tagger, [caption], rule)
    assert len(tags) == len(clean(caption, rule)) and set(tags) <= set(TAGS)


@pytest.mark.parametrize(
    ("captions", "foreign"),
    [
        (["Ein Hund läuft über die Wiese.", "Zwei Männer spielen Fußball in einem Park."], True),
        (["Un perro corre por el campo.", "Dos hombres juegan a la pelota en un parque."], True),
        (["Un chien court dans l'herbe.", "Deux hommes jouent au ballon dans un parc."], True),
        (["Een hond rent door het gras.", "Twee mannen spelen met een bal in het park."], True),
        (["一只狗在草地上跑", "两个男人在公园里踢球"], True),
        (["red car", "blue bicycle", "sunset beach"], False),
        (["Axial CT of the mediastinum with hilar lymphadenopathy.", "Pneumothorax of the left hemithorax."], False),
    ],
)
def test_other_languages_are_noticed(tagger, captions, foreign):
    assert tagger.is_foreign(captions) == foreign


def test_accuracy_on_the_treebank(tagger, shared_data):
    assert accuracy(tagger, treebank(shared_data)[:500])["words"] > 0.92
