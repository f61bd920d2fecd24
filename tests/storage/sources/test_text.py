import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capmill.storage.sources.text import decode

WORDS = ["café", "été", "Größe", "ñ", "€5", "“so”", "Ã", "½", "dog", ",", "\n", "§§", "À"]


@settings(max_examples=150)
@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff"), max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["utf-8-sig", "cp1252", "latin-1", "shift_jis", "utf-16"]),
)
def test_unicode_is_read_rightly_whatever_encoding_was_once_named(text, saved_as, named):
    assert decode(text.encode(saved_as), "c.csv", named) == text


@given(st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join))
def test_the_named_code_page_is_read(text):
    assert decode(text.encode("cp1252"), "c.csv", "cp1252") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Żółw je", "cp1250"), ("Şu ağaç", "iso-8859-9"), ("雪の中の犬", "shift_jis"), ("A dog", "utf-16-le")],
)
def test_other_named_encodings(text, encoding):
    assert decode(text.encode(encoding), "c.csv", encoding) == text
