"""CLIP embeddings of pictures and of captions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .jobs import in_batches
from .step import ComputeSettings, Model, Step, load_once

if TYPE_CHECKING:
    from ..models.clip import Clip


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
        from ..models.clip import find_weights

        return find_weights(self.settings.model, self.settings.pretrained, self.revision).revision

    def clip(self, compute: ComputeSettings) -> "Clip":
        from ..models.clip import Clip

        return load_once(Clip, self.settings.model, self.settings.pretrained, self.revision, compute.hardware())

    def embed_texts(self, texts: list[str], compute: ComputeSettings) -> np.ndarray:
        """Any texts, such as generated captions or a search, in this step's space."""
        clip, by_length = self.clip(compute), defaultdict(list)
        # With no padding, a text's embedding does not depend on the others.
        for text, length in zip(distinct := sorted(set(texts)), clip.lengths(distinct), strict=True):
            by_length[length].append(text)
        batches = [batch for group in by_length.values() for batch in in_batches(group, 128)]
        embeddings = np.concatenate([clip.embed_texts(batch) for batch in batches])
        places = {text: place for place, text in enumerate(chain.from_iterable(batches))}
        return embeddings[[places[text] for text in texts]]


class ClipImages(_ClipStep):
    kind, reads, shard_rows, batches = "clip", "images", 512, (16, 64)

    def load(self, compute: ComputeSettings) -> Model:
        clip = self.clip(compute)

        def embed(images: Iterator[Any]) -> dict[str, Any]:
            embeddings, grids = clip.embed_images(images, squash=self.settings.resize == "squash")
            return {"embedding": embeddings, "grid": grids}

        return embed


class ClipCaptions(_ClipStep):
    kind, reads, shard_rows, batches = "caption_clip", "captions", 8192, (64, 1024)

    @property
    def made_by(self) -> dict[str, Any]:
        made_by = super().made_by
        del made_by["settings"]["resize"]
        return made_by

    def load(self, compute: ComputeSettings) -> Model:
        clip = self.clip(compute)
        return lambda captions: {"embedding": clip.embed_texts(captions)}
