"""A stored evaluation, with an interval for each score and a plain account of how it was made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .. import metrics
from ..storage import shards
from ..storage.examples import Examples
from ..storage.runs import Run
from ..storage.snapshots import Snapshot
from ..storage.store import Store

FEWEST_FOR_INTERVAL = 5
_MEANS = {"CIDEr": "cider", "ROUGE-L": "rouge_l", "SPICE": "spice", "CLIPScore": "clip_score"}
_CHECKPOINTS = {"xe": "best cross-entropy epoch", "scst": "best self-critical epoch", "last": "last epoch"}


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, eq=False)
class Evaluation:
    run: Run
    model: str
    details: dict[str, Any]  # its row of `evaluations`
    scores: dict[str, Estimate]
    predictions: pa.Table  # in the order of `examples`
    snapshot: Snapshot | None  # of its images, unless they are another store's
    examples: Examples | None

    @property
    def name(self) -> str:
        return self.details["run"]

    @property
    def caveats(self) -> list[str]:
        return self.details["caveats"]

    @property
    def has_examples(self) -> bool:
        """Whether it scores each image of this store, for its run alone and not for an ensemble."""
        return bool(self.examples) and "CIDEr" in self.scores and "," not in self.name

    @property
    def images(self) -> str:
        return f"{self.details['images']:,} {self.details['split']} images"

    @property
    def decoding(self) -> str:
        checkpoint = self.details["checkpoint"]
        if checkpoint is None:
            return "captions made elsewhere"
        return f"{_CHECKPOINTS.get(checkpoint, 'ensemble')}, {describe_decoding(self.model, self.details)}"


def describe_decoding(model: str, settings: Mapping[str, Any]) -> str:
    if settings["temperature"]:
        parts = [f"sampled at temperature {settings['temperature']:g}"]
    elif settings.get("rerank"):
        parts = [f"beam {settings['rerank']}, reranked by CLIP"]
        if settings.get("shortlist"):
            parts.append(f"its best {settings['shortlist']} by the patches' model")
    else:
        parts = [f"beam {settings['beam']}"]
    if settings["length_penalty"]:
        parts.append(f"length penalty {settings['length_penalty']:g}")
    unit = "word pieces" if model == "vlm" else "words"
    return ", ".join([*parts, f"up to {settings['max_words']} {unit}"])


class EvaluationReader:
    """Reads each snapshot's images and captions once, however many evaluations are of it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.numbers = store.numbers()
        self._held_out: dict[int, Examples] = {}

    def held_out(self, number: int) -> Examples:
        if number not in self._held_out:
            splits = ["val", "test", "unassigned"]
            self._held_out[number] = Examples.read(self.store, self.store.snapshot(number), splits)
        return self._held_out[number]

    def read(self, run: Run, details: dict[str, Any], evaluation_id: str) -> Evaluation:
        predictions = run.evaluation_table(evaluation_id, "predictions")
        scores = run.evaluation_table(evaluation_id, "scores").to_pylist()
        estimates = {row["metric"]: Estimate(row["value"]) for row in scores}
        snapshot = examples = None
        if details["other_store"] is None and details["snapshot"] in self.numbers:
            snapshot = self.store.snapshot(details["snapshot"])
            held_out = self.held_out(snapshot.number)
            images = shards.lookup(held_out.images, predictions["image_id"], on="image_id")
            examples = None if images["image_id"].null_count else Examples.of(images, held_out.captions)
        for name, interval in _intervals(predictions, examples, "BLEU-4" in estimates).items():
            estimates[name] = interval._replace(value=estimates[name].value)
        return Evaluation(run, run.record().model, details, estimates, predictions, snapshot, examples)


def _intervals(predictions: pa.Table, examples: Examples | None, bleu: bool) -> dict[str, Estimate]:
    """BLEU is no mean of its images' scores, so it is scored again from the references."""
    columns = {name: predictions[column].drop_null() for name, column in _MEANS.items()}
    found = {name: mean_of(column.to_numpy()) for name, column in columns.items() if len(column)}
    if bleu and examples and len(examples) >= FEWEST_FOR_INTERVAL:
        compared = metrics.compare({"": predictions["caption"].to_pylist()}, examples.references(), ["bleu"])
        found |= {each.metric: Estimate(each.value, each.low, each.high) for each in compared.scores}
    return found


def mean_of(values: np.ndarray) -> Estimate:
    """With the 95% interval that `capmill compare` gives it."""
    if len(values) < FEWEST_FOR_INTERVAL:
        return Estimate(float(values.mean()))
    (estimate,) = metrics.compare_means({"": values}, "").scores
    return Estimate(estimate.value, estimate.low, estimate.high)
