"""The base of a user's own region extractor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from PIL.Image import Image

from .. import user_code
from ..device import Hardware
from ..errors import ModelError
from .regions import Regions


class Extractor(ABC):
    """It is made once in each process, and called from several threads at once, without gradients."""

    version: str | None = None  # features are computed again when it changes; unless set, when the class's file does

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def __call__(self, pictures: list[Image]) -> list[Regions]:
        """Each picture's regions. Their features may have any width, the same for all."""


class OwnDetector:
    """Runs an `Extractor`, and checks what it gives."""

    def __init__(self, reference: str, revision: str | None, hardware: Hardware) -> None:
        kind = user_code.load(reference, Extractor)
        user_code.revision_of(kind, revision)
        self.reference = reference
        self.extractor = kind(hardware.device)  # pyright: ignore[reportAbstractUsage]

    @torch.no_grad()
    def __call__(self, images: Iterable[Image]) -> list[Regions]:
        pictures = list(images)
        found = [self._checked(regions) for regions in self.extractor(pictures)]
        if len(found) != len(pictures):
            raise ModelError(f"{self.reference} gave regions for {len(found)} of {len(pictures)} pictures")
        return found

    def _checked(self, regions: Regions) -> Regions:
        arrays = (regions.boxes, regions.scores, regions.features)
        boxes, scores, features = (torch.as_tensor(values).float().cpu().numpy() for values in arrays)
        count = len(features)
        agree = boxes.shape == (count, 4) and len(scores) == len(regions.labels) == count
        if not (count and agree and features.ndim == 2):
            raise ModelError(f"{self.reference} must give each region a box, a label, a score and a row of features")
        if not (np.abs(features) <= np.finfo(np.float16).max).all():
            raise ModelError(f"{self.reference} gave features that are NaN, or too large for float16. Scale them down")
        return regions._replace(boxes=boxes, scores=scores, features=features)
