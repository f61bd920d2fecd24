"""Training and decoding at the papers' sizes, on generated features with the lengths of COCO's real captions.

`python -m benchmarks.captioners [IMAGES_A_BATCH]`. No caption may end, so both sides decode the same 20 steps.
"""

import itertools
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.flop_counter import FlopCounterMode

from capmill.models.captioners import CAPTIONERS, create
from capmill.models.captioners.context import Memory
from capmill.models.captioners.retrieval import WORDS as RETRIEVED
from capmill.models.captioners.search import beam_search
from capmill.models.captioners.settings import DecodeSettings
from capmill.models.captioners.vocabulary import END
from capmill.models.device import Hardware, keep_freed_memory
from capmill.models.text import clean
from capmill.storage.keys import key_of
from capmill.storage.shards import to_table
from capmill.storage.store import Store
from capmill.training.data import Targets
from capmill.training.inputs import InputLoader
from capmill.training.objectives import Batch, cross_entropy_objective, self_critical_objective
from capmill.training.optimizer import Optimizer
from capmill.training.presets import paper
from capmill.training.processes import Processes

from .harness import data, matrix_peak, table, timed
from .stock_captioner import StockTransformer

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
    optimizer = Optimizer(model, settings, HARDWARE, Processes())

    def step(objective: Any) -> None:
        number = next(steps)
        images = np.arange(number * batch, (number + 1) * batch) % (len(targets.starts) - 1)
        objective(model.train(), Batch(inputs, images, images))[0].backward()
        optimizer.step(1e-5, number)

    teach = cross_entropy_objective(targets, settings.xe, LONGEST)
    teaching = seconds_each(lambda: step(teach), 10, warm_up=4)
    with FlopCounterMode(display=False) as counter:
        step(teach)
    many, decode = inputs_for(12 * batch), DecodeSettings(beam=BEAM, max_words=STEPS - 1)
    searching = seconds_each(torch.no_grad()(lambda: beam_search([(model.eval(), model.encode(many))], decode)), 2)
    reinforce = self_critical_objective(
        targets, replace(settings.scst, samples=SAMPLES, baseline="leave-one-out"), STEPS - 1
    )
    rates = [5 * batch / teaching, 12 * batch / searching, batch / seconds_each(lambda: step(reinforce), 3)]
    return rates, counter.get_total_flops() / teaching


def padded_captions(targets: Targets, batch: int) -> torch.Tensor:
    captions = [torch.tensor(targets.words[span]) for image in range(batch) for span in targets.spans(image, LONGEST)]
    return torch.nn.utils.rnn.pad_sequence(captions, batch_first=True).to(HARDWARE.device)


def stock(targets: Targets, batch: int) -> list[float]:
    with HARDWARE.device:
        model, regions = (
            StockTransformer(paper("transformer", 1, True).model, WORDS, STEPS),
            torch.rand(batch, 36, 2048),
        )
    captions = padded_captions(targets, batch)
    return [
        5 * batch / seconds_each(lambda: model.cross_entropy_step(regions, captions), 2),
        batch / seconds_each(lambda: model.beam_search(regions, BEAM), 1, warm_up=0),
        batch / seconds_each(lambda: model.self_critical_step(regions, SAMPLES), 1, warm_up=0),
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


def main(batch: int) -> None:
    keep_freed_memory()
    targets, peak = real_lengths(), matrix_peak()
    measured, baseline = {name: ours(name, targets, batch) for name in CAPTIONERS}, stock(targets, batch)
    rows = [
        [name, *(f"{r:.1f}" for r in rates), f"{operations / peak:.0%}"]
        for name, (rates, operations) in measured.items()
    ]
    ratios = [f"{rate / other:.1f}" for rate, other in zip(measured["transformer"][0], baseline, strict=True)]
    rows += [["stock PyTorch", *(f"{rate:.2f}" for rate in baseline), ""], ["transformer over stock", *ratios, ""]]
    print(f"{HARDWARE}, {batch} images a batch, matrix peak {peak / 1e9:,.0f} GFLOP/s")
    table(["model", "cross-entropy, captions/s", "beam 3, images/s", "self-critical, images/s", "of the peak"], rows)
    share = loading_seconds(batch) * measured["transformer"][0][0] / (5 * batch)
    print(f"Loading a batch takes {share:.1%} of the transformer's cross-entropy step")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
