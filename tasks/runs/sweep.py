"""Grids of settings, and the table of their results."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...metrics import DEFAULT_METRICS
from ...metrics.significance import Resampling
from ...storage.errors import DataError
from .compare import gather
from .evaluations import Evaluation
from .paper_table import PaperTable, paper_table

MAX_RUNS = 1000
_POS = ["pos-sat", "pos-dat"]
# The PoS paper's tables 1 and 2, and 3 and 4, and its comparison of single with dual attention.
GRIDS: dict[str, dict[str, list[Any]]] = {
    "depth": {"model": _POS, "model.layers": [1, 2, 4, 6]},
    "lambda": {"model": _POS, "xe.tag_weight": [1.0, 0.75, 0.5, 0.25]},
    "attention": {"model": _POS},
}
_METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr")


def cells(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    if not grid.get("model") or not all(grid.values()):
        raise DataError(f"A sweep needs models: name a grid ({', '.join(GRIDS)}), or add --vary model=NAME,NAME")
    if (count := math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise DataError(f"This grid has {count:,} runs, and the limit is {MAX_RUNS:,}. Vary less")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def results_table(
    tried: Sequence[Mapping[str, Any]], evaluations: Sequence[Evaluation | None]
) -> tuple[list[str], list[list[Any]], list[str]]:
    """The header, a row for each run, and the caveats of any of them."""
    rows, caveats = [], {}
    for cell, result in zip(tried, evaluations, strict=True):
        if result is None:
            raise DataError(
                "This store has no captioned images in the split to score. The runs are kept: name another --split"
            )
        rows.append([*cell.values(), *(result.scores.get(metric) for metric in _METRICS), result.run])
        caveats |= dict.fromkeys(result.caveats)
    return [*tried[0], *_METRICS, "run"], rows, list(caveats)


def sweep_table(store: str, split: str, tried: Sequence[Mapping[str, Any]], runs: Sequence[str]) -> PaperTable:
    """The paper's table of a finished sweep. `runs` names the run of each cell that was tried."""
    headings = [key for key in tried[0] if key != "seed"]
    seeds: dict[tuple[str, ...], dict[str, None]] = {}
    for cell, run in zip(tried, runs, strict=True):
        seeds.setdefault(tuple(str(cell[key]) for key in headings), {})[run] = None
    lineup = gather(list(dict.fromkeys(runs)), store, None, split)
    rows = [(labels, list(names)) for labels, names in seeds.items()]
    return paper_table(lineup, headings, rows, DEFAULT_METRICS, Resampling())
