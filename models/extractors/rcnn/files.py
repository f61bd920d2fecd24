"""Finds a Faster R-CNN's files, fetching them if need be, and identifies them. Imports no torch."""

import hashlib
import importlib.util
import json
import re
import shutil
import tempfile
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import yaml
from huggingface_hub import cached_assets_path

from ...errors import ModelError
from ...weights import Weights, hub_file, local_weights

VISUAL_GENOME = "unc-nlp/frcnn-vg-finetuned"

ZOO_URL = "https://dl.fbaipublicfiles.com/detectron2"
# detectron2 has this table too, but importing it imports torch. Each file is named by its MD5's first digits.
ZOO = {
    "COCO-Detection/faster_rcnn_R_50_C4_1x": (137257644, "721ade"),
    "COCO-Detection/faster_rcnn_R_50_C4_3x": (137849393, "f97cb7"),
    "COCO-Detection/faster_rcnn_R_101_C4_3x": (138204752, "298dad"),
    "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x": (137259246, "9243eb"),
    "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_3x": (137849525, "4ce675"),
    "COCO-InstanceSegmentation/mask_rcnn_R_101_C4_3x": (138363239, "a2914c"),
    "PascalVOC-Detection/faster_rcnn_R_50_C4": (142202221, "b1acc2"),
}

OBJECTS, ATTRIBUTES = "objects_vocab.txt", "attributes_vocab.txt"
VOCABULARY_URL = (
    "https://raw.githubusercontent.com/airsplay/py-bottom-up-attention/"
    "85ec9b77bb57c125d6d604305bb525d9f50692be/demo/data/genome/1600-400-20"
)
VOCABULARY_SHA256 = {
    OBJECTS: "d985096938db111f585a311ff0a2ee9092fbc325c3a619ac9622e57e5389722f",
    ATTRIBUTES: "19981b5a288f284c576545a21de78634f1a78c26b6949f7acf12b924739fdc66",
}


class ModelFiles(NamedTuple):
    path: Path
    revision: str  # of the weights, then a hash of the config and the label names
    config: dict[str, Any] | None  # None stands for the Visual Genome architecture
    objects: list[str] | None
    attributes: list[str] | None


def find_weights(name: str, revision: str | None = None, config: str | None = None) -> ModelFiles:
    """`name` is a local file, a zoo name or a hub id, and `config` a detectron2 YAML file or a zoo name.

    Raises unless detectron2 and every file can be had. With a revision, they must still be those files.
    """
    zoo_configs = _detectron2_folder() / "model_zoo" / "configs"
    config = config or zoo_name(name)
    settings = None if config is None else _read_config(config, zoo_configs)
    weights = _weights(name, revision and revision.partition("+")[0])
    objects, attributes = (_names(weights.path.parent / file, config is None) for file in (OBJECTS, ATTRIBUTES))
    description = json.dumps([settings, objects, attributes], sort_keys=True, default=str)
    found = f"{weights.revision}+{hashlib.sha256(description.encode()).hexdigest()[:12]}"
    if revision not in (None, found):
        raise ModelError(
            f"The config or label names of {name} have changed since these features were made. "
            "Put the earlier ones back"
        )
    return ModelFiles(weights.path, found, settings, objects, attributes)


def _detectron2_folder() -> Path:
    spec = importlib.util.find_spec("detectron2")
    if spec is None or spec.origin is None:
        raise ModelError(
            "Faster R-CNN needs detectron2, which is not installed and is not on PyPI. "
            "Build its environment with `make install-paper`, or use --recipe portable"
        )
    return Path(spec.origin).parent


def zoo_name(text: str) -> str | None:
    name = text.removesuffix(".yaml")
    return name if name in ZOO else None


def _read_config(config: str, zoo_configs: Path) -> dict[str, Any]:
    path = Path(config).expanduser()
    if not path.is_file() and (name := zoo_name(config)):
        path = zoo_configs / f"{name}.yaml"
    try:
        return _with_bases(path)
    except Exception as error:
        raise ModelError(
            f"The config {config} cannot be read as plain YAML ({' '.join(str(error).split())}). "
            "Give the config.yaml that detectron2 wrote beside the weights, or a zoo name"
        ) from error


def _with_bases(path: Path) -> dict[str, Any]:
    """A config over those that its `_BASE_` names. detectron2's own reader may run code, and opens URLs."""
    own = yaml.safe_load(path.read_bytes())
    bases = own.pop("_BASE_", [])
    config: dict[str, Any] = {}
    for base in [bases] if isinstance(bases, str) else bases:
        config = _merged(config, _with_bases(path.parent / Path(base).expanduser()))
    return _merged(config, own)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    sections = (key for key, value in changes.items() if isinstance(value, dict) and key in base)
    return base | changes | {key: _merged(base[key], changes[key]) for key in sections}


def _weights(name: str, revision: str | None) -> Weights:
    path = Path(name).expanduser()
    if path.is_file():
        return local_weights(path, revision)
    if model := zoo_name(name):
        number, md5 = ZOO[model]
        url = f"{ZOO_URL}/{model}/{number}/model_final_{md5}.pkl"
        remedy = f"give its path as the weights, with {model} as the config"
        return local_weights(_fetch(url, "md5", md5, remedy), revision)
    is_file_name = path.exists() or path.suffix in {".bin", ".pkl", ".pt", ".pth", ".safetensors", ".yaml"}
    is_zoo_folder = any(model.startswith(f"{path.parent}/") for model in ZOO)
    if is_file_name or is_zoo_folder or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise ModelError(
            f"There is no weights file {name}. Give a file, a hub id such as {VISUAL_GENOME}, "
            f"or a C4 model from detectron2's zoo: {', '.join(ZOO)}"
        )
    return hub_file(name, "pytorch_model.bin", revision=revision)


def _names(path: Path, fetch: bool) -> list[str] | None:
    """One class a line, with synonyms after commas. Visual Genome's are published apart from its weights."""
    if not path.is_file():
        if not fetch:
            return None
        url = f"{VOCABULARY_URL}/{path.name}"
        path = _fetch(url, "sha256", VOCABULARY_SHA256[path.name], f"put it in {path.parent}")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [line.split(",")[0].strip() for line in lines if line.strip()]


def _fetch(url: str, algorithm: str, prefix: str, remedy: str) -> Path:
    path = cached_assets_path("capmill", "faster-rcnn") / url.rpartition("/")[2]
    if path.is_file():
        return path
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        try:
            with urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            if not hashlib.new(algorithm, partial.read_bytes()).hexdigest().startswith(prefix):
                raise OSError("its checksum is wrong")
        except (OSError, HTTPException) as error:
            raise ModelError(f"{url} could not be fetched ({error}). Download it yourself and {remedy}") from error
        return partial.replace(path)
