"""A modern encoder's tokens for the whole frame."""

from dataclasses import dataclass

from ..build.step import ComputeSettings, Model, Step


@dataclass(frozen=True)
class PatchSettings:
    model: str = "timm/ViT-B-16-SigLIP2"


class Patches(Step[PatchSettings]):
    settings_class = PatchSettings
    kind = "patches"
    stage = "patches"
    reads = "images"
    shard_rows = 256
    batches = (4, 32)

    def find_revision(self) -> str:
        raise NotImplementedError

    def load(self, compute: ComputeSettings) -> Model:
        raise NotImplementedError
