"""CLIP embeddings of pictures and of captions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa

from ...models.extractors.clip import catalogue
from ...models.extractors.clip.catalogue import FOLDER, Preprocessing
from ..build.jobs import in_batches
from ..build.step import ComputeSettings, Model, Step, load_once
from ..settings import to_dict

if TYPE_CHECKING:
    from ...models.extractors.clip.texts import TextEncoder
    from ...models.extractors.clip.tokenizer import Tokenizer

_COLOURS = ("mean", "std", "interpolation")


@dataclass(frozen=True)
class ClipSettings:
    """What is unset is as the weights were trained."""

    model: str = "ViT-B-32-quickgelu"  # any of open_clip's names, hf-hub:REPOSITORY and local-dir:FOLDER included
    pretrained: str = "openai"  # one of its tags for that model, or a checkpoint file
    resize: Literal["crop", "squash", "pad"] | None = None  # the papers crop; the others keep the whole frame
    mean: tuple[float, ...] | None = None  # these three are for a checkpoint file that does not say
    std: tuple[float, ...] | None = None
    interpolation: Literal["bicubic", "bilinear"] | None = None

    def __post_init__(self) -> None:
        if any(values is not None and len(values) != 3 for values in (self.mean, self.std)):
            raise ValueError("mean and std are three numbers each, for red, green and blue, such as 0.5,0.5,0.5")
        if self.std is not None and min(self.std) <= 0:
            raise ValueError("std must be above 0")
        object.__setattr__(self, "model", absolute_name(self.model))


def absolute_name(model: str) -> str:
    """A store remembers its settings, so a model's folder must be found from anywhere."""
    if not model.startswith((FOLDER, "./", "../", "~/", "/")):
        return model
    return FOLDER + str(Path(model.removeprefix(FOLDER)).expanduser().absolute())


def is_local(model: str, pretrained: str | None) -> bool:
    return model.startswith(FOLDER) or Path(pretrained or "").is_absolute()


class _ClipStep(Step[ClipSettings]):
    settings_class = ClipSettings
    stage = "clip"

    def may_keep(self, revision: str) -> bool:
        return not is_local(self.settings.model, self.settings.pretrained)

    def find_revision(self) -> str:
        return catalogue.find_weights(self.settings.model, self.settings.pretrained, self.revision).revision

    def check(self, captions: list[str]) -> None:
        """The pictures come first and can take hours, so a tokeniser that cannot load must fail now."""
        self.tokenizer  # noqa: B018

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from ...models.extractors.clip.tokenizer import load_tokenizer

        return load_tokenizer(catalogue.find_architecture(self.settings.model, self.settings.pretrained, self.revision))

    def cuts(self, texts: Sequence[str]) -> np.ndarray:
        """Whether each text is longer than CLIP reads, so that its embedding is of its beginning alone."""
        return np.array(self.tokenizer.cuts(texts), dtype=bool)

    def text_encoder(self, compute: ComputeSettings) -> "TextEncoder":
        from ...models.extractors.clip.texts import TextEncoder

        settings = self.settings
        return load_once(TextEncoder, settings.model, settings.pretrained, self.revision, compute.hardware())

    def embed_texts(self, texts: list[str], compute: ComputeSettings) -> np.ndarray:
        """Any texts, such as generated captions or a search, in this step's space. See `cuts` for long ones."""
        encode = self.text_encoder(compute)
        places = {text: place for place, text in enumerate(sorted(set(texts)))}
        embeddings = np.concatenate([encode(batch) for batch in in_batches(list(places), ClipCaptions.batches[0])])
        return embeddings[[places[text] for text in texts]]


class ClipImages(_ClipStep):
    kind = "clip"
    reads = "images"
    shard_rows = 512
    batches = (16, 64)

    @classmethod
    def that_made(cls, made_by: Mapping[str, Any]) -> Self:
        """What `made_by` leaves out for a checkpoint file was OpenAI's, whatever may lie beside the file today."""
        if Path(made_by["settings"]["pretrained"]).is_absolute():
            made_by = {**made_by, "settings": asdict(Preprocessing()) | made_by["settings"]}
        return super().that_made(made_by)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        settings = self.settings
        given = {name: value for name in ("resize", *_COLOURS) if (value := getattr(settings, name)) is not None}
        if (settings.model, settings.pretrained) == (ClipSettings.model, ClipSettings.pretrained):
            return Preprocessing(**given)  # so that planning a default build needs no look at open_clip
        return catalogue.find_preprocessing(settings.model, settings.pretrained, self.revision, given)

    @property
    def made_by(self) -> dict[str, Any]:
        """A tag implies its colours. A file's are recorded where they are not OpenAI's."""
        settings = to_dict(self.settings)
        used = to_dict(self.preprocessing)
        if Path(self.settings.pretrained).is_absolute():
            openai = to_dict(Preprocessing())
            settings |= {name: None if used[name] == openai[name] else used[name] for name in _COLOURS}
        recorded = {name: value for name, value in settings.items() if value is not None}
        return {"settings": recorded | {"resize": used["resize"]}, "revision": self.revision}

    def load(self, compute: ComputeSettings) -> Model:
        from ...models.extractors.clip.images import ImageEncoder

        settings = self.settings
        encode = load_once(
            ImageEncoder, settings.model, settings.pretrained, self.revision, compute.hardware(), self.preprocessing
        )

        def embed(images: Iterator[Any]) -> dict[str, Any]:
            embeddings, grids = encode(images)
            return {"embedding": embeddings, "grid": grids}

        return embed


class ClipCaptions(_ClipStep):
    kind = "caption_clip"
    reads = "captions"
    shard_rows = 8192
    batches = (128, 1024)

    @property
    def made_by(self) -> dict[str, Any]:
        settings = {"model": self.settings.model, "pretrained": self.settings.pretrained}
        return {"settings": settings, "revision": self.revision}

    def notes(self, captions: pa.ChunkedArray) -> list[str]:
        if not (cut := int(self.cuts(captions.to_pylist()).sum())):
            return []
        return [
            f"CLIP reads only the first {self.tokenizer.length} tokens of a caption, which cuts {cut:,} of the "
            f"{len(captions):,}. Their rows in {self.name} describe their beginnings."
        ]

    def load(self, compute: ComputeSettings) -> Model:
        encode = self.text_encoder(compute)
        return lambda captions: {"embedding": encode(captions)}
