"""Finds open_clip's weights, and how they want their pictures.

Importing open_clip takes longer than captioning a picture, so its list of weights is read once and remembered.
"""

import difflib
import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ...cache import remembered
from ...errors import ModelError
from ...weights import Weights, hub_file, local_weights

LIBRARIES = ("open-clip-torch", "timm")
HUB, FOLDER = "hf-hub:", "local-dir:"
CONFIG = "open_clip_config.json"
_WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_RESIZES = {"shortest": "crop", "squash": "squash", "longest": "pad"}


@dataclass(frozen=True)
class Checkpoint:
    """What open_clip needs to load a model. Its `repr` tells models apart, wherever their files are."""

    name: str
    revision: str
    path: Path = field(repr=False)
    quick_gelu: bool = False
    config: dict[str, Any] | None = None  # of a file's architecture, which its user may have registered

    @property
    def in_folder(self) -> bool:
        """Whether the architecture is described beside the weights, and not in open_clip's list."""
        return self.name.startswith((HUB, FOLDER))


@dataclass(frozen=True)
class Preprocessing:
    """The defaults are those of OpenAI's weights, and open_clip's wherever a model names no others."""

    mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)
    interpolation: str = "bicubic"
    resize: str = "crop"

    @classmethod
    def of(cls, described: dict[str, Any]) -> "Preprocessing":
        """From a tag's entry, or a `preprocess_cfg`."""
        return cls(
            tuple(described.get("mean") or cls.mean),
            tuple(described.get("std") or cls.std),
            "bilinear" if described.get("interpolation") == "bilinear" else "bicubic",
            _RESIZES[described.get("resize_mode") or "shortest"],
        )


def find_weights(model: str, pretrained: str, revision: str | None = None) -> Checkpoint:
    """`pretrained` is one of open_clip's tags or a file. A model named `hf-hub:` or `local-dir:` needs neither."""
    if model.startswith(HUB):
        config = hub_file(model.removeprefix(HUB), CONFIG, revision=revision)
        weights = hub_file(model.removeprefix(HUB), *_WEIGHT_FILES, revision=config.revision)
        return Checkpoint(model, weights.revision, weights.path)
    if model.startswith(FOLDER):
        return _in_folder(model, revision)
    if tag := _tag(model, pretrained):
        weights = _download(tag, revision)
        return Checkpoint(model, weights.revision, weights.path, bool(tag.get("quick_gelu")))
    config = _architecture(model)
    if not Path(pretrained).is_file():
        tags = ", ".join(_tags(model)) or "it has none"
        raise ModelError(f"{model} has no weights {pretrained!r}. Set pretrained to a file or a tag ({tags})")
    weights = local_weights(Path(pretrained), revision)
    return Checkpoint(model, weights.revision, weights.path, config=config)


def find_architecture(model: str, pretrained: str, revision: str | None) -> Checkpoint:
    """Enough to choose a tokeniser by. For a tag, it downloads no weights."""
    return Checkpoint(model, "", Path()) if _tag(model, pretrained) else find_weights(model, pretrained, revision)


def find_preprocessing(model: str, pretrained: str, revision: str | None, given: dict[str, Any]) -> Preprocessing:
    """What the weights were trained with, but for the fields that are `given`. Raises where that cannot be known."""
    options = _possible_preprocessing(model, pretrained, revision)
    possible = {Preprocessing(**asdict(each) | given) for each in options}
    if len(possible) > 1:
        values = {name: sorted({getattr(each, name) for each in possible}) for name in asdict(options[0])}
        unknown = [f"clip.{name} ({' or '.join(map(_as_typed, v))})" for name, v in values.items() if len(v) > 1]
        raise ModelError(
            f"{pretrained} does not say how it wants its pictures, and open_clip's weights for {model} differ in that. "
            f"Put its {CONFIG} beside it, or for the clip stage set {', '.join(unknown)}"
        )
    return possible.pop()


def _as_typed(value: str | tuple[float, ...]) -> str:
    return value if isinstance(value, str) else ",".join(map(str, value))


def _possible_preprocessing(model: str, pretrained: str, revision: str | None) -> list[Preprocessing]:
    """A bare file holds none, so it may want that of any weights of its architecture."""
    if model.startswith(HUB):
        config = hub_file(model.removeprefix(HUB), CONFIG, revision=revision).path
    elif model.startswith(FOLDER):
        config = Path(model.removeprefix(FOLDER), CONFIG)
    elif tag := _tag(model, pretrained):
        return [Preprocessing.of(tag)]
    elif not Path(pretrained).is_file():
        find_weights(model, pretrained)  # raises, and names the remedy
        return []
    elif not (config := Path(pretrained).parent / CONFIG).is_file():
        return [Preprocessing.of(tag) for tag in _tags(model).values()] or [Preprocessing()]
    return [Preprocessing.of(read_config(config).get("preprocess_cfg") or {})]


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(f"{path} cannot be read ({error}). Use the one that was saved with the weights") from error


def _in_folder(model: str, revision: str | None) -> Checkpoint:
    folder = Path(model.removeprefix(FOLDER))
    config = hashlib.sha256(json.dumps(read_config(folder / CONFIG), sort_keys=True).encode()).hexdigest()
    path = next((folder / name for name in _WEIGHT_FILES if (folder / name).is_file()), folder / _WEIGHT_FILES[0])
    found = f"{local_weights(path).revision}+{config[:12]}"
    if revision not in (None, found):
        raise ModelError(f"{folder} has changed since these features were made. Put the earlier files back")
    return Checkpoint(model, found, path)


def _download(tag: dict[str, Any], revision: str | None) -> Weights:
    if not tag.get("hf_hub"):
        import open_clip

        return local_weights(Path(open_clip.download_pretrained(tag)), revision)
    repository, _, file = tag["hf_hub"].rpartition("/")
    files = (str(Path(file).with_suffix(".safetensors")), file) if file else _WEIGHT_FILES
    return hub_file(repository, *files, revision=revision)


def _architecture(model: str) -> dict[str, Any]:
    import open_clip

    if not (config := open_clip.get_model_config(model.replace("/", "-"))):
        nearest = difflib.get_close_matches(model, open_clip.list_models(), 3, 0)
        raise ModelError(f"open_clip has no model {model!r}. The nearest names are {', '.join(nearest)}")
    return config


def _tag(model: str, pretrained: str) -> dict[str, Any] | None:
    """As in open_clip, a tag may be written in any case, and with hyphens."""
    return _tags(model).get(pretrained.lower().replace("-", "_"))


def _tags(model: str) -> dict[str, dict[str, Any]]:
    return _all_tags().get(model.replace("/", "-"), {})


@cache
def _all_tags() -> dict[str, dict[str, dict[str, Any]]]:
    return remembered(_open_clip_tags, libraries=LIBRARIES)


def _open_clip_tags() -> dict[str, dict[str, dict[str, Any]]]:
    import open_clip

    tags: dict[str, dict[str, dict[str, Any]]] = {}
    for model, tag in open_clip.list_pretrained():
        tags.setdefault(model, {})[tag] = open_clip.get_pretrained_cfg(model, tag)
    return tags
