"""All that differs between kinds of model. Training, evaluating and captioning see only this, and text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...models.captioners.settings import DecodeSettings
from ...storage.picture_features import Features, StoredFeatures
from ...storage.runs import Run
from ...training.settings import TrainSettings
from ..build.step import ComputeSettings
from .stored import Split, StoredRun

if TYPE_CHECKING:
    import numpy as np
    from torch.nn import Module

    from ...models.captioners.retrieval import CaptionIndex
    from ...models.device import Hardware
    from ...training.inputs import InputLoader
    from ...training.loop import TrainingData
    from .intent import Intent

VLM = "vlm"
# The settings that mean nothing to `vlm`.
WORD_MODEL_SETTINGS = ("model", "vocabulary", "scst", "shuffled")

type Advance = Callable[[int], None]  # is told of each batch's number of pictures


@dataclass(frozen=True)
class Written:
    """One picture's caption."""

    text: str
    finished: bool = True  # and not cut off at the length limit
    before_rerank: str | None = None  # what the search preferred, where CLIP reranked its captions
    explanation: dict[str, Any] = field(default_factory=dict)  # fields of `Caption`


class Writer(ABC):
    """A run or an ensemble, loaded."""

    @abstractmethod
    def write(self, features: Sequence[Features], advance: Advance, explain: bool = False) -> list[Written]:
        """`features` has each member's features of the same pictures. The captions come in their order."""

    def floors(self, features: Sequence[Features]) -> dict[str, list[str]]:
        """Other captions of those pictures, which training should beat, under names from `floors.FLOORS`."""
        return {}


@dataclass(frozen=True)
class Family(ABC):
    """Its presets and its lists of tables need no torch, so that an idle deployment stays light."""

    model: str

    @property
    def caveats(self) -> list[str]:
        """To be shown with its scores."""
        return []

    @abstractmethod
    def preset(self, name: str, images: int, train: Split | None = None, gpu: bool = False) -> TrainSettings:
        """Before a store is built there is no `train`, only its number of images. Its snapshot may lack features."""

    @abstractmethod
    def feature_kinds(self, settings: TrainSettings) -> list[str]:
        """The kinds of table that it reads about a picture, and that are computed to caption a new one."""

    def training_tables(self) -> list[str]:
        """What else training reads: any of `tokens`, `tags`, `caption_clip` and `concept_model`."""
        return []

    @abstractmethod
    def pin(self, run: Run, intent: "Intent") -> dict[str, int]:
        """Writes what a new run keeps besides its weights, and returns the width of each input."""

    @abstractmethod
    def training(
        self, stored: StoredRun, train: Split, validation: Split, hardware: "Hardware"
    ) -> "tuple[Module, TrainingData]":
        """A new model and its data. The caller has seeded torch, and loads a parent's weights afterwards."""

    @abstractmethod
    def writer(
        self, members: Sequence[StoredRun], checkpoint: str, decode: DecodeSettings, compute: ComputeSettings
    ) -> Writer: ...


def family_of(model: str) -> Family:
    from .vlm import PretrainedModels
    from .word_models import WordModels

    return PretrainedModels(model) if model == VLM else WordModels(model)


def input_loader(
    features: Features,
    reads: Sequence[str],
    concept_matrix: "np.ndarray | None" = None,
    index: "CaptionIndex | None" = None,
) -> "InputLoader":
    from ...training.inputs import MATRIX_COLUMNS, InputLoader

    if isinstance(features, StoredFeatures):
        return InputLoader(features.store, features.tables, reads, features.images, concept_matrix, index)
    matrices = {name: features.matrices(*MATRIX_COLUMNS[name]) for name in MATRIX_COLUMNS if name in reads}
    embeddings = features.vectors("clip", "embedding") if "clip" in features.tables else None
    return InputLoader.from_arrays(features.keys, matrices, embeddings, concept_matrix, index)
