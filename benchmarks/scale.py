"""How each part of the pipeline grows with the number of images. The features are generated, not computed.

Each part runs in a process of its own, which reports its CPU seconds, imports included, and its peak memory.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from capmill.flows.recipes import make_request
from capmill.storage.features import read_vectors
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here

from . import generated
from .harness import table

COCO = 123_287
# Karpathy's shares.
SPLIT = {"source.val_share": 5000 / COCO, "source.test_share": 5000 / COCO}
QUERIES = (
    "SELECT split, count(*), avg(len(tokens)) FROM captions JOIN images USING (image_id) GROUP BY 1",
    "SELECT tag, count(*) FROM (SELECT unnest(tags) AS tag FROM captions) GROUP BY 1",
    "SELECT image_id FROM clip ORDER BY list_cosine_distance(embedding, (SELECT embedding FROM clip LIMIT 1)) LIMIT 9",
    "SELECT avg(list_cosine_similarity(t.embedding, i.embedding)) "
    "FROM captions JOIN caption_clip t USING (caption_id) JOIN clip i USING (image_id)",
    "SELECT * FROM concepts",
    "SELECT sum(octet_length(grid)) FROM clip",
)


def build(folder: Path, stages: str, settings: dict[str, Any] | None = None) -> str:
    request = make_request(
        str(folder / "source"), str(folder / "store"), None, SPLIT | (settings or {}), stages.split()
    )
    summary = build_here(request)
    return ", ".join(f"{done.computed:,} {done.table}" for done in summary.work if done.computed)


def snapshot(folder: Path) -> str:
    """Publishes the last snapshot again, and reads it back."""
    store = Store.at(folder / "store")
    number = store.publish(last := store.snapshot(), last).number
    files = [shard for each in store.snapshot().tables.values() for shard in each.shards]
    manifest = store.root.size(f"snapshots/{number:06}.json")
    return f"{len(files):,} shards, {sum(s.size for s in files) / 1e9:.1f} GB; a manifest of {manifest / 1e3:,.0f} kB"


def queries(folder: Path) -> str:
    from capmill.storage.sql import query

    return f"{len([query(Store.at(folder / 'store'), sql) for sql in QUERIES])} queries"


def loader(folder: Path) -> str:
    from capmill.training.inputs import InputLoader

    from .loading import epoch, npz_rates, rates

    store = Store.at(folder / "store")
    tables = store.snapshot().tables
    inputs = InputLoader(store, tables, ["grid", "embedding"], store.read(tables["images"]))
    cold, warm = rates(lambda: epoch(inputs), [folder / "store" / shard.path for shard in tables["clip"].shards])
    with tempfile.TemporaryDirectory() as scratch:
        usual = npz_rates(Path(scratch))
    return f"{cold:,} images/s cold and {warm:,} warm: {cold / usual[0]:.1f} and {warm / usual[1]:.1f} times npz"


def bertopic(folder: Path) -> str:
    """Its defaults, with probabilities, on the train split's vectors."""
    from bertopic import BERTopic

    store = Store.at(folder / "store")
    tables = store.snapshot().tables
    train = store.read(tables["images"]).filter(pc.field("split") == "train")
    said = store.read(tables["captions"]).group_by("image_id").aggregate([("raw", "list")]).to_pydict()
    texts = dict(zip(said["image_id"], map(" ".join, said["raw_list"]), strict=True))
    vectors = read_vectors(store, tables["clip"], "embedding", train["key"].to_pylist())
    documents = [texts[image_id] for image_id in train["image_id"].to_pylist()]
    return f"{max(BERTopic(calculate_probabilities=True).fit_transform(documents, vectors)[0]) + 1} topics"


PARTS: dict[str, Callable[[Path], Any]] = {
    "ingest": lambda folder: build(folder, ""),
    "clean": lambda folder: build(folder, "clean"),
    "tag": lambda folder: build(folder, "tag"),
    "features": lambda folder: generated.write_features(Store.at(folder / "store"), narrow=False),
    "narrow-features": lambda folder: generated.write_features(Store.at(folder / "store"), narrow=True),
    "verify": lambda folder: build(folder, "clip"),
    "plan": lambda folder: build(folder, "clip"),
    "snapshot": snapshot,
    "concepts": lambda folder: build(folder, "concepts"),
    "queries": queries,
    "loader": loader,
    "unsampled": lambda folder: build(folder, "concepts", {"concepts.sample": 10**9}),
    "bertopic": bertopic,
}
USUAL = "ingest clean tag features verify plan snapshot concepts queries loader unsampled bertopic"


def measure(part: str, folder: Path, limit: float | None) -> list[Any]:
    """CPU seconds, wall seconds, peak GB and the part's own account. `limit` is in CPU seconds."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.scale", "--one", part, "--folder", folder], stdout=subprocess.PIPE
    ) as child:
        if limit:
            resource.prlimit(child.pid, resource.RLIMIT_CORE, (0, 0))
            resource.prlimit(child.pid, resource.RLIMIT_CPU, (round(limit), round(limit) + 5))
        output = child.communicate()[0]
    if child.returncode == -signal.SIGXCPU:
        return [limit, time.perf_counter() - start, 0.0, "stopped unfinished"]
    if child.returncode:
        sys.exit(f"{part} failed")
    seconds, peak, account = json.loads(output.splitlines()[-1])
    return [seconds, time.perf_counter() - start, peak, account or ""]


def run_size(images: int, captions: int, parts: list[str], folder: Path, multiple: float) -> None:
    if not (folder / "source").exists():
        generated.write_source(folder / "source", images, captions)
    table([f"{images:,} images", "CPU s", "wall s", "peak GB", ""], [])
    ours = 0.0
    for part in parts:
        seconds, wall, peak, account = measure(part, folder, multiple * ours if part == "bertopic" else None)
        ours = max(ours, seconds) if part in ("concepts", "unsampled") else ours
        print(f"| {part} | {seconds:.1f} | {wall:.1f} | {peak:.2f} | {account} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[COCO // 10, COCO])
    parser.add_argument("--captions", type=int, default=5, help="of each image")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=USUAL.split())
    parser.add_argument("--folder", type=Path, help="keeps the files here, so that parts can be run again")
    parser.add_argument("--multiple", type=float, default=2.1, help="BERTopic is stopped at this times our CPU time")
    parser.add_argument("--one", choices=PARTS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        account = PARTS[arguments.one](arguments.folder)
        # Not ru_maxrss, which counts the parent's memory at the fork.
        peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
        print(json.dumps([sum(os.times()[:2]), int(peak.split()[1]) * 1024 / 1e9, account]))
        return
    for images in arguments.images:
        with tempfile.TemporaryDirectory() as temporary:
            folder = (arguments.folder or Path(temporary)) / str(images)
            run_size(images, arguments.captions, arguments.parts, folder, arguments.multiple)


if __name__ == "__main__":
    main()
