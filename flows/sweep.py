"""The `sweep` flow: a grid of runs, of which the finished ones are skipped."""

from typing import Any

from prefect import flow

from ..storage.store import Store
from ..tasks.runs.intent import TrainRequest, intend
from ..tasks.runs.sweep import cells, results_table
from .progress import summarise
from .train import train_and_evaluate


@flow(name="sweep")
def sweep(
    store: str,
    grid: dict[str, list[Any]],
    preset: str = "small",
    settings: dict[str, Any] | None = None,
    split: str = "val",
) -> tuple[list[str], list[list[Any]], list[str]]:
    """`grid` maps `model`, and any setting, to the values to try. Returns a header, rows and caveats."""
    tried = cells(grid)
    changes = [(settings or {}) | cell for cell in tried]
    requests = [TrainRequest(each.pop("model"), Store.at(store), None, preset, each) for each in changes]
    # Every cell is checked before the first is trained.
    names = [intend(request).record.run for request in requests]
    header, rows, caveats = results_table(
        tried, [train_and_evaluate(request, name, split) for request, name in zip(requests, names, strict=True)]
    )
    summarise("sweep", caveats, header, rows)
    return header, rows, caveats
