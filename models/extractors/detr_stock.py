"""transformers' DETR for the accelerator: its body, and the two small parts that must stay in float32."""

import hashlib
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..accelerator import Frozen
from ..errors import ModelError
from ..quiet import errors_only
from ..weights import TRANSFORMERS_OPTIONS, Weights, cause_of
from .pixels import Normalize, noise

_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Saved:
    """A folder that `save_pretrained` wrote. Its `repr` tells models apart, wherever their folders are."""

    folder: Path = field(repr=False)
    revision: str
    config: str  # a hash, since the revision of a local folder is that of its weights alone

    @classmethod
    def of(cls, weights: Weights) -> "Saved":
        try:
            config = (weights.path / "config.json").read_bytes()
        except OSError as error:
            raise _not_a_detr(weights.path, "it lacks config.json") from error
        return cls(weights.path, weights.revision, hashlib.sha256(config).hexdigest())


class Body(nn.Module):
    """The parts of a `DetrModel` in turn. Its own `forward` hides the ResNet's map, and needs a padding mask."""

    def __init__(self, detr: Any) -> None:
        super().__init__()
        self.normalize = Normalize(_MEAN, _STD)
        self.detr = detr

    def forward(self, pixels: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the last map (batch, channels, rows, columns), and the queries' states (batch, queries, width)."""
        detr = self.detr
        stages = detr.backbone.model(self.normalize(pixels))
        maps = getattr(stages, "feature_maps", stages)[-1]
        cells = detr.input_projection(maps).flatten(2).transpose(1, 2)
        memory = detr.encoder(inputs_embeds=cells, spatial_position_embeddings=positions).last_hidden_state
        queries = detr.query_position_embeddings.weight.repeat(pixels.shape[0], 1, 1)
        decoded = detr.decoder(
            inputs_embeds=torch.zeros_like(queries),
            spatial_position_embeddings=positions,
            object_queries_position_embeddings=queries,
            encoder_hidden_states=memory,
        )
        return maps, decoded.last_hidden_state


class Positions(nn.Module):
    def __init__(self, detr: Any) -> None:
        super().__init__()
        self.embed = detr.position_embedding

    def forward(self, grid: Tensor) -> Tensor:
        """Reads only the shape of (1, 1, rows, columns). Returns (1, rows x columns, width)."""
        return self.embed(grid.shape, grid.device, grid.dtype).flatten(2).transpose(1, 2)


class Heads(nn.Module):
    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.classify = detector.class_labels_classifier
        self.locate = detector.bbox_predictor

    def forward(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each query's class logits, and its box as a centre and a size in fractions of the picture."""
        return self.classify(queries), self.locate(queries).sigmoid()


def grid_of(height: int, width: int, stride: int) -> Tensor:
    """The input of `Positions` for pictures of this size."""
    return torch.zeros(1, 1, math.ceil(height / stride), math.ceil(width / stride))


def detr_body(saved: Saved) -> Frozen:
    detr = _load(saved.folder).model
    maps, _ = detr.backbone(torch.zeros(1, 3, 64, 64), torch.ones(1, 64, 64))[-1]
    stride = 64 // maps.shape[-1]
    examples = [
        (noise(count, height, width), Positions(detr)(grid_of(height, width, stride)).detach())
        for count, height, width in ((2, 96, 128), (1, 150, 70))
    ]
    return Frozen(Body(detr), examples, {"stride": stride})


def detr_positions(saved: Saved) -> Frozen:
    return Frozen(Positions(_load(saved.folder).model), [(torch.zeros(1, 1, 3, 4),), (torch.zeros(1, 1, 5, 2),)])


def detr_heads(saved: Saved) -> Frozen:
    detector = _load(saved.folder)
    config = detector.config
    examples = [(torch.ones(count, config.num_queries, config.d_model),) for count in (2, 1)]
    return Frozen(Heads(detector), examples, {"labels": [config.id2label[n] for n in range(config.num_labels)]})


def _load(folder: Path) -> Any:
    from transformers import DetrForObjectDetection
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        with errors_only("transformers"):  # which would print a table of the batch norms' unused counters
            loaded: Any = DetrForObjectDetection.from_pretrained(folder, dtype="float32", **TRANSFORMERS_OPTIONS)
    except Exception as error:  # whatever the folder holds, it is not that
        raise _not_a_detr(folder, cause_of(error)) from error
    detector, report = loaded
    if report["missing_keys"]:  # which transformers has filled with random weights
        raise _not_a_detr(folder, f"it lacks {min(report['missing_keys'])}")
    return detector


def _not_a_detr(folder: Path, cause: str) -> ModelError:
    return ModelError(f"{folder} is not a whole DETR: {cause}. Set regions.weights to one that is")
