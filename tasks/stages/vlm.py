"""A pretrained captioner's image tokens."""

from dataclasses import dataclass

from ..build.step import ComputeSettings, Model, Step


@dataclass(frozen=True)
class VlmSettings:
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"


class VlmTokens(Step[VlmSettings]):
    settings_class = VlmSettings
    kind = "vlm"
    stage = "vlm"
    reads = "images"
    shard_rows = 64
    batches = (4, 32)

    def find_revision(self) -> str:
        raise NotImplementedError

    def load(self, compute: ComputeSettings) -> Model:
        raise NotImplementedError
