"""Whole commands on Flickr8k.

`python -m benchmarks.commands` times a full build, with its stages and memory, then 1% more images, then nothing new.
`python -m benchmarks.commands STORE RUN` times the other commands, on a Flickr8k store that has that run.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .harness import coco_photographs, data, table

TOKENS = "Flickr8k.token.txt"
# As the progress lines name them. The first one's share includes starting and ingest.
STEPS = ("clean", "tag", "patches", "regions", "clip", "clip (caption_clip)", "concepts")


def run(*arguments: object) -> tuple[float, float, dict[str, float]]:
    """Seconds, the peak memory in GB, and when each line of progress last came."""
    start, lines = time.perf_counter(), {}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    for line in process.stderr or ():
        lines[line.partition(":")[0]] = time.perf_counter() - start
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed: {list(lines)[-3:]}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, lines


def capmill(*arguments: object) -> tuple[float, float, dict[str, float]]:
    return run("-m", "capmill.cli", *arguments)


def builds(source: Path, store: Path) -> None:
    source.mkdir(parents=True)
    for path in (data() / "flickr8k").iterdir():
        if path.name != TOKENS:
            (source / path.name).symlink_to(path.resolve())
    lines, measured = (data() / "flickr8k" / TOKENS).read_text().splitlines(keepends=True), {}
    for name, kept in (
        ("full build", lines[: len(lines) * 100 // 101 // 5 * 5]),
        ("1% more", lines),
        ("nothing new", lines),
    ):
        (source / TOKENS).write_text("".join(kept))
        measured[name] = capmill("build", source, "--store", store)
    full, _, ends = measured["full build"]
    table(
        ["command", "s", "of the full build", "peak GB"],
        [[n, f"{s:.1f}", f"{s / full:.1%}", f"{gb:.2f}"] for n, (s, gb, _) in measured.items()],
    )
    stages = sorted(STEPS, key=lambda name: ends[name])
    times = [0, *(ends[name] for name in stages), full]
    table([*stages, "publish"], [[f"{(b - a) / full:.0%}" for a, b in itertools.pairwise(times)]])


def others(store: Path, folder: Path, model: str) -> None:
    at, new, scoring = ("--store", store), coco_photographs(), data() / "scoring"
    stored = next((data() / "flickr8k/Flicker8k_Dataset").iterdir())
    api = f"from capmill.api import Captioner; Captioner({model!r}, {str(store)!r})({str(new[0])!r})"
    commands = {
        "--help": ["--help"],
        "query": ["query", "SELECT split, count(*) FROM images GROUP BY 1", *at],
        "status": ["status", *at],
        "build --dry-run": ["build", "--dry-run", *at],
        "score, 5,000 images": ["score", scoring / "system_a.json", scoring / "captions_val2017.json"],
        "evaluate, 1,000 images": ["evaluate", model, *at],
        "compare": ["compare", model, *at],
        "caption, one stored picture": ["caption", model, stored, *at],
        "caption, one new picture": ["caption", model, new[0], *at],
        "caption, 200 new pictures": ["caption", model, *new, *at],
        "search": ["search", "a dog in the snow", *at],
        "audit": ["audit", *at],
        "report": ["report", *at, "--output", folder / "report.html"],
        "gc --dry-run": ["gc", "--dry-run", *at],
    }
    rows = [[name, *(f"{capmill(*arguments)[0]:.2f}" for _ in range(2))] for name, arguments in commands.items()]
    rows.append(["Python, one new picture", *(f"{run('-c', api)[0]:.2f}" for _ in range(2))])
    table(["command", "first, s", "again, s"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:]:
            others(Path(sys.argv[1]), Path(scratch), sys.argv[2])
        else:
            builds(Path(scratch, "source"), Path(scratch, "store"))
