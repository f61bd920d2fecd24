"""Stored evaluations, with intervals, in groups that can be compared."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import metrics
from ..storage import shards
from ..storage.examples import Examples
from ..storage.runs import Run
from ..storage.snapshots import Snapshot
from ..storage.store import Store
from .charts import Axis
from .concepts import Concept

HEADLINE = ("CIDEr", "BLEU-4", "BLEU-1", "METEOR", "ROUGE-L", "SPICE", "CLIPScore")
FEWEST_FOR_INTERVAL = 5
_MEANS = {"CIDEr": "cider", "ROUGE-L": "rouge_l", "SPICE": "spice", "CLIPScore": "clip_score"}
_RESAMPLES, _BLOCK = 2000, 200


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Evaluation:
    run: Run
    details: dict[str, Any]  # its row of `evaluations`
    scores: dict[str, Estimate]
    predictions: pa.Table  # in the order of `examples`
    snapshot: Snapshot | None  # of its images, unless they are another store's
    examples: Examples | None

    @property
    def caveats(self) -> list[str]:
        return self.details["caveats"]

    @property
    def has_examples(self) -> bool:
        """Whether it scores each image of this store, for its run alone and not for an ensemble."""
        return bool(self.examples) and "CIDEr" in self.scores and "," not in self.details["checkpoint"]

    @property
    def decoding(self) -> str:
        details = self.details
        way = f"temperature {details['temperature']:g}" if details["temperature"] else f"beam {details['beam']}"
        penalty = f", length penalty {details['length_penalty']:g}" if details["length_penalty"] else ""
        rerank = f", CLIP reranking of {details['rerank']:g}" if details.get("rerank") else ""
        return f"{details['checkpoint']}, {way}{penalty}{rerank}, {details['max_words']} words"


class ConceptScores(NamedTuple):
    concept: Concept
    images: int
    cider: list[Estimate]  # for each of the group's `columns`


@dataclass(frozen=True)
class Group:
    """Evaluations on the same images and references, best first."""

    evaluations: list[Evaluation]
    columns: list[Evaluation]  # those that are also scored by concept
    by_concept: list[ConceptScores]

    @property
    def details(self) -> dict[str, Any]:
        return self.evaluations[0].details

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for each in self.evaluations for caveat in each.caveats))

    @property
    def metrics(self) -> list[str]:
        return [name for name in HEADLINE if any(name in each.scores for each in self.evaluations)]

    @property
    def axis(self) -> Axis:
        return _axis([each.scores["CIDEr"] for each in self.evaluations if "CIDEr" in each.scores])

    @property
    def concept_axis(self) -> Axis:
        return _axis([estimate for row in self.by_concept for estimate in row.cider])


def _axis(estimates: list[Estimate]) -> Axis:
    return Axis.over([0, *(value for estimate in estimates for value in estimate if value)])


def read_evaluation(store: Store, run: Run, evaluation_id: str) -> Evaluation:
    predictions, scores, details = (
        run.evaluation_table(evaluation_id, kind) for kind in ("predictions", "scores", "evaluations")
    )
    details = details.to_pylist()[0]
    estimates = {row["metric"]: Estimate(row["value"]) for row in scores.to_pylist()}
    snapshot = examples = None
    if details["other_store"] is None and details["snapshot"] in store.numbers():
        snapshot = store.snapshot(details["snapshot"])
        images = shards.lookup(store.read(snapshot.tables["images"]), predictions["image_id"], on="image_id")
        captions = store.read(snapshot.tables["captions"], ["image_id", "raw"])
        examples = Examples.of(images, captions.filter(pc.field("image_id").isin(images["image_id"])))
    for name, (_, low, high) in _intervals(predictions, examples, "BLEU-4" in estimates).items():
        estimates[name] = estimates[name]._replace(low=low, high=high)
    return Evaluation(run, details, estimates, predictions, snapshot, examples)


def _intervals(predictions: pa.Table, examples: Examples | None, bleu: bool) -> dict[str, Estimate]:
    """BLEU is no mean of its images' scores, so it is scored again from the references."""
    columns = {name: predictions[column] for name, column in _MEANS.items() if not predictions[column].null_count}
    found = {name: mean_of(column.to_numpy()) for name, column in columns.items()}
    if bleu and examples and len(examples) >= FEWEST_FOR_INTERVAL:
        compared = metrics.compare({"": predictions["caption"].to_pylist()}, examples.references(), ["bleu"])
        found |= {each.metric: Estimate(each.value, each.low, each.high) for each in compared.scores}
    return found


def mean_of(values: np.ndarray) -> Estimate:
    """With the middle 95% of a bootstrap over images."""
    if len(values) < FEWEST_FOR_INTERVAL:
        return Estimate(float(values.mean()))
    random = np.random.default_rng(0)
    means = [random.choice(values, (_BLOCK, len(values))).mean(1) for _ in range(_RESAMPLES // _BLOCK)]
    return Estimate(float(values.mean()), *np.quantile(means, [0.025, 0.975]).tolist())


def grouped(evaluations: list[Evaluation], shown: set[str], concepts: list[Concept], members: pa.Table) -> list[Group]:
    """`members` has each image's `concept_id`. Only the runs named in `shown` are scored by concept."""
    alike = defaultdict(list)
    for each in sorted(evaluations, key=lambda each: -each.scores.get("CIDEr", Estimate(0)).value):
        references = [part for part in each.details["signature"].split("|") if part.startswith("refs:")]
        alike[each.details["other_store"] or "", each.details["split"], *references].append(each)
    groups = []
    for _, same in sorted(alike.items(), key=lambda item: (item[0][0], item[0][1] != "val", -len(item[1]))):
        usable = [each for each in same if each.run.name in shown and each.has_examples]
        columns = [each for each in usable if each is next(e for e in usable if e.run == each.run)]
        groups.append(Group(same, columns, _by_concept(columns, concepts, members) if columns else []))
    return groups


def _by_concept(columns: list[Evaluation], concepts: list[Concept], members: pa.Table) -> list[ConceptScores]:
    def concept_ids(each: Evaluation) -> np.ndarray:
        found = shards.lookup(members, each.predictions["image_id"], on="image_id")["concept_id"]
        return pc.fill_null(found, -1).to_numpy()

    scored, rows = [(each.predictions["cider"].to_numpy(), concept_ids(each)) for each in columns], []
    for concept in concepts:
        inside = [cider[ids == concept.concept_id] for cider, ids in scored]
        if all(map(len, inside)):
            rows.append(ConceptScores(concept, len(inside[0]), list(map(mean_of, inside))))
    return sorted(rows, key=lambda row: -row.cider[0].value)
