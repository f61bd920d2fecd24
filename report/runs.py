"""One run: its curves, its best and worst captions, and what it did at each word."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..storage.runs import Run, RunRecord
from ..storage.snapshots import Snapshot
from .charts import LineChart
from .pictures import MEDIUM, Gallery, Picture
from .scores import Evaluation

EXTREMES = 4
_TITLES = {"val_cider": "Validation CIDEr", "loss": "Loss", "tag_loss": "Tag loss", "reward": "Reward"}
_PHASES = {"xe": "cross-entropy", "scst": "self-critical"}


class Word(NamedTuple):
    text: str
    tag: str
    gate: float | None
    box: Sequence[float] | None  # in the original's pixels


class Explained(NamedTuple):
    """A caption, word by word."""

    image: dict[str, Any]  # its row of `images`
    snapshot: Snapshot
    words: list[Word]


Explain = Callable[[Run], list[Explained]]


class Example(NamedTuple):
    picture: Picture
    caption: str
    cider: float
    references: list[str]


@dataclass(frozen=True)
class RunDetail:
    name: str
    record: RunRecord
    charts: list[LineChart]
    evaluation: Evaluation | None  # that the examples are from
    best: list[Example]
    worst: list[Example]
    explained: list[tuple[Picture, list[Word]]]


def describe_run(run: Run, evaluations: list[Evaluation], explained: list[Explained], gallery: Gallery) -> RunDetail:
    usable = [each for each in evaluations if each.has_examples]
    chosen = max(usable, key=lambda each: (each.details["split"] == "val", each.details["created"]), default=None)
    best, worst = _extremes(chosen, gallery) if chosen else ([], [])
    words = [(gallery.add(each.image, MEDIUM, each.snapshot), each.words) for each in explained]
    return RunDetail(run.name, run.record(), _charts(run), chosen, best, worst, words)


def _charts(run: Run) -> list[LineChart]:
    """Epochs count on through the phases."""
    points = run.table("curves").to_pylist() if run.folder.exists("curves.parquet") else []
    lengths = {point["phase"]: point["epoch"] for point in points}
    starts = dict(zip(lengths, accumulate([0, *lengths.values()]), strict=False))
    lines: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        if math.isfinite(point["value"]):
            phase: str = point["phase"]
            lines[point["name"]][_PHASES.get(phase, phase)].append((starts[phase] + point["epoch"], point["value"]))
    return [LineChart.of(_TITLES.get(name, name), lines[name]) for name in sorted(lines, key="val_cider".__ne__)]


def _extremes(evaluation: Evaluation, gallery: Gallery) -> tuple[list[Example], list[Example]]:
    examples, predictions = evaluation.examples, evaluation.predictions
    assert examples
    references, order = examples.references(), np.argsort(-predictions["cider"].to_numpy(), kind="stable").tolist()

    def example(place: int) -> Example:
        image, said = (table.slice(place, 1).to_pylist()[0] for table in (examples.images, predictions))
        picture = gallery.add(image, MEDIUM, evaluation.snapshot)
        return Example(picture, said["caption"], said["cider"], references[place])

    count = min(EXTREMES, math.ceil(len(order) / 2))
    return list(map(example, order[:count])), list(map(example, order[count:][::-1][:count]))
