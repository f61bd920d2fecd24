"""`capmill caption vlm`: the pretrained captioner as it comes, with no run behind it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...models.captioners.settings import DecodeSettings
from ...models.vlm.settings import UNTRAINED_DECODING
from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.runs import Run
from ...storage.store import Store
from ..build.step import ComputeSettings
from ..settings import from_dict, override
from ..stages.vlm import VlmSettings
from .family import VLM

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UntrainedSettings:
    vlm: VlmSettings = field(default_factory=VlmSettings)
    decode: DecodeSettings = UNTRAINED_DECODING
    compute: ComputeSettings = field(default_factory=ComputeSettings)


def means_untrained(name: str, store: Store | None) -> bool:
    """A run that is itself called `vlm` comes first, in the store or as a folder here."""
    if name != VLM or Run(Folder.at(name)).exists():
        return False
    return store is None or not store.place_for_run(name).exists()


def untrained_settings(store: Store | None, changes: Mapping[str, Any]) -> UntrainedSettings:
    """With a store, the model is the one that its recipe names."""
    settings = UntrainedSettings()
    if store is not None:
        settings = UntrainedSettings(from_dict(VlmSettings, store.snapshot().recipe.get("vlm", {})))
        log.info("vlm is the pretrained model, with no training. A store's newest fine-tuned one is latest:vlm")
    settings = override(settings, changes)
    if settings.decode.rerank:
        raise DataError("decode.rerank is for trained runs, which keep CLIP's features. Set it to 0")
    return settings
