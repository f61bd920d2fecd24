"""One run: how it was validated, its curves, and its best and worst captions."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..storage.runs import Run, RunRecord
from .charts import LineChart
from .evaluations import Evaluation, EvaluationReader, describe_decoding
from .pictures import MEDIUM, Gallery, Picture

EXTREMES = 4
_PHASES = {"xe": "cross-entropy", "scst": "self-critical"}


class ListedRun(NamedTuple):
    run: Run
    record: RunRecord
    state: str
    evaluations: list[Evaluation]
    validation: str  # the images and the decoding behind the CIDEr that training measured

    @property
    def main_evaluation(self) -> Evaluation | None:
        """The fullest and newest of this run alone, on val if it has one."""
        usable = [each for each in self.evaluations if each.has_examples]
        return max(usable, key=_preference, default=None)


def _preference(evaluation: Evaluation) -> tuple[bool, int, bool, str]:
    details = evaluation.details
    return details["split"] == "val", details["images"], details["checkpoint"] != "last", details["created"]


class Example(NamedTuple):
    picture: Picture
    caption: str
    cider: float
    references: list[str]


@dataclass(frozen=True)
class RunDetail:
    name: str
    record: RunRecord
    validation: str
    charts: list[LineChart]
    evaluation: Evaluation | None  # that the examples are from
    best: list[Example]
    worst: list[Example]


def list_run(run: Run, evaluations: list[Evaluation], reader: EvaluationReader) -> ListedRun:
    record = run.record()
    return ListedRun(run, record, run.state(), evaluations, _validation(record, reader))


def describe_run(listed: ListedRun, gallery: Gallery) -> RunDetail:
    chosen = listed.main_evaluation
    best, worst = _extremes(chosen, gallery) if chosen else ([], [])
    return RunDetail(listed.run.name, listed.record, listed.validation, _charts(listed.run), chosen, best, worst)


def _validation(record: RunRecord, reader: EvaluationReader) -> str:
    """As training chooses them: val up to a limit, or else a part of train. It never reranks."""
    if "decode" not in record.settings:
        return ""
    images = "its validation images"
    if record.snapshot in reader.numbers:
        val = reader.held_out(record.snapshot).images["split"].to_pylist().count("val")
        used = min(val, record.settings["validation_images"])
        images = f"{used:,} val images" if val >= 2 else "train images that it held back"
    return f"{images}, {describe_decoding(record.model, record.settings['decode'] | {'rerank': 0})}"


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
    return [LineChart.of(name, lines[name]) for name in sorted(lines, key=lambda name: name != "val_cider")]


def _extremes(evaluation: Evaluation, gallery: Gallery) -> tuple[list[Example], list[Example]]:
    examples, predictions = evaluation.examples, evaluation.predictions
    assert examples
    references = examples.references()
    order = np.argsort(-predictions["cider"].to_numpy(), kind="stable").tolist()

    def example(place: int) -> Example:
        (image,) = examples.images.slice(place, 1).to_pylist()
        (said,) = predictions.slice(place, 1).to_pylist()
        picture = gallery.add(image, MEDIUM, evaluation.snapshot)
        return Example(picture, said["caption"], said["cider"], references[place])

    count = min(EXTREMES, math.ceil(len(order) / 2))
    worst_first = order[count:][::-1]
    return list(map(example, order[:count])), list(map(example, worst_first[:count]))
