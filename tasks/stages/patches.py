"""A modern encoder's tokens for the whole frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..build.step import ComputeSettings, Model, Step, load_once
from .clip import ClipImages, ClipSettings, absolute_name, is_local


@dataclass(frozen=True)
class PatchSettings:
    model: str = "timm/ViT-B-16-SigLIP2"  # an open_clip or timm model: on the hub, in a folder, or by its name
    pretrained: str | None = None  # for one of open_clip's names: a tag, or a checkpoint file
    grid: int = 14  # more tokens a side than this are averaged down to it

    def __post_init__(self) -> None:
        if self.grid < 1:
            raise ValueError("grid must be 1 or more")
        object.__setattr__(self, "model", absolute_name(self.model))


class Patches(Step[PatchSettings]):
    settings_class = PatchSettings
    kind = "patches"
    stage = "patches"
    reads = "images"
    shard_rows = 256
    batches = (4, 32)

    def may_keep(self, revision: str) -> bool:
        return not is_local(self.settings.model, self.settings.pretrained)

    def find_revision(self) -> str:
        from ...models.extractors.patches import find_weights

        return find_weights(self.settings.model, self.settings.pretrained, self.revision).revision

    def with_text_tower(self) -> ClipImages | None:
        """The same weights as a CLIP model, which embeds texts to match this table's `embedding`. timm's have none."""
        from ...models.extractors.patches import TimmCheckpoint, find_weights

        found = find_weights(self.settings.model, self.settings.pretrained, self.revision)
        if isinstance(found, TimmCheckpoint):
            return None
        return ClipImages(ClipSettings(found.name, self.settings.pretrained or ""), revision=found.revision)

    def load(self, compute: ComputeSettings) -> Model:
        from ...models.extractors.patches import PatchEncoder

        settings = self.settings
        encode = load_once(PatchEncoder, settings.model, settings.pretrained, self.revision, compute.hardware())

        def columns(images: Iterator[Any]) -> dict[str, Any]:
            grids, embeddings = encode(images, settings.grid)
            return {"grid": grids} if embeddings is None else {"grid": grids, "embedding": embeddings}

        return columns
