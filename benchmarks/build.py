"""A default build of the COCO photographs beside the stock libraries: each stage, and the whole command.

The stages run first, so the whole command finds the networks converted and UMAP compiled, as every build does but a
machine's first. `benchmarks.start_up` times that one.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from capmill.flows.recipes import make_request
from capmill.storage.shards import lookup, vectors
from capmill.storage.sql import query
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here
from capmill.tasks.build.jobs import Advance, Done, Job, Workers, compute_rows, run_job

from .harness import coco_photographs, data, match_share, matrix_peak, table, timed

CONFIDENT = 0.9
# Two for each weight of the transformer blocks and the patch projection, at each of an image's 50 tokens.
CLIP_OPERATIONS = 2 * (50 * 12 * 12 * 768**2 + 49 * 3072 * 768)


def whole_command(*arguments: object) -> float:
    command = [sys.executable, "-m", *map(str, arguments)]
    seconds, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    return seconds


def warm_up(job: Job) -> None:
    """Loads the step's model, and has each core lay out its weights."""
    compute_rows(replace(job, items=job.items[: torch.get_num_threads()], compute=replace(job.compute, batch=1)))


def our_stages(source: Path, store: Path) -> dict[str, float]:
    """From files to Parquet, with the model already loaded, as the stock side is timed."""
    seconds = {}

    def run(jobs: list[Job], advance: Advance) -> list[Done]:
        warm_up(jobs[0])
        seconds[jobs[0].step.name], results = timed(lambda: [run_job(job) for job in jobs])
        return results

    build_here(make_request(str(source), str(store)), Workers(run))
    return seconds


def agreement(store: Store, folder: Path) -> dict[str, str]:
    stock = {name: pq.read_table(folder / f"{name}.parquet") for name in ("regions", "clip", "caption_clip")}
    images = query(store, "FROM images JOIN clip USING (image_id) JOIN regions USING (image_id) ORDER BY file_name")
    texts = query(store, "SELECT raw, embedding FROM captions JOIN caption_clip USING (caption_id)")
    ours = {"clip": images, "caption_clip": lookup(texts, stock["caption_clip"]["raw"], on="raw")}
    cosines = {name: (vectors(ours[name]["embedding"]) * vectors(stock[name]["embedding"])).sum(1) for name in ours}
    pairs = zip(stock["regions"]["boxes"].to_pylist(), stock["regions"]["scores"].to_pylist(), strict=True)
    wanted = [torch.tensor(boxes)[torch.tensor(scores) >= CONFIDENT] for boxes, scores in pairs]
    matched = match_share(wanted, [torch.tensor(boxes) for boxes in images["boxes"].to_pylist()], 0.9)
    found = {name: f"lowest cosine {np.min(values):.4f}" for name, values in cosines.items()}
    return found | {"regions": f"{matched:.1%} of {sum(map(len, wanted)):,} boxes scoring {CONFIDENT} at IoU 0.9"}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), data() / "coco"
        ours = our_stages(source, folder / "stages")
        ours["whole command"] = whole_command("capmill.cli", "build", source, "--store", folder / "store")
        whole = whole_command("benchmarks.stock_build", folder)
        stock = json.loads((folder / "seconds.json").read_text()) | {"whole command": whole}
        same = agreement(Store.at(folder / "store"), folder)
    rows = [
        [name, f"{stock[name]:.1f}", f"{ours[name]:.2f}", f"{stock[name] / ours[name]:.1f}", same.get(name, "")]
        for name in stock
        if name in ours
    ]
    table(["stage", "stock, s", "capmill, s", "ratio", "agreement"], rows)
    rate = len(coco_photographs()) * CLIP_OPERATIONS / ours["clip"]
    print(f"CLIP on images reaches {rate / matrix_peak():.0%} of the matrix peak")


if __name__ == "__main__":
    main()
