"""`auto`: the model that suits a store's data."""

from typing import NamedTuple

from ..build.step import ComputeSettings

AUTO = "auto"


class Choice(NamedTuple):
    model: str
    reason: str  # one sentence


def choose(images: int, captions: int, compute: ComputeSettings) -> Choice:
    """From the size of train alone, so that it can be asked before any features are built."""
    return Choice("fusion", "It scored best of the models that were measured on Flickr8k.")
