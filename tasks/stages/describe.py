"""A model-written caption for every picture."""

from dataclasses import dataclass

from ..build.step import ComputeSettings, Model, Step


@dataclass(frozen=True)
class DescribeSettings:
    run: str | None = None


class Describe(Step[DescribeSettings]):
    settings_class = DescribeSettings
    kind = "descriptions"
    stage = "describe"
    reads = "images"
    shard_rows = 64
    batches = (4, 32)

    def find_revision(self) -> str:
        raise NotImplementedError

    def load(self, compute: ComputeSettings) -> Model:
        raise NotImplementedError
