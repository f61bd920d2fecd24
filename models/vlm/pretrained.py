"""Finds a pretrained vision-language model, and loads its parts with transformers."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import ModelError
from ..weights import TRANSFORMERS_OPTIONS, Weights, cause_of, hub_file, hub_weights, local_weights

if TYPE_CHECKING:
    import torch

# These see a picture as a fixed number of tokens at plain positions, which is what lets a store keep the tokens.
_ARCHITECTURES = ("idefics3", "smolvlm")
_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]


def find_model(name: str, revision: str | None = None) -> Weights:
    """The model's folder. `name` is a repository of the Hugging Face hub, or the absolute path of a folder."""
    if Path(name).is_absolute():
        return _local_model(Path(name), revision)
    from huggingface_hub import snapshot_download

    if revision and (cached := _cached_model(name, revision)):
        return cached
    # The configuration comes first, so that gigabytes are not fetched for a model that cannot be used.
    config = hub_file(name, "config.json", revision=revision)
    _check_architecture(name, config.path)
    if cached := _cached_model(name, config.revision):
        return cached
    return hub_weights(name, lambda: str(snapshot_download(name, revision=config.revision, allow_patterns=_FILES)))


def load_processor(folder: Path) -> Any:
    """The model's own processor, set to make one tile of each picture."""
    from transformers import AutoProcessor

    try:
        processor = AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(f"The processor in {folder} cannot be loaded: {cause_of(error)}") from None
    tile = processor.image_processor.max_image_size["longest_edge"]
    # It resizes twice, first to this size. Its own value is meant for sixteen tiles, and only wastes time on one.
    processor.image_processor.size.longest_edge = 2 * tile
    return processor


def load_network(folder: Path, dtype: "torch.dtype", attention: str = "sdpa") -> Any:
    from safetensors import SafetensorError
    from transformers import AutoModelForImageTextToText
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, attn_implementation=attention, use_safetensors=True, **TRANSFORMERS_OPTIONS
        )
    except (OSError, SafetensorError) as error:
        raise ModelError(f"The weights in {folder} cannot be read ({error}). Download them again") from None
    network, loading = loaded
    if missing := sorted(loading["missing_keys"]):  # transformers has filled them with random numbers
        raise ModelError(f"The model in {folder} lacks {len(missing)} of its weights, such as {missing[0]}")
    return network.eval().requires_grad_(False)


def _cached_model(name: str, revision: str) -> Weights | None:
    from huggingface_hub import snapshot_download

    with suppress(OSError):  # it is not in the cache
        folder = Path(str(snapshot_download(name, revision=revision, allow_patterns=_FILES, local_files_only=True)))
        if _is_whole(folder):
            return Weights(folder, revision)
    return None


def _local_model(folder: Path, revision: str | None) -> Weights:
    if not (folder / "config.json").is_file() or not _is_whole(folder):
        raise ModelError(
            f"{folder} holds no whole model. It needs the model, as safetensors, and its processor, "
            "as save_pretrained writes them"
        )
    _check_architecture(str(folder), folder / "config.json")
    files = sorted(path for pattern in _FILES for path in folder.glob(pattern))
    found = hashlib.sha256("".join(local_weights(path).revision for path in files).encode()).hexdigest()
    if revision not in (None, found):
        raise ModelError(f"The model in {folder} has changed since its tokens were made. Put the earlier one back")
    return Weights(folder, found)


def _is_whole(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else ["model.safetensors"]
    needed = {"config.json", "tokenizer.json", "tokenizer_config.json", *weights}
    return all((folder / name).is_file() for name in needed)


def _check_architecture(name: str, config: Path) -> None:
    try:
        architecture = json.loads(config.read_bytes()).get("model_type")
    except (ValueError, AttributeError):
        raise ModelError(f"{config} is not a model's configuration") from None
    if architecture not in _ARCHITECTURES:
        raise ModelError(
            f"{name} is a {architecture} model, and vlm.model must be of the SmolVLM or Idefics3 families, "
            "such as HuggingFaceTB/SmolVLM-500M-Instruct"
        )
