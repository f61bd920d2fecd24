"""`vlm` against the stock script: the whole fine-tune from picture files, and then captions for new pictures.

`python -m benchmarks.vlm_speed [PICTURES [CAPTIONS [NEW_PICTURES]]]`. Both sides make two passes over every caption.
Ours also pays for its store, for CLIP's features, and for validation. Neither pays for importing or for loading a model
to caption with. With 300 pictures and 250 new ones, the CIDEr of the two can be compared; that takes half an hour.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capmill import metrics
from capmill.flows.recipes import make_request
from capmill.models.device import Hardware
from capmill.storage.store import Store
from capmill.tasks.build.build import build_here
from capmill.tasks.runs.caption import Captioner
from capmill.tasks.runs.train import TrainRequest, train

from .flickr_draws import draw, pictures, write_spreadsheet
from .harness import table
from .stock_vlm import StockCaptioner

EPOCHS = 2


def row(work: str, stock: Callable[[], Any], ours: Callable[[], Any]) -> list[str]:
    """Seconds on the clock, and of CPU time, which means more on a machine that has other work."""
    seconds = []
    for side in (stock, ours):
        wall, cpu = time.perf_counter(), time.process_time()
        side()
        seconds.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [work, *(f"{theirs:.1f} / {mine:.1f} = {theirs / mine:.1f}x" for theirs, mine in zip(*seconds, strict=True))]


def main(folder: Path, images: int = 24, captions: int = 1, new: int = 16) -> None:
    dataset = draw(images, captions, scored=new)
    test = dataset.pop("test")
    files = [pictures() / name for name in test]
    write_spreadsheet(dataset, folder / "source" / "captions.csv")
    store, hardware = str(folder / "store"), Hardware.choose()
    pairs = [(pictures() / name, caption) for name, own in dataset["train"].items() for caption in own]
    stock = StockCaptioner(hardware.device, hardware.dtype)
    Captioner("vlm")(pairs[0][0])  # the tower is converted once for a machine, and that is not timed

    def fine_tune() -> None:
        settings = {"source.images": str(pictures()), "source.test_share": 0}
        build_here(make_request(str(folder / "source"), store, None, settings, ["vlm", "clip"]))
        train(TrainRequest("vlm", Store.at(store), "run", changes={"xe.epochs": EPOCHS, "xe.validate_every": EPOCHS}))

    rows = [row(f"Fine-tune, {images} x {captions}", lambda: stock.fine_tune(pairs, EPOCHS), fine_tune)]
    if new:
        ours = Captioner("run", store)
        ours(files[0])
        written: dict[str, list[str]] = {}
        rows.append(
            row(
                f"Caption {new} new pictures",
                lambda: written.update(stock=stock.caption(files)),
                lambda: written.update(ours=[each.caption for each in ours(files)]),
            )
        )
        print({side: metrics.score(texts, list(test.values()), ["cider"]).corpus for side, texts in written.items()})
    table(["Work", "Stock / ours, seconds", "The same in CPU time"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
