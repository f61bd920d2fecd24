"""Cleaning, tagging and their rules, through builds."""

import shutil
from pathlib import Path

import pytest

from capmill.models.errors import ModelError
from capmill.storage.store import Store
from tests.small import TEXT, Source, computed

KEPT = Path(__file__).parents[2] / "storage" / "format_1"
CAKE = "SELECT tokens, tags FROM captions WHERE raw LIKE '%cake%'"


def saying(folder, *captions):
    source = Source(folder, len(captions))
    source.captions = {f"{number}.jpg": [caption] for number, caption in enumerate(captions)}
    source.save()
    return source


def test_a_new_store_keeps_facts_and_no_tags_outlive_their_rule(tmp_path, build, rows):
    source, store = saying(tmp_path / "source", "A cake for $4.50"), tmp_path / "store"
    build(source, store, TEXT)
    ((tokens, tags),) = rows(store, CAKE)
    assert tokens == ["a", "cake", "for", "$", "4.50"] and len(tags) == 5
    assert any("leaves out tag" in note for note in build(source, store, ["clean"], recipe="paper").notes)
    assert rows(store, CAKE) == [(["a", "cake", "for", "450"], None)]


@pytest.mark.parametrize("options", [{}, {"recipe": "portable", "remember": False}])
def test_a_format_1_store_keeps_the_rule_that_made_it(options, tmp_path, build, rows):
    source, store = (Path(shutil.copytree(KEPT / name, tmp_path / name)) for name in ("scenes", "store"))
    with (source / "captions.token").open("a") as file:
        file.write("0.jpg#9\tA cake for $4.50\n")
    assert computed(build(source, store, TEXT, **options)) == {"tokens": 1, "tags": 1}
    assert rows(store, CAKE)[0][0] == ["a", "cake", "for", "450"]


@pytest.mark.parametrize(
    ("language", "caption"),
    [("de", "Ein kleiner Hund springt über zwei Zäune."), ("nl", "Een kleine hond springt over twee hekken.")],
)
def test_german_and_dutch_are_tagged(language, caption, tmp_path, build, rows):
    build(saying(tmp_path / "source", caption), tmp_path / "store", TEXT, {"source.language": language})
    tags = ["DET", "ADJ", "NOUN", "VERB", "ADP", "NUM", "NOUN"]
    assert rows(tmp_path / "store", "SELECT tags FROM captions") == [(tags,)]


def test_a_language_that_the_tagger_lacks_stops_only_those_who_ask_for_tags(tmp_path, build):
    source, store = saying(tmp_path / "source", "Un chien court."), tmp_path / "store"
    summary = build(source, store, None, {"source.language": "fr", "stages": TEXT})
    assert "tags" not in Store.at(store).snapshot().tables and any("no tags" in note for note in summary.notes)
    with pytest.raises(ModelError, match="knows only en, de, nl"):
        build(source, store, TEXT)
