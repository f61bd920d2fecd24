"""Evaluations in groups that can be compared, and which of each group is better."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .. import metrics
from ..storage import shards
from .charts import Axis
from .concepts import Concept
from .evaluations import FEWEST_FOR_INTERVAL, Estimate, Evaluation, mean_of

HEADLINE = ("CIDEr", "BLEU-4", "BLEU-1", "METEOR", "ROUGE-L", "SPICE", "CLIPScore")
MOST_COMPARED = 12


class Verdict(NamedTuple):
    """How far a group's best evaluation is ahead of another, in CIDEr."""

    other: Evaluation
    lead: Estimate
    is_significant: bool


class Floor(NamedTuple):
    name: str
    cider: float
    runs: list[str]  # that it belongs to, or none if it is every run's


class ConceptScore(NamedTuple):
    concept: Concept
    images: int
    cider: Estimate


@dataclass(frozen=True)
class Group:
    """Evaluations on the same images and references, best first."""

    evaluations: list[Evaluation]
    verdicts: list[Verdict]
    by_concept: dict[Evaluation, list[ConceptScore]]  # weakest first

    @property
    def details(self) -> dict[str, Any]:
        return self.evaluations[0].details

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for each in self.evaluations for caveat in each.caveats))

    @property
    def metrics(self) -> list[str]:
        return [name for name in HEADLINE if self.has(name)]

    @property
    def floors(self) -> list[Floor]:
        """Runs that learnt from different captions, or began as different models, have different floors."""
        owners = defaultdict(dict)
        for each in self.evaluations:
            for name, score in each.scores.items():
                if name.startswith("floor_"):
                    owners[name, round(score.value, 3)][each.name] = None
        with_floors = {run for runs in owners.values() for run in runs}
        return [
            Floor(name, cider, [] if runs.keys() == with_floors else list(runs))
            for (name, cider), runs in sorted(owners.items())
        ]

    @property
    def axis(self) -> Axis:
        ciders = [each.scores["CIDEr"] for each in self.evaluations if "CIDEr" in each.scores]
        return Axis.over([0, *(value for estimate in ciders for value in estimate if value)])

    def has(self, score: str) -> bool:
        return any(score in each.scores for each in self.evaluations)

    def is_repeated(self, evaluation: Evaluation) -> bool:
        """Whether its run's name alone would not tell it from another."""
        return sum(each.name == evaluation.name for each in self.evaluations) > 1


def grouped(evaluations: list[Evaluation], shown: set[str], concepts: list[Concept], members: pa.Table) -> list[Group]:
    """`members` has each image's `concept_id`. Only the runs named in `shown` are scored by concept."""
    alike = defaultdict(list)
    for each in sorted(evaluations, key=lambda each: -each.scores.get("CIDEr", Estimate(-1)).value):
        references = tuple(part for part in each.details["signature"].split("|") if part.startswith("refs:"))
        images = frozenset(each.predictions["image_id"].to_pylist())
        alike[each.details["other_store"], each.details["split"], references, images].append(each)
    groups = []
    for same in sorted(alike.values(), key=_prominence):
        best_of_run: dict[str, Evaluation] = {}
        for each in same:
            if each.run.name in shown and each.has_examples:
                best_of_run.setdefault(each.run.name, each)
        by_concept = {each: rows for each in best_of_run.values() if (rows := _by_concept(each, concepts, members))}
        groups.append(Group(same, _verdicts(same), by_concept))
    return groups


def _prominence(same: list[Evaluation]) -> tuple[str, bool, int, int]:
    """This store's images come first, val before test, and the newest snapshot first."""
    details = same[0].details
    newest = max(each.details["snapshot"] for each in same)
    return details["other_store"] or "", details["split"] != "val", -newest, -details["images"]


def _verdicts(same: list[Evaluation]) -> list[Verdict]:
    """Every pair is tested, as `capmill compare` would, since the best was not chosen beforehand."""
    scored = [each for each in same if "CIDEr" in each.scores][:MOST_COMPARED]
    if len(scored) < 2 or len(scored[0].predictions) < FEWEST_FOR_INTERVAL:
        return []
    image_ids = scored[0].predictions["image_id"]
    ciders = {
        str(place): shards.lookup(each.predictions, image_ids, on="image_id")["cider"].to_numpy()
        for place, each in enumerate(scored)
    }
    # Each of these is another's score minus the best one's.
    gaps = [gap for gap in metrics.compare_means(ciders, "CIDEr").differences if gap.baseline == "0"]
    return [
        Verdict(scored[int(gap.system)], Estimate(abs(gap.value), 0 - gap.high, 0 - gap.low), gap.significant)
        for gap in gaps
    ]


def _by_concept(evaluation: Evaluation, concepts: list[Concept], members: pa.Table) -> list[ConceptScore]:
    found = shards.lookup(members, evaluation.predictions["image_id"], on="image_id")["concept_id"]
    concept_ids = pc.fill_null(found, -1).to_numpy()
    ciders = evaluation.predictions["cider"].to_numpy()
    rows = []
    for concept in concepts:
        if len(inside := ciders[concept_ids == concept.concept_id]):
            rows.append(ConceptScore(concept, len(inside), mean_of(inside)))
    return sorted(rows, key=lambda row: row.cider.value)
