"""open_clip's models, tags and weights.

Importing open_clip brings in torchvision, timm and transformers, which takes longer than captioning a picture. A
plain transformer from the hub needs only its lists and its tokeniser, so those modules are imported on their own.
"""

import difflib
import json
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode

from ...errors import ModelError
from ...weights import Weights, hub_weights, local_weights
from ..tensors import Tensors

Tower = Literal["vision_cfg", "text_cfg"]
# A configuration with any other key is left to open_clip's own layers.
_PLAIN_MODEL = {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
_PLAIN_TOWER = {
    "vision_cfg": {"image_size", "patch_size", "layers", "width", "head_width", "mlp_ratio"},
    "text_cfg": {"context_length", "vocab_size", "layers", "width", "heads"},
}
_ALIAS = "_open_clip_modules"


def open_clip_module(name: str) -> Any:
    """One module, without the package's `__init__`."""
    alias = ModuleType(_ALIAS)
    alias.__path__ = [str(_folder())]
    sys.modules.setdefault(_ALIAS, alias)
    return import_module(f"{_ALIAS}.{name}")


def find_weights(model: str, pretrained: str, revision: str | None = None) -> Weights:
    """`pretrained` is one of open_clip's tags for the model, or a checkpoint file."""
    _configuration(model)
    lists = open_clip_module("pretrained")
    if not (tag := lists.get_pretrained_cfg(model, pretrained)):
        if Path(pretrained).is_file():
            return local_weights(Path(pretrained), revision)
        tags = ", ".join(lists.list_pretrained_tags_by_model(model)) or "none"
        raise ModelError(f"{model} has no weights {pretrained!r}. Set clip.pretrained to a file or a tag ({tags})")
    if not tag.get("hf_hub"):
        return local_weights(Path(lists.download_pretrained(tag)), revision)
    repository, _, file = tag["hf_hub"].rpartition("/")
    return hub_weights(f"{model} ({pretrained})", lambda: lists.download_pretrained_from_hf(repository, file, revision))


@dataclass(frozen=True)
class Pretrained:
    name: str
    config: dict[str, Any]
    tag: dict[str, Any]  # what open_clip knows of these weights; empty for a file of the user's
    path: Path

    @classmethod
    def find(cls, model: str, pretrained: str, revision: str | None) -> "Pretrained":
        path = find_weights(model, pretrained, revision).path
        tag = open_clip_module("pretrained").get_pretrained_cfg(model, pretrained)
        return cls(model, _configuration(model), tag, path)

    @property
    def quick_gelu(self) -> bool:
        return bool(self.config.get("quick_gelu") or self.tag.get("quick_gelu"))

    @property
    def preprocessing(self) -> dict[str, Any]:
        constants = open_clip_module("constants")
        usual = {"mean": constants.OPENAI_DATASET_MEAN, "std": constants.OPENAI_DATASET_STD, "interpolation": "bicubic"}
        return {name: self.tag.get(name, value) for name, value in usual.items()}

    def is_plain(self, tower: Tower) -> bool:
        """Whether the tower is the transformer of OpenAI's CLIP, at any size."""
        config = self.config[tower]
        known = self.config.keys() <= _PLAIN_MODEL and config.keys() <= _PLAIN_TOWER[tower]
        return known and isinstance(config.get("layers"), int)

    def tensors(self) -> Tensors:
        """open_clip checks and converts any file but its own from the hub."""
        own = self.tag and self.path.name == open_clip_module("constants").HF_SAFE_WEIGHTS_NAME
        return Tensors(load_file(self.path) if own else self.stock.state_dict())

    @cached_property
    def stock(self) -> Any:
        import open_clip

        try:
            with _SkipRandomWeights():
                model = open_clip.create_model(
                    self.name, str(self.path), force_quick_gelu=self.quick_gelu, require_pretrained=True
                )
        except Exception as error:  # whatever the file holds, it is not this model
            cause = str(error).strip().splitlines()[0]
            raise ModelError(f"{self.path} does not hold weights for {self.name}: {cause}") from error
        return model.eval().requires_grad_(False)


def _folder() -> Path:
    spec = find_spec("open_clip")
    assert spec and spec.origin
    return Path(spec.origin).parent


def _configuration(model: str) -> dict[str, Any]:
    shipped = {file.stem: file for file in (_folder() / "model_configs").glob("*.json")}
    if model in shipped:
        return json.loads(shipped[model].read_bytes())
    import open_clip

    if model not in open_clip.list_models():
        nearest = difflib.get_close_matches(model, open_clip.list_models(), 3, 0)
        raise ModelError(f"open_clip has no model {model!r}. The nearest names are {', '.join(nearest)}")
    return open_clip.get_model_config(model) or {}


class _SkipRandomWeights(TorchFunctionMode):
    """Drawing weights that the checkpoint then replaces takes most of the time to load a model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
