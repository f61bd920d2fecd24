"""Training and decoding at the papers' sizes, on generated features with the lengths of COCO's real captions.

`python -m benchmarks.captioners [--peer CHECKOUT] [--models transformer] [--batch 10]`. The peer is a checkout of
ruotianluo/ImageCaptioning.pytorch. No caption may end, so both sides decode the same 20 steps.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.flop_counter import FlopCounterMode

from capmill.models.captioners import CAPTIONERS, create
from capmill.models.captioners.context import Memory
from capmill.models.captioners.retrieval import WORDS as RETRIEVED
from capmill.models.captioners.search import CaptionerStepper, beam_search
from capmill.models.captioners.settings import DecodeSettings
from capmill.models.captioners.vocabulary import END
from capmill.models.device import Hardware, keep_freed_memory
from capmill.models.text import clean
from capmill.storage.keys import key_of
from capmill.storage.shards import to_table
from capmill.storage.store import Store
from capmill.training.data import Targets
from capmill.training.inputs import InputLoader
from capmill.training.objectives import Batch, CrossEntropy, SelfCritical
from capmill.training.presets import paper
from capmill.training.processes import Processes
from capmill.training.step import TrainStep, prepare

from .harness import data, matrix_peak, table, timed
from .peer_captioner import PeerTransformer

WORDS, STEPS, LONGEST, SAMPLES, BEAM = 9487, 20, 16, 5, 3
INPUTS = {
    "regions": (36, 2048),
    "grid": (49, 768),
    "embedding": (1, 512),
    "concepts": (1, 81),
    "retrieved": (RETRIEVED, 2),
}
HARDWARE = Hardware.choose()


def seconds_each(work: Callable[[], Any], repeats: int, warm_up: int = 1) -> float:
    def finished() -> None:
        work()
        if HARDWARE.device.type == "cuda":
            torch.cuda.synchronize()

    return statistics.median([timed(finished)[0] for _ in range(warm_up + repeats)][warm_up:])


def real_lengths() -> Targets:
    annotations = json.loads((data() / "scoring/captions_val2017.json").read_text())["annotations"][:25_000]
    lengths = np.array([len(clean(annotation["caption"])) + 1 for annotation in annotations])
    random = np.random.default_rng(0)
    words, tags = random.integers(3, WORDS, lengths.sum()), random.integers(0, 12, lengths.sum())
    return Targets(words, tags, np.concatenate([[0], lengths.cumsum()]), np.arange(0, len(lengths) + 1, 5))


def inputs_for(images: int) -> dict[str, Memory]:
    return {
        name: Memory(torch.rand(images * n, width).half().to(HARDWARE.device), images)
        for name, (n, width) in INPUTS.items()
    }


def ours(name: str, targets: Targets, batch: int) -> tuple[list[float], float]:
    """Captions a second in cross-entropy, images a second in the other two, and operations a second in the first."""
    settings, inputs, steps = paper(name, 1, True), inputs_for(batch), itertools.count()
    model = create(name, settings.model, WORDS, {key: width for key, (_, width) in INPUTS.items()})
    model.classify.bias.data[END] = -1e4
    prepare(model, HARDWARE)

    def stepping(objective: Any) -> Callable[[], Any]:
        step = TrainStep(model, objective, settings, HARDWARE, Processes())

        def next_step() -> None:
            images = (next(steps) * batch + np.arange(batch)) % (len(targets.starts) - 1)
            step(Batch(inputs, images, images), 1e-5)

        return next_step

    cross_entropy = stepping(CrossEntropy(targets, settings.xe, LONGEST))
    cross_entropy_seconds = seconds_each(cross_entropy, 10, warm_up=4)
    with FlopCounterMode(display=False) as counter:
        cross_entropy()
    scst = replace(settings.scst, samples=SAMPLES, baseline="leave-one-out")
    self_critical_seconds = seconds_each(stepping(SelfCritical(targets, scst, STEPS - 1)), 3)

    model.to(HARDWARE.dtype).eval().requires_grad_(False)  # as a finished run is loaded
    many, decode = inputs_for(12 * batch), DecodeSettings(beam=BEAM, max_words=STEPS - 1)
    search_seconds = seconds_each(lambda: beam_search(CaptionerStepper([(model, model.encode(many))], BEAM), decode), 2)
    rates = [5 * batch / cross_entropy_seconds, 12 * batch / search_seconds, batch / self_critical_seconds]
    return rates, counter.get_total_flops() / cross_entropy_seconds


def padded_captions(targets: Targets, batch: int) -> torch.Tensor:
    captions = [torch.tensor(targets.words[span]) for image in range(batch) for span in targets.spans(image, LONGEST)]
    return torch.nn.utils.rnn.pad_sequence(captions, batch_first=True).to(HARDWARE.device)


def peer(checkout: Path, targets: Targets, batch: int) -> list[float]:
    """Its search is timed at two batch sizes, and the faster counts."""
    model = PeerTransformer(checkout, paper("transformer", 1, True).model, WORDS, STEPS, HARDWARE.device)
    regions = torch.rand(4 * batch, *INPUTS["regions"], device=HARDWARE.device)
    captions = padded_captions(targets, batch)
    return [
        5 * batch / seconds_each(lambda: model.cross_entropy_step(regions[:batch], captions), 3),
        max(n / seconds_each(partial(model.beam_search, regions[:n], BEAM), 1) for n in (batch, len(regions))),
        batch / seconds_each(lambda: model.self_critical_step(regions[:batch], SAMPLES), 2),
    ]


def loading_seconds(batch: int, images: int = 1024) -> float:
    """To read one shuffled batch of regions from the shards, were none of it overlapped with the step."""
    with tempfile.TemporaryDirectory() as folder:
        store, keys = Store.at(folder), [key_of(str(number)) for number in range(images)]
        features = np.random.default_rng(0).random((images, *INPUTS["regions"]), np.float32)
        regions = store.write_table("regions", to_table("regions", {"key": keys, "features": features}))
        loader = InputLoader(store, {"regions": regions}, ["regions"], pa.table({"key": keys}))
        batches = np.array_split(loader.shuffled(np.random.default_rng(0)), max(1, images // batch))
        return timed(lambda: sum(1 for _ in loader.stream(batches, HARDWARE.device)))[0] / len(batches)


def main(models: list[str], batch: int, checkout: Path | None) -> None:
    keep_freed_memory()
    targets, peak = real_lengths(), matrix_peak()
    measured = {name: ours(name, targets, batch) for name in dict.fromkeys(["transformer", *models])}
    rows = [
        [name, *(f"{rate:.1f}" for rate in rates), f"{operations / peak:.0%}"]
        for name, (rates, operations) in measured.items()
    ]
    transformer, _ = measured["transformer"]
    if checkout:
        theirs = peer(checkout, targets, batch)
        ratios = [f"{rate / other:.1f}" for rate, other in zip(transformer, theirs, strict=True)]
        rows.append(["ImageCaptioning.pytorch, cached", *(f"{rate:.2f}" for rate in theirs), ""])
        rows.append(["transformer over it", *ratios, ""])
    print(f"{HARDWARE}, {batch} images a batch, matrix peak {peak / 1e9:,.0f} GFLOP/s")
    table(["model", "cross-entropy, captions/s", "beam 3, images/s", "self-critical, images/s", "of the peak"], rows)
    share = loading_seconds(batch) * transformer[0] / (5 * batch)
    print(f"Loading a batch takes {share:.1%} of the transformer's cross-entropy step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(CAPTIONERS), choices=list(CAPTIONERS))
    parser.add_argument("--batch", type=int, default=10, help="images")
    parser.add_argument("--peer", type=Path, help="a checkout of ImageCaptioning.pytorch")
    options = parser.parse_args()
    main(options.models, options.batch, options.peer)
