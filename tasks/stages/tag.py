"""Part-of-speech tags: one for each cleaned token."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ...models import text, user_code
from ...models.errors import ModelError
from ...models.taggers import HANTA_MODELS, Tagger
from ...models.weights import local_weights
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.step import ComputeSettings, Model, Step, load_once
from .clean import recorded, rule_of

if TYPE_CHECKING:
    from ...models.taggers.stanza_tagger import StanzaTagger


@dataclass(frozen=True)
class TagSettings:
    tagger: str = "hanta"  # or stanza, or a `Tagger` of one's own as module:Class
    folder: str | None = None  # of Stanza's models; unless set, they come from its hub

    def __post_init__(self) -> None:
        if self.tagger not in TAGGERS and not user_code.is_reference(self.tagger):
            raise ValueError(f"tagger must be {' or '.join(TAGGERS)}, or your own as module:Class")

    def knows(self, language: str) -> bool:
        """Only HanTa's languages can be known without loading it."""
        return self.tagger != "hanta" or language in HANTA_MODELS


@dataclass(frozen=True)
class Tag(Step[TagSettings]):
    language: str = "en"
    rule: text.Rule = "papers"

    settings_class = TagSettings
    kind = "tags"
    stage = "tag"
    reads = "captions"
    shard_rows = 16384
    batches = (4096, 16384)  # the taggers sort and batch sentences themselves

    @property
    def needs(self) -> tuple[str, ...]:
        return ("tokens",)

    @property
    def made_by(self) -> dict:
        return {
            "settings": {"tagger": self.settings.tagger, **recorded(self.rule)},
            "revision": self.revision,
            "language": self.language,
        }

    def given(self, store: Store, tables: Mapping[str, Table]) -> Self:
        return replace(self, rule=rule_of(tables["tokens"]))

    def check(self, captions: list[str]) -> None:
        from ...models.taggers.hanta_tagger import HantaTagger

        if self.language == "en" and load_once(HantaTagger, "en").is_foreign(captions):
            raise ModelError(
                "The captions do not look like English, so their tags would be wrong. Name their language with "
                "--set source.language=CODE, or leave tag out of --stages"
            )

    def load(self, compute: ComputeSettings) -> Model:
        tagger = self.tagger(compute)
        return lambda captions: {"tags": text.tag(tagger, captions, self.rule)}

    @abstractmethod
    def tagger(self, compute: ComputeSettings) -> text.Tagger: ...


class HantaTag(Tag):
    @property
    def uses_torch(self) -> bool:
        return False

    def find_revision(self) -> str:
        from ...models.taggers.hanta_tagger import model_file

        if self.language not in HANTA_MODELS:
            raise ModelError(
                f"source.language is {self.language}, and the portable tagger knows only {', '.join(HANTA_MODELS)}. "
                "Use --set tag.tagger=stanza, or leave tag out of --stages"
            )
        return local_weights(model_file(self.language)).revision

    def tagger(self, compute: ComputeSettings) -> text.Tagger:
        from ...models.taggers.hanta_tagger import HantaTagger

        return load_once(HantaTagger, self.language)


class StanzaTag(Tag):
    def may_keep(self, revision: str) -> bool:
        if self.settings.folder is None:
            return True
        models = Path(self.settings.folder, self.language, "pos").glob("*.pt")
        return any(local_weights(model).revision == revision for model in models)

    def find_revision(self) -> str:
        found = self.tagger(ComputeSettings(device="cpu")).revision
        if self.revision not in (None, found):
            raise ModelError(
                f"Stanza's {self.language} model is no longer the one that tagged this store. "
                "To tag every caption with the new one, name its folder with --set tag.folder=FOLDER"
            )
        return found

    def tagger(self, compute: ComputeSettings) -> "StanzaTagger":
        from ...models.taggers.stanza_tagger import StanzaTagger

        folder = Path(self.settings.folder) if self.settings.folder else None
        return load_once(StanzaTagger, self.language, folder, compute.hardware())


class OwnTag(Tag):
    @property
    def uses_torch(self) -> bool:
        return False

    def find_revision(self) -> str:
        return user_code.revision_of(user_code.load(self.settings.tagger, Tagger))

    def check(self, captions: list[str]) -> None:
        """Its languages are its own affair."""

    def tagger(self, compute: ComputeSettings) -> text.Tagger:
        own = load_once(user_code.load(self.settings.tagger, Tagger), self.language)

        def checked(sentences: list[list[str]]) -> list[list[str]]:
            tags = own(sentences)
            used = {tag for sentence in tags for tag in sentence}
            if list(map(len, tags)) != list(map(len, sentences)) or not used <= set(text.TAGS):
                raise ModelError(f"{self.settings.tagger} must give each word one of the tags {' '.join(text.TAGS)}")
            return tags

        return checked


TAGGERS: dict[str, type[Tag]] = {"hanta": HantaTag, "stanza": StanzaTag}


def tag_step(settings: TagSettings, language: str) -> Tag:
    return TAGGERS.get(settings.tagger, OwnTag)(settings, language=language)
