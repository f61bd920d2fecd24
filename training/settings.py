"""The settings of a run."""

from dataclasses import dataclass, field
from typing import Literal

from ..models.captioners.settings import DecodeSettings, ModelSettings
from ..models.vlm.settings import AdapterSettings


@dataclass(frozen=True)
class PhaseSettings:
    epochs: int = 0
    batch: int = 10  # images, each with all its captions; shared among the processes under torchrun
    rate: float = 1e-4  # the peak learning rate
    warmup: int = 0  # steps
    schedule: Literal["constant", "cosine", "inverse-root"] = "constant"
    patience: int = 5  # epochs without a better validation CIDEr before the phase stops
    validate_every: int = 1  # epochs; a phase's last epoch is always validated

    def __post_init__(self) -> None:
        if min(self.epochs, self.warmup) < 0 or not self.rate > 0:
            raise ValueError("epochs and warmup must be 0 or more, and rate above 0")
        if min(self.batch, self.patience, self.validate_every) < 1:
            raise ValueError("batch, patience and validate_every must be 1 or more")


@dataclass(frozen=True)
class CrossEntropySettings(PhaseSettings):
    label_smoothing: float = 0.0
    tag_weight: float = 1.0  # the PoS paper's lambda


@dataclass(frozen=True)
class SelfCriticalSettings(PhaseSettings):
    samples: int = 5
    temperature: float = 1.0  # of the policy that is sampled and trained; below 1 it stays near its best captions
    baseline: Literal["leave-one-out", "greedy"] = "leave-one-out"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < (2 if self.baseline == "leave-one-out" else 1):
            raise ValueError("the leave-one-out baseline needs 2 samples or more, and the greedy one 1")
        if not self.temperature > 0:
            raise ValueError("temperature must be above 0")


@dataclass(frozen=True)
class VocabularySettings:
    min_count: int = 5
    counted_on: Literal["train", "all"] = "train"  # the PoS paper's 9,487 words count every split


@dataclass(frozen=True)
class TrainSettings:
    model: ModelSettings = field(default_factory=ModelSettings)
    adapter: AdapterSettings | None = None  # `vlm` has this in place of `model` and `vocabulary`
    vocabulary: VocabularySettings = field(default_factory=VocabularySettings)
    xe: CrossEntropySettings = field(default_factory=CrossEntropySettings)
    scst: SelfCriticalSettings = field(default_factory=SelfCriticalSettings)
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    feature_set: str | None = None  # reads `regions_NAME`, `clip_NAME` and `patches_NAME` where the store has them
    seed: int = 0
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0
    average_steps: int = 0  # validates and keeps a moving average of the weights over about this many steps
    validation_images: int = 5000  # the most that validation uses, chosen by hash
    checkpoint_minutes: float = 10.0  # besides the checkpoint after each epoch
    shuffled: Literal["concepts", "tags"] | None = None  # a control: these are dealt out at random

    def __post_init__(self) -> None:
        if not self.xe.epochs + self.scst.epochs:
            raise ValueError("xe.epochs and scst.epochs are both 0, so there is nothing to train")
        if self.validation_images < 2 or not self.max_gradient_norm > 0:
            raise ValueError("validation_images must be 2 or more, and max_gradient_norm above 0")
        if min(self.average_steps, self.weight_decay, self.seed) < 0 or not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("average_steps, weight_decay and seed must be 0 or more, and betas from 0 to below 1")

    @property
    def phases(self) -> dict[str, PhaseSettings]:
        return {name: phase for name, phase in (("xe", self.xe), ("scst", self.scst)) if phase.epochs}
