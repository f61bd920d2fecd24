"""Each interface on 40 Flickr8k photographs, where starting is most of the work."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from .commands import TOKENS, capmill, run
from .harness import coco_photographs, data, table, timed

IMAGES = 40
AT = ("--store", "store")
COMMANDS = {
    "build, the first on a machine": ("build", "source", "--store", "first"),
    "build": ("build", "source", *AT),
    "build, nothing new": ("build", *AT),
    "train fusion": ("train", "fusion", "--name", "run", *AT),
    "evaluate": ("evaluate", "run", *AT),
    "caption, 40 stored pictures": ("caption", "run", "source", *AT),
    "caption, one new picture": ("caption", "run", "new.jpg", *AT),
    "search": ("search", "a dog", *AT),
    "audit": ("audit", *AT),
    "report": ("report", *AT),
    "export regions": ("export", "regions", "regions.tsv", "--format", "tsv", *AT),
    "import regions": ("import", "regions.tsv", "--name", "again", *AT),
    "gc": ("gc", *AT),
}
PYTHON = {
    "query": "store.query('FROM captions')",
    "search": "store.search('a dog')",
    "a dataset's first item": "store.dataset('train', ['grid'])[0]",
}


def write_source(folder: Path) -> None:
    folder.mkdir()
    pictures = sorted((data() / "flickr8k/Flicker8k_Dataset").iterdir())[-IMAGES:]
    for picture in pictures:
        (folder / picture.name).write_bytes(picture.read_bytes())
    lines = (data() / "flickr8k" / TOKENS).read_text().splitlines(keepends=True)
    (folder / TOKENS).write_text("".join(line for line in lines if (folder / line.partition("#")[0]).exists()))


def deployment() -> dict[str, float]:
    Path("capmill.toml").write_text('[datasets.small]\nsource = "source"\nmodels = []\nschedule = "off"\n')
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    serve = [sys.executable, "-m", "capmill.cli", "serve", "--port", str(port)]
    watch = partial(run, "-m", "prefect", "deployment", "run", "build-features/small", "--watch")
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            ready, _ = timed(lambda: next(line for line in server.stdout or () if line.startswith("Serving")))
            return {
                "serve, until ready": ready,
                "prefect deployment run --watch, with the report": watch()[0],
                "the same, nothing new": watch()[0],
            }
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_source(Path(scratch, "source"))
        Path(scratch, "new.jpg").write_bytes(coco_photographs()[0].read_bytes())
        # The weights are downloaded already, and nothing else is cached: the first build converts the networks.
        caches = {name: f"{scratch}/{name}" for name in ("NUMBA_CACHE_DIR", "CAPMILL_CACHE", "PREFECT_HOME")}
        os.environ.update(caches, HF_HOME=HF_HOME, DO_NOT_TRACK="1")
        with chdir(scratch):
            seconds = {name: capmill(*arguments)[0] for name, arguments in COMMANDS.items()}
            opening = "from capmill.api import open_store; store = open_store('store'); "
            seconds |= {f"Python, {name}": run("-c", opening + code)[0] for name, code in PYTHON.items()}
            seconds |= deployment()
    table(["work", "s"], [[name, f"{value:.1f}"] for name, value in seconds.items()])


if __name__ == "__main__":
    main()
