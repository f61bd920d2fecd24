"""A dataset of any size for the scale benchmark: tiny pictures, spliced captions and generated features."""

import io
import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

from capmill.storage.shards import to_table, write_shard
from capmill.storage.store import Store
from capmill.tasks.build.jobs import in_batches
from capmill.tasks.build.recipe import Recipe

from .harness import data

WIDTH, GRID = 512, (49, 768)
_THEMES, _LATENT = 150, 24


def write_source(folder: Path, images: int, captions_each: int) -> None:
    """Each picture is one 16-pixel JPEG with its number after the end, and each caption halves of two real ones."""
    picture, chance = io.BytesIO(), random.Random(0)
    Image.new("RGB", (16, 16), "teal").save(picture, "JPEG")
    real = json.loads(next((data() / "scoring").glob("captions_*.json")).read_text())["annotations"]
    words = [entry["caption"].split() for entry in real]
    starts, ends = ([" ".join(part(w)) for w in words] for part in (lambda w: w[:5], lambda w: w[5:]))
    (folder / "images").mkdir(parents=True)
    for number in range(images):
        (folder / "images" / f"{number:012}.jpg").write_bytes(picture.getvalue() + b"%d" % number)
    listing = {
        "images": [{"id": number, "file_name": f"{number:012}.jpg"} for number in range(images)],
        "annotations": [
            {"image_id": number // captions_each, "caption": f"{chance.choice(starts)} {chance.choice(ends)}"}
            for number in range(images * captions_each)
        ],
    }
    (folder / "captions.json").write_text(json.dumps(listing))


def embeddings(count: int, width: int, chance: np.random.Generator) -> np.ndarray:
    """Unit vectors about overlapping themes, near a subspace of few dimensions, as CLIP's are."""
    fixed = np.random.default_rng(0)
    themes, basis = fixed.normal(size=(_THEMES, _LATENT)), fixed.normal(size=(_LATENT, width))
    latent = themes[chance.integers(_THEMES, size=count)] + 0.7 * chance.normal(size=(count, _LATENT))
    points = (latent @ basis).astype(np.float32) + 2 * chance.standard_normal((count, width), np.float32)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def grids(count: int, shape: tuple[int, int] = GRID) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, *shape), np.float32).astype(np.float16)


def write_features(store: Store, narrow: bool) -> None:
    """Where the CLIP steps would write them, so that the next build takes them up. `narrow` ones are 8 wide."""
    chance, tables = np.random.default_rng(1), store.snapshot().tables
    for step in (step.resolved() for step in Recipe().steps() if step.stage == "clip"):
        keys = sorted(set(store.read(tables[step.reads], ["key"])["key"].to_pylist()))
        grid = grids(step.shard_rows, (1, 8) if narrow else GRID) if step.reads == "images" else None
        for batch in in_batches(keys, step.shard_rows):
            columns = {"key": batch, "embedding": embeddings(len(batch), 8 if narrow else WIDTH, chance)}
            columns |= {} if grid is None else {"grid": grid[: len(batch)]}
            write_shard(store.root, step.folder, to_table(step.kind, columns))
