"""CLIP embeddings of pictures and of captions."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..build.jobs import in_batches
from ..build.step import ComputeSettings, Model, Step, load_once

if TYPE_CHECKING:
    from ...models.extractors.clip.texts import TextEncoder


@dataclass(frozen=True)
class ClipSettings:
    model: str = "ViT-B-32-quickgelu"  # any of open_clip's names
    pretrained: str = "openai"  # one of its tags for that model, or a checkpoint file
    resize: Literal["crop", "squash"] = "crop"  # crop as in the papers; squash keeps the whole frame


class _ClipStep(Step[ClipSettings]):
    settings_class, stage = ClipSettings, "clip"

    def may_keep(self, revision: str) -> bool:
        return not Path(self.settings.pretrained).is_absolute()

    def find_revision(self) -> str:
        from ...models.extractors.clip.catalogue import find_weights

        return find_weights(self.settings.model, self.settings.pretrained, self.revision).revision

    def text_encoder(self, compute: ComputeSettings) -> "TextEncoder":
        from ...models.extractors.clip.texts import TextEncoder

        return self._encoder(TextEncoder, compute)

    def embed_texts(self, texts: list[str], compute: ComputeSettings) -> np.ndarray:
        """Any texts, such as generated captions or a search, in this step's space."""
        encode, places = self.text_encoder(compute), {text: place for place, text in enumerate(sorted(set(texts)))}
        embeddings = np.concatenate([encode(batch) for batch in in_batches(list(places), ClipCaptions.batches[0])])
        return embeddings[[places[text] for text in texts]]

    def _encoder(self, kind: type, compute: ComputeSettings) -> Any:
        return load_once(kind, self.settings.model, self.settings.pretrained, self.revision, compute.hardware())


class ClipImages(_ClipStep):
    kind, reads, shard_rows, batches = "clip", "images", 512, (16, 64)

    def load(self, compute: ComputeSettings) -> Model:
        from ...models.extractors.clip.images import ImageEncoder

        encode = self._encoder(ImageEncoder, compute)

        def embed(images: Iterator[Any]) -> dict[str, Any]:
            embeddings, grids = encode(images, squash=self.settings.resize == "squash")
            return {"embedding": embeddings, "grid": grids}

        return embed


class ClipCaptions(_ClipStep):
    kind, reads, shard_rows, batches = "caption_clip", "captions", 8192, (256, 1024)

    @property
    def made_by(self) -> dict[str, Any]:
        made_by = super().made_by
        del made_by["settings"]["resize"]
        return made_by

    def load(self, compute: ComputeSettings) -> Model:
        encode = self.text_encoder(compute)
        return lambda captions: {"embedding": encode(captions)}
