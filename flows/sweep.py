"""The `sweep` flow: a grid of runs, of which the finished ones are skipped."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..storage.store import Store
from ..tasks.runs.evaluations import Evaluation, stored_evaluation
from ..tasks.runs.intent import TrainRequest, intend
from ..tasks.runs.sweep import cells, results_table
from .outcome import Outcome
from .project import DEFAULT_PRESET
from .train import build_missing, fit, has_split, score_own
from .wrappers import Result, as_flow


@as_flow("sweep", lambda parameters: "sweep")
def sweep(
    store: str,
    grid: dict[str, list[Any]],
    preset: str = DEFAULT_PRESET,
    settings: dict[str, Any] | None = None,
    split: str = "val",
) -> Outcome[tuple[list[str], list[list[Any]], list[str]]]:
    """`grid` maps `model`, and any setting, to the values to try. Returns a header, rows and caveats."""
    tried = cells(grid)
    changes = [(settings or {}) | cell for cell in tried]
    requests = [TrainRequest(each.pop("model"), Store.at(store), None, preset, each) for each in changes]
    built: Sequence[Result] = []
    for request in requests:
        built = build_missing(request, built)
    # Every cell is checked before the first is trained.
    named = [replace(request, name=intend(request).record.run) for request in requests]
    header, rows, caveats = results_table(tried, [_trained_and_scored(request, split, built) for request in named])
    return Outcome((header, rows, caveats), [f"{len(rows)} runs, scored on {split}."], caveats, (header, rows))


def _trained_and_scored(request: TrainRequest, split: str, after: Sequence[Result]) -> Evaluation | None:
    run = request.store.place_for_run(str(request.name))
    if not run.exists() or run.record().state != "finished":
        after = [fit(request, after)]
    if not has_split(request.store, run, split):
        return None
    return stored_evaluation(run, split) or score_own(request, run, split, after).value
