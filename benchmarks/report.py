"""Makes and opens the report of a generated store of COCO's size, and searches and audits that store.

The captions and the pictures that the page shows are COCO's. The features and the runs are generated.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from playwright.sync_api import sync_playwright

from capmill import metrics
from capmill.models.concepts.vectors import concept_vectors, fit_matrix
from capmill.models.text import TAGS, clean
from capmill.storage.keys import key_of
from capmill.storage.runs import RunRecord
from capmill.storage.shards import from_rows, to_table, write_shard
from capmill.storage.snapshots import Snapshot, Table
from capmill.storage.store import Store
from capmill.tasks.stages.clip import ClipCaptions, ClipImages, ClipSettings
from capmill.tasks.stages.regions import Regions
from capmill.tasks.stages.vocabulary import vocabulary

from .generated import WIDTH, embeddings, grids
from .harness import coco_photographs, data, table, timed

COCO, HELD_OUT, CONCEPTS, RUNS = 123_287, 5000, 81, 3
CAPTIONS_EACH = 5
WITH_FILES = 600  # the first images, which are all that the page picks
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def write_images(folder: Path, count: int) -> pa.Table:
    photographs, keys = coco_photographs(), [key_of(str(number)) for number in range(count)]
    folder.mkdir()
    for number in range(WITH_FILES):
        content = photographs[number % len(photographs)].read_bytes() + b"%d" % number
        (folder / f"{number}.jpg").write_bytes(content)
        keys[number] = key_of(content)
    splits = ["val"] * HELD_OUT + ["test"] * HELD_OUT + ["train"] * (count - 2 * HELD_OUT)
    return from_rows("images", [(str(n), f"{n}.jpg", splits[n], 640, 480, f"{n}.jpg", keys[n]) for n in range(count)])


def text_tables(images: pa.Table, real: list[str]) -> dict[str, pa.Table]:
    numbers = np.arange(len(images) * CAPTIONS_EACH)
    ids, chosen = pa.array(numbers).cast("string"), numbers % len(real)
    tokens = list(map(clean, real))
    tags = [[TAGS[len(word) % len(TAGS)] for word in words] for words in tokens]
    owners, raw = images["image_id"].take(numbers // CAPTIONS_EACH), pa.array(real).take(chosen)
    tables = {
        "images": images,
        "rejects": from_rows("rejects", []),
        "captions": to_table("captions", {"image_id": owners, "caption_id": ids, "raw": raw, "key": ids}),
        "tokens": to_table("tokens", {"key": ids, "tokens": pa.array(tokens).take(chosen)}),
        "tags": to_table("tags", {"key": ids, "tags": pa.array(tags).take(chosen)}),
    }
    return tables | {"vocabulary": vocabulary(images, tables["captions"], tables["tokens"])}


def feature_tables(store: Store, images: pa.Table, captions: pa.Table) -> dict[str, Table]:
    """In shards as large as a build's. The grids and the region features, which nothing here reads, are narrow."""
    keys, vectors = images["key"].to_pylist(), embeddings(len(images), WIDTH, np.random.default_rng(0))
    matrix = fit_matrix(vectors[:HELD_OUT], vectors[:CONCEPTS])

    def sharded(kind: str, rows: int, count: int, columns: dict) -> tuple:
        parts = (slice(start, min(start + rows, count)) for start in range(0, count, rows))
        made = ({name: column(part) for name, column in columns.items()} for part in parts)
        return tuple(write_shard(store.root, f"shards/{kind}", to_table(kind, each)) for each in made)

    def same(value: object) -> object:
        return lambda part: [value] * (part.stop - part.start)

    narrow, key = same(grids(1, (36, 8))[0]), {"key": keys.__getitem__}
    boxes = {"boxes": same([[9.0, 9.0, 300.0, 300.0]] * 36), "labels": same(["dog"] * 36), "scores": same([0.5] * 36)}
    said = {
        "key": captions["key"].__getitem__,
        "embedding": lambda part: vectors[np.arange(part.start, part.stop) // CAPTIONS_EACH],
    }
    weights = concept_vectors(vectors, matrix)
    model = [(n, ["dog", "snow", "running"], keys[6 * n : 6 * n + 6], matrix[n]) for n in range(CONCEPTS)]
    clip = sharded("clip", ClipImages.shard_rows, len(keys), key | {"embedding": vectors.__getitem__, "grid": narrow})
    caption_clip = sharded("caption_clip", ClipCaptions.shard_rows, len(captions), said)
    members = to_table("image_concepts", {"key": keys, "concept_id": weights.argmax(1), "vector": weights})
    return {
        "clip": Table("clip", clip, ClipImages(ClipSettings()).made_by),
        "caption_clip": Table("caption_clip", caption_clip, ClipCaptions(ClipSettings()).made_by),
        "regions": Table(
            "regions", sharded("regions", Regions.shard_rows, len(keys), key | boxes | {"features": narrow})
        ),
        "concept_model": store.write_table("concept_model", from_rows("concept_model", model)),
        "image_concepts": store.write_table("image_concepts", members),
    }


def write_run(store: Store, name: str, real: list[str]) -> None:
    run, said = store.place_for_run(name), real[: HELD_OUT * CAPTIONS_EACH : CAPTIONS_EACH]
    run.save_record(RunRecord(name, "cm-meta", 1, "small", {}, {}, {}, None, {}, "", "finished", best={"xe": 1.0}))
    run.save_table("curves", from_rows("curves", [(name, "xe", n, n, "loss", 1 / n) for n in range(1, 31)]))
    cider = np.concatenate([np.linspace(0, 2, 50), np.ones(HELD_OUT - 50)])
    figures = ["CIDEr", "ROUGE-L", "BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", *metrics.describe(said[:1], said[:1])]
    details = {"run": name, "split": "val", "checkpoint": "xe", "snapshot": 1, "images": HELD_OUT, "signature": ""}
    details |= {"evaluation_id": "generated", "caveats": [], "beam": 3, "max_words": 20}
    ids = [str(number) for number in range(HELD_OUT)]
    tables = {
        "predictions": to_table("predictions", {"image_id": ids, "caption": said, "cider": cider, "rouge_l": cider}),
        "scores": to_table("scores", {"metric": figures, "value": [1.0] * len(figures)}),
        "evaluations": to_table("evaluations", {key: [value] for key, value in details.items()}),
    }
    run.save_evaluation("generated", tables)


def write_store(folder: Path, count: int) -> Store:
    store, images = Store.at(folder / "store"), write_images(folder / "images", count)
    real = [caption for _, caption in metrics.read_references(data() / "scoring" / "captions_val2017.json")]
    text = text_tables(images, real)
    tables = {kind: store.write_table(kind, rows) for kind, rows in text.items()}
    pictures = str(folder / "images")
    store.publish(Snapshot(pictures, pictures, {}, tables | feature_tables(store, images, text["captions"])), None)
    for number in range(RUNS):
        write_run(store, f"run-{number}", real)
    return store


def measure(*arguments: object) -> list[str]:
    """A whole command's seconds and peak memory. It is started by a small process, whose memory it would inherit."""
    command = [sys.executable, "-c", PEAK_MEMORY, sys.executable, "-m", "capmill.cli", *map(str, arguments)]
    seconds, kilobytes = timed(lambda: subprocess.check_output(command))
    return [f"{seconds:.1f}", f"{int(kilobytes) / 1e6:.1f}"]


def seconds_to_open(page: Path) -> float:
    """Until it has loaded and been painted, in a browser that is running already."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        painted = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        return timed(lambda: (tab.goto(page.as_uri()), tab.evaluate(painted)))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=COCO)
    with tempfile.TemporaryDirectory() as scratch:
        where, page = ["--store", write_store(Path(scratch), parser.parse_args().images)], Path(scratch, "report.html")
        commands = {"report": ["--output", page], "search": ["--image", "0"], "audit": []}
        rows = [[name, *measure(name, *options, *where)] for name, options in commands.items()]
        table(["Command", "Seconds", "Peak GB"], rows)
        print(f"\nThe page is {page.stat().st_size / 1e6:.1f} MB, and opens in {seconds_to_open(page):.1f} s")
