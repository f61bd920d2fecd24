"""Cleaning, tagging and the vocabulary."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pyarrow as pa
import pyarrow.compute as pc

from ...models import text
from ...models.errors import ModelError
from ...models.weights import local_weights
from ...storage.shards import among, lookup, to_table
from ..build.step import ComputeSettings, Model, Step, load_once

if TYPE_CHECKING:
    from ...models.taggers.stanza_tagger import StanzaTagger


@dataclass(frozen=True)
class CleanSettings:
    """Cleaning is the papers', and has nothing to set."""


class Clean(Step[CleanSettings]):
    settings_class = CleanSettings
    kind, stage, reads, shard_rows, batches = "tokens", "clean", "captions", 131072, (131072, 131072)

    @property
    def uses_torch(self) -> bool:
        return False

    def find_revision(self) -> str:
        return "1"

    def load(self, compute: ComputeSettings) -> Model:
        return lambda captions: {"tokens": [text.clean(caption) for caption in captions]}


@dataclass(frozen=True)
class TagSettings:
    tagger: Literal["hanta", "stanza"] = "hanta"
    folder: str | None = None  # of Stanza's models; unless set, they come from its hub


@dataclass(frozen=True)
class Tag(Step[TagSettings]):
    language: str = "en"

    settings_class = TagSettings
    # One batch a shard: the taggers sort and batch sentences themselves.
    kind, stage, reads, shard_rows, batches = "tags", "tag", "captions", 16384, (16384, 16384)

    @property
    def made_by(self) -> dict:
        return {
            "settings": {"tagger": self.settings.tagger},
            "revision": self.revision,
            "language": self.language,
        }

    def check(self, captions: list[str]) -> None:
        from ...models.taggers.hanta_tagger import HantaTagger

        if self.language == "en" and load_once(HantaTagger).is_foreign(captions):
            raise ModelError(
                "The captions do not look like English, so their tags would be wrong. Name their language with "
                "--set source.language=CODE --set tag.tagger=stanza, or leave tag out of --stages"
            )

    def load(self, compute: ComputeSettings) -> Model:
        tagger = self.tagger(compute)
        return lambda captions: {"tags": text.tag(tagger, captions)}

    @abstractmethod
    def tagger(self, compute: ComputeSettings) -> text.Tagger: ...


class HantaTag(Tag):
    @property
    def uses_torch(self) -> bool:
        return False

    def find_revision(self) -> str:
        from ...models.taggers.hanta_tagger import MODEL

        if self.language != "en":
            raise ModelError(
                f"source.language is {self.language}, and the portable tagger knows only English. "
                "Use --set tag.tagger=stanza, or leave tag out of --stages"
            )
        return local_weights(MODEL).revision

    def tagger(self, compute: ComputeSettings) -> text.Tagger:
        from ...models.taggers.hanta_tagger import HantaTagger

        return load_once(HantaTagger)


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


TAGGERS: dict[str, type[Tag]] = {"hanta": HantaTag, "stanza": StanzaTag}


def vocabulary(images: pa.Table, captions: pa.Table, tokens: pa.Table) -> pa.Table:
    """Every token of the train split, commonest first."""
    train = images.filter(pc.field("split") == "train")["image_id"]
    keys = captions.filter(among("image_id", train))["key"]
    counts = lookup(tokens, keys)["tokens"].combine_chunks().flatten().value_counts()
    table = to_table("vocabulary", {"token": counts.field("values"), "count": counts.field("counts")})
    return table.sort_by([("count", "descending"), ("token", "ascending")])
