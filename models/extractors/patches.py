"""Any open_clip or timm image tower's last tokens, for the whole frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional

from ..accelerator import Frozen, accelerate
from ..device import Hardware
from ..errors import ModelError
from ..weights import cause_of, hub_file, local_weights
from .clip import catalogue
from .clip.catalogue import FOLDER, HUB, LIBRARIES, Checkpoint, Preprocessing
from .clip.images import ImageTower, input_size
from .clip.stock import load_image_tower
from .pixels import Normalize, noise, squash

_TIMM = "+timm"  # ends a revision. Some repositories hold a model for each library, and a store must keep to one


@dataclass(frozen=True)
class TimmCheckpoint:
    name: str
    revision: str
    folder: Path = field(repr=False)


class Encoded(NamedTuple):
    grids: np.ndarray  # (images, patches, channels) in float16, row by row
    embeddings: np.ndarray | None  # (images, width), of unit length. A timm model has no text tower, and so none


class PatchEncoder:
    """Keeps no state between calls, so several threads can share it."""

    def __init__(self, model: str, pretrained: str | None, revision: str | None, hardware: Hardware) -> None:
        found = find_weights(model, pretrained, revision)
        if isinstance(found, TimmCheckpoint):
            self.network = accelerate(timm_patches, found, hardware=hardware, libraries=["timm"])
        else:
            preprocessing = find_preprocessing(found, pretrained)
            self.network = accelerate(open_clip_patches, found, preprocessing, hardware=hardware, libraries=LIBRARIES)

    def __call__(self, images: Iterable[Image], grid: int) -> Encoded:
        """More than `grid` patches a side are averaged down to that many."""
        notes = self.network.notes
        height, width = notes["size"]
        pixels = torch.stack([squash(image, height, width, notes["interpolation"]) for image in images])
        maps, *embeddings = self.network(pixels)
        pooled = functional.adaptive_avg_pool2d(maps, (min(grid, maps.shape[2]), min(grid, maps.shape[3])))
        grids = pooled.flatten(2).transpose(1, 2).half().contiguous().cpu().numpy()
        if not np.isfinite(grids).all():
            raise ModelError("This encoder's tokens are NaN, or too large for float16. Choose another patches.model")
        return Encoded(grids, functional.normalize(embeddings[0]).cpu().numpy() if embeddings else None)


def find_weights(model: str, pretrained: str | None, revision: str | None = None) -> Checkpoint | TimmCheckpoint:
    """`model` is a repository on the hub, a folder, a timm name, or an open_clip name with its `pretrained`."""
    if pretrained is not None:
        return catalogue.find_weights(model, pretrained, revision)
    name = model.removeprefix(HUB).removeprefix(FOLDER)
    if model.startswith(FOLDER) or Path(name).is_absolute():
        if Path(name, catalogue.CONFIG).is_file():
            return catalogue.find_weights(FOLDER + name, "", revision)
        weights = local_weights(Path(name, "model.safetensors"), revision)
        return TimmCheckpoint(repr(catalogue.read_config(Path(name, "config.json"))), weights.revision, Path(name))
    repository = name if "/" in name else _timm_repository(name)
    if revision is not None and not revision.endswith(_TIMM):
        return catalogue.find_weights(HUB + repository, "", revision)
    commit = revision and revision.removesuffix(_TIMM)
    config = hub_file(repository, *(() if commit else (catalogue.CONFIG,)), "config.json", revision=commit)
    if config.path.name == catalogue.CONFIG:
        return catalogue.find_weights(HUB + repository, "", config.revision)
    hub_file(repository, "model.safetensors", "pytorch_model.bin", revision=config.revision)
    if "architecture" not in catalogue.read_config(config.path):
        raise ModelError(f"{repository} is neither an open_clip nor a timm model. Set patches.model to one that is")
    return TimmCheckpoint(repository, config.revision + _TIMM, config.path.parent)


def find_preprocessing(checkpoint: Checkpoint, pretrained: str | None) -> Preprocessing:
    return catalogue.find_preprocessing(checkpoint.name, pretrained or "", checkpoint.revision, {"resize": "squash"})


def _timm_repository(name: str) -> str:
    if "." in name:  # with its tag
        return f"timm/{name}"
    import timm

    described = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not described or not described.hf_hub_id:
        raise ModelError(
            f"timm has no weights called {name!r}. Set patches.model to a repository such as timm/ViT-B-16-SigLIP2, "
            "or, for one of open_clip's names, set patches.pretrained too"
        )
    return described.hf_hub_id


class TimmTokens(nn.Module):
    def __init__(self, model: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.normalize = Normalize(mean, std)
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        """Returns (batch, channels, rows, columns)."""
        layers = self.model.forward_intermediates(self.normalize(pixels), indices=1, norm=True, intermediates_only=True)
        return layers[-1]


def open_clip_patches(checkpoint: Checkpoint, preprocessing: Preprocessing) -> Frozen:
    visual = load_image_tower(checkpoint)
    tower = ImageTower(visual, preprocessing.mean, preprocessing.std)
    return _frozen(tower, input_size(visual), preprocessing.interpolation)


def timm_patches(checkpoint: TimmCheckpoint) -> Frozen:
    import timm

    try:
        model: Any = timm.create_model(f"{FOLDER}{checkpoint.folder}", pretrained=True)
    except Exception as error:  # whatever the folder holds, it is not that
        raise ModelError(f"{checkpoint.folder} does not hold a timm model: {cause_of(error)}") from error
    if not hasattr(model, "forward_intermediates"):
        raise ModelError(f"timm gives no grid of tokens for a {type(model).__name__}. Choose another patches.model")
    described = model.pretrained_cfg
    tower = TimmTokens(model, described["mean"], described["std"])
    return _frozen(tower, described["input_size"][1:], described["interpolation"])


def _frozen(tower: nn.Module, size: Sequence[int], interpolation: str) -> Frozen:
    notes = {"size": size, "interpolation": "bilinear" if interpolation == "bilinear" else "bicubic"}
    return Frozen(tower, [(noise(2, *size),), (noise(1, *size),)], notes)
