"""Part-of-speech taggers."""

from abc import ABC, abstractmethod

# The files in HanTa's wheel, by language.
HANTA_MODELS = {"en": "morphmodel_en.pgz", "de": "morphmodel_ger.pgz", "nl": "morphmodel_dutch.pgz"}


class Tagger(ABC):
    """The base of a user's own tagger."""

    version: str | None = None  # captions are tagged again when it changes; unless set, when the class's file does

    def __init__(self, language: str) -> None:
        self.language = language

    @abstractmethod
    def __call__(self, sentences: list[list[str]]) -> list[list[str]]:
        """One of the 12 universal tags for each word. Words have their case, and punctuation marks are words."""
