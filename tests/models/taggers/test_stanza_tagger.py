import json
import shutil
import sys

import pytest
import torch

from capmill.models.device import Hardware
from capmill.models.errors import ModelError
from capmill.models.taggers import stanza_tagger
from capmill.models.taggers.stanza_files import converted_copy
from capmill.models.taggers.stanza_tagger import StanzaTagger
from capmill.models.text import TAGS
from capmill.models.weights import local_weights
from tests.small import files

from .tiny_stanza import stanza_folder as stanza_folder

CPU = Hardware.choose("cpu")
ENGLISH = {
    "There is his red - ball and runs fast": "DET VERB PRON ADJ . NOUN CONJ VERB ADV",
    "": "",
    "The man waves the waves .": "DET NOUN VERB DET NOUN .",
    "Anna picks up two while wow": "NOUN VERB PRT NUM ADP X",
    "A dog runs on two .": "DET NOUN VERB ADP NUM .",
}


@pytest.fixture(scope="module")
def tagger(stanza_folder):
    return StanzaTagger("en", stanza_folder, CPU)


@pytest.mark.parametrize("sentences_a_call", [1, 3, 100])
def test_english_goes_by_penn_tags_in_the_order_given(tagger, monkeypatch, sentences_a_call):
    monkeypatch.setattr(stanza_tagger, "_SENTENCES_A_CALL", sentences_a_call)
    assert tagger([text.split() for text in ENGLISH]) == [tags.split() for tags in ENGLISH.values()]


def test_other_languages_go_by_universal_dependencies_tags(stanza_folder):
    tags = StanzaTagger("de", stanza_folder, CPU)([["There", "picks", "up", "two", "while", "wow"]])
    assert tags == [["PRON", "VERB", "ADP", "NUM", "CONJ", "X"]]


def test_the_revision_is_that_of_stanzas_own_file_which_stays_as_it_is(tagger, stanza_folder):
    model = stanza_folder / "en/pos/tiny.pt"
    assert tagger.revision == local_weights(model).revision
    assert model.read_bytes() == (stanza_folder / "tiny.pt").read_bytes()


def test_word_vectors_are_converted_too_once_and_again_when_they_change(stanza_folder, tmp_path):
    folder = shutil.copytree(stanza_folder, tmp_path / "copy")
    (folder / "resources.json").write_text(json.dumps({"english": {"alias": "en"}}))
    (folder / "en/pretrain").mkdir()
    for words in (2, 3):
        torch.save({"emb": torch.ones(words)}, folder / "en/pretrain/words.pt", _use_new_zipfile_serialization=False)
        copy = converted_copy(folder, "English")
        assert torch.load(copy / "en/pretrain/words.pt", weights_only=True)["emb"].tolist() == [1] * words
    written = files(copy)
    assert files(converted_copy(folder, "English")) == written
    assert written.keys() == {"resources.json", "en/pos/tiny.pt", "en/pretrain/words.pt"}


def test_nothing_to_tag(tagger):
    assert tagger([]) == []
    assert tagger([[], []]) == [[], []]


def test_odd_words_get_one_tag_each(tagger):
    sentences = [["_"], ["<PAD>", "<UNK>", "a|b=c", "#"], ["猫", "🐕", "!!!", "\u200b"], ["dog"] * 600]
    tags = tagger(sentences)
    assert list(map(len, tags)) == list(map(len, sentences))
    assert {tag for sentence in tags for tag in sentence} <= set(TAGS)


def test_a_missing_folder_or_language_is_named(stanza_folder, tmp_path):
    with pytest.raises(ModelError, match=f"'en' could not be loaded from {tmp_path}.*stanza.download"):
        StanzaTagger("en", tmp_path, CPU)
    with pytest.raises(ModelError, match="'fr' could not be loaded"):
        StanzaTagger("fr", stanza_folder, CPU)


def test_a_damaged_model_is_refused(stanza_folder, tmp_path):
    folder = shutil.copytree(stanza_folder, tmp_path / "copy")
    (folder / "en/pos/tiny.pt").write_bytes(b"cut off")
    with pytest.raises(ModelError, match="could not be loaded"):
        StanzaTagger("en", folder, CPU)


def test_a_language_with_only_a_tokeniser_is_refused(tmp_path):
    entry = {"tokenize": {"tiny": {}}, "packages": {"default": {"tokenize": "tiny"}}}
    (tmp_path / "resources.json").write_text(json.dumps({"th": entry}))
    with pytest.raises(ModelError, match="'th' could not be loaded"):
        StanzaTagger("th", tmp_path, CPU)


def test_without_stanza_the_remedy_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "stanza", None)
    with pytest.raises(ModelError, match="pip install stanza"):
        StanzaTagger("en", tmp_path, CPU)
