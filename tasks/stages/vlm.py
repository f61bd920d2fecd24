"""A pretrained captioner's image tokens, which are the costly part of running it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...models.vlm.pretrained import find_model
from ...models.vlm.settings import DEFAULT_MODEL
from ..build.step import ComputeSettings, Model, Step, load_once


@dataclass(frozen=True)
class VlmSettings:
    model: str = DEFAULT_MODEL  # a repository of the Hugging Face hub, or a folder's absolute path


class VlmTokens(Step[VlmSettings]):
    settings_class = VlmSettings
    kind = "vlm"
    stage = "vlm"
    reads = "images"
    shard_rows = 128
    batches = (4, 32)

    def may_keep(self, revision: str) -> bool:
        return not Path(self.settings.model).is_absolute()

    def find_revision(self) -> str:
        return find_model(self.settings.model, self.revision).revision

    def load(self, compute: ComputeSettings) -> Model:
        from ...models.vlm.encoder import TokenEncoder

        encode = load_once(TokenEncoder, self.settings.model, self.revision, compute.hardware())

        def tokens(images: Iterator[Any]) -> dict[str, Any]:
            return {"grid": encode(images)}

        return tokens
