"""Other image encoders beside their libraries' own float32 loops, from the COCO photographs' files to features."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import timm
import torch

from capmill.storage.folder import Folder
from capmill.storage.keys import key_of
from capmill.storage.store import Store
from capmill.tasks.build.jobs import Job, compute_rows
from capmill.tasks.build.step import ComputeSettings, Step
from capmill.tasks.stages.clip import ClipImages, ClipSettings
from capmill.tasks.stages.patches import Patches, PatchSettings

from . import stock_build
from .build import warm_up
from .harness import coco_photographs, table, timed

Loop = Callable[[list[Path]], dict[str, list[Any]]]
CLIP = ClipSettings("ViT-B-16-quickgelu", "openai")


def stock_clip() -> Loop:
    model, _, preprocess = open_clip.create_model_and_transforms(CLIP.model, CLIP.pretrained)
    return partial(stock_build.clip_images, model.eval(), preprocess)


def stock_siglip() -> Loop:
    model: Any
    model, _, preprocess = open_clip.create_model_and_transforms(f"hf-hub:{PatchSettings.model}")
    return partial(stock_build.patches, model.visual.trunk.eval(), preprocess)


def stock_timm(name: str) -> Loop:
    model = timm.create_model(name, pretrained=True).eval()
    whole_frame = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0, "crop_mode": "squash"}
    return partial(stock_build.patches, model, timm.data.create_transform(**whole_frame))


def compare(step: Step, stock: Loop, paths: list[Path]) -> list[str]:
    items = tuple((key_of(path.read_bytes()), str(path)) for path in paths)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        job = Job(step.resolved(), items, Store.at(scratch), Folder(""), ComputeSettings())
        warm_up(job)
        ours, (rows, _) = timed(lambda: compute_rows(job))
        stock(paths[:1])
        theirs, columns = timed(lambda: stock(paths))
    found, expected = (
        torch.tensor(np.stack([np.frombuffer(grid, np.float16) for grid in grids])).float()
        for grids in (rows["grid"].to_pylist(), columns["grid"])
    )
    cosine = torch.cosine_similarity(found, expected).min()
    return [f"{theirs:.1f}", f"{ours:.2f}", f"{theirs / ours:.1f}", f"{cosine:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--timm", default="resnet50.a1_in1k", help="the third encoder")
    options = parser.parse_args()
    paths = coco_photographs()[: options.images]
    encoders = {
        "SigLIP2 B/16": (Patches(PatchSettings()), stock_siglip),
        "CLIP B/16": (ClipImages(CLIP), stock_clip),
        options.timm: (Patches(PatchSettings(options.timm)), partial(stock_timm, options.timm)),
    }
    rows = [[name, *compare(step, stock(), paths)] for name, (step, stock) in encoders.items()]
    table(["encoder", "stock, s", "capmill, s", "ratio", "lowest cosine of a grid"], rows)


if __name__ == "__main__":
    main()
