"""The word models' scores on the half of Flickr8k's dev that chooses nothing, each as the mean of its seeds.

`python -m benchmarks.flickr_quality FOLDER TRIAL... [--train 1000] [--seeds 0 1] [--grid 7]`. FOLDER keeps the store,
so no feature is computed twice, and no finished run is trained again.
"""

import argparse
import sys
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from capmill import metrics
from capmill.storage.store import Store
from capmill.tasks.runs.evaluate import EvaluateRequest, evaluate
from capmill.tasks.runs.evaluations import Evaluation, stored_evaluation
from capmill.tasks.runs.needs import stages_for
from capmill.tasks.runs.train import TrainRequest, train

from .flickr_draws import build, halves
from .harness import table, timed

type Trial = tuple[str, dict[str, Any]]  # a model, and changes to its `small` preset

TRIALS: dict[str, Trial] = {
    "fusion": ("fusion", {}),
    "fusion-on-clip": ("fusion", {"model.sees": "embedding,grid", "decode.shortlist": 0}),
    "regions": ("pos-dat", {"model.sees": "regions"}),
    "transformer": ("transformer", {}),
    "every-patch": ("transformer", {"model.patch_dropout": 0}),
    "tags": ("pos-dat", {}),
    "shuffled-tags": ("pos-dat", {"shuffled": "tags"}),
    "concepts": ("cm-meta", {}),
    "shuffled-concepts": ("cm-meta", {"shuffled": "concepts"}),
    "concept-tokens": ("cm-meta", {"model.concepts": "tokens"}),
    "pos-sat": ("pos-sat", {}),
    "cm-lstm": ("cm-lstm", {}),
}
FIGURES = ["vocabulary", "distinct_share", "unfinished_share", "unsupported_noun_share"]


def scored(store: Store, trial: Trial, seed: int) -> Evaluation:
    model, changes = trial
    seconds, record = timed(lambda: train(TrainRequest(model, store, changes=changes | {"seed": seed})))
    evaluation = stored_evaluation(store.run(record.run), "test") or evaluate(
        EvaluateRequest(record.run, store, "test")
    )
    print(f"Training took {seconds:.0f} s. {evaluation.headline()}", file=sys.stderr, flush=True)
    return evaluation


def per_image_cider(evaluation: Evaluation, references: dict[str, list[str]]) -> np.ndarray:
    """In the order of `references`."""
    captions = dict(zip(evaluation.image_ids, evaluation.captions, strict=True))
    in_order = [captions[name] for name in references]
    return metrics.score(in_order, list(references.values()), ["cider"]).per_image["CIDEr"]


def main(folder: Path, names: list[str], images: int, seeds: list[int], grid: int | None) -> None:
    dataset = halves(images)
    trials = {name: TRIALS[name] for name in names}
    stages = set().union(*(stages_for(model, "small", changes, images) for model, changes in trials.values()))
    store = build(dataset, folder, stages, grid)
    runs = {name: [scored(store, trial, seed) for seed in seeds] for name, trial in trials.items()}

    ciders = {name: np.mean([per_image_cider(run, dataset["test"]) for run in runs[name]], axis=0) for name in names}
    comparison = metrics.compare_means(ciders, "CIDEr")
    rows = [
        [
            name,
            f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f})",
            ", ".join(f"{run.scores['CIDEr']:.3f}" for run in runs[name]),
            *(f"{mean(run.scores[figure] for run in runs[name]):.3g}" for figure in FIGURES),
        ]
        for name, score in zip(names, comparison.scores, strict=True)
    ]
    table(["Trial", "CIDEr", "Of each seed", *FIGURES], rows)
    differences = [
        [f"{each.system} - {each.baseline}", f"{each.value:+.3f} ({each.low:+.3f} to {each.high:+.3f})"]
        for each in comparison.differences
    ]
    if differences:
        print()
        table(["Pair", "Difference"], differences)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("trials", nargs="+", choices=TRIALS)
    parser.add_argument("--train", type=int, default=6000, help="train pictures")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--grid", type=int, help="patches.grid, which the store then keeps")
    options = parser.parse_args()
    main(options.folder.absolute(), options.trials, options.train, options.seeds, options.grid)
