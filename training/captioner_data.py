"""How the captioners that have a word list are taught and validated."""

from dataclasses import dataclass

from ..models.captioners.base import Captioner
from ..models.captioners.vocabulary import sentence
from .data import Targets
from .inputs import InputLoader
from .loop import TrainingData
from .objectives import CrossEntropy, Objective, SelfCritical
from .predict import predict
from .settings import TrainSettings


@dataclass
class CaptionerData(TrainingData):
    words: list[str]
    targets: Targets
    train: InputLoader
    validation: InputLoader
    references: list[list[str]]

    def objective(self, phase: str, settings: TrainSettings) -> Objective:
        if phase == "xe":
            return CrossEntropy(self.targets, settings.xe, settings.decode.max_words)
        return SelfCritical(self.targets, settings.scst, settings.decode.max_words)

    def validation_captions(self, model: Captioner, settings: TrainSettings, only: slice) -> dict[int, str]:
        predictions = predict([(model, self.validation)], settings.decode, only=only)
        return {place: sentence(found.candidates[0].words, self.words) for place, found in predictions.items()}
