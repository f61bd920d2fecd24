"""Datasets drawn from Flickr8k, written as a user's would be: a spreadsheet that names the pictures."""

import csv
import random
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from capmill.flows.recipes import make_request
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here

from .harness import data

# Of dev's pictures, in a fixed random order, the first 250 chose the settings. The next 250 choose nothing.
_TUNING = 250
_SCORED = 250
_VALIDATION = 30
_HALF_OF_DEV = 500
Dataset = dict[str, dict[str, list[str]]]  # by split, each picture's captions


def pictures() -> Path:
    return data() / "flickr8k" / "Flicker8k_Dataset"


def draw(images: int, captions: int, number: int = 0, scored: int = _SCORED) -> Dataset:
    """Draws of one size share no picture. Val has as many captions a picture as train, and test has all five."""
    train = _shuffled("Flickr_8k.trainImages.txt")[number * images : (number + 1) * images]
    dev = _shuffled("Flickr_8k.devImages.txt")

    def some_captions(names: list[str]) -> dict[str, list[str]]:
        return {name: (2 * _captions()[name])[place % 5 :][:captions] for place, name in enumerate(names)}

    test = {name: _captions()[name] for name in dev[_TUNING : _TUNING + scored]}
    return {
        "train": some_captions(train),
        "val": some_captions(dev[: min(_VALIDATION, max(2, images // 10))]),
        "test": test,
    }


def halves(images: int) -> Dataset:
    """Every picture has all its captions. Half of dev is val, and the half that is test chooses nothing."""
    dev = _shuffled("Flickr_8k.devImages.txt")
    end = _TUNING + _HALF_OF_DEV
    splits = {
        "train": _shuffled("Flickr_8k.trainImages.txt")[:images],
        "val": dev[:_TUNING] + dev[end:],
        "test": dev[_TUNING:end],
    }
    return {split: {name: _captions()[name] for name in names} for split, names in splits.items()}


def build(dataset: Dataset, folder: Path, stages: Iterable[str], grid: int | None = None) -> Store:
    """Into the store that `folder` keeps, whatever dataset that held before."""
    source, store = folder / "source", folder / "store"
    write_spreadsheet(dataset, source / "captions.csv")
    settings = {"source.images": str(pictures())} | ({"patches.grid": grid} if grid else {})
    build_here(make_request(str(source), str(store), None, settings, sorted(stages), allow_shrink=True))
    return Store.at(store)


def write_spreadsheet(dataset: Dataset, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "split"])
        for split, named in dataset.items():
            table.writerows((name, caption, split) for name, captions in named.items() for caption in captions)


def _shuffled(file: str) -> list[str]:
    names = sorted((data() / "flickr8k" / file).read_text().split())
    random.Random(0).shuffle(names)
    return names


@cache
def _captions() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in (data() / "flickr8k" / "Flickr8k.token.txt").read_text().splitlines():
        name, caption = line.split("\t")
        found.setdefault(name.partition("#")[0], []).append(caption)
    return found
