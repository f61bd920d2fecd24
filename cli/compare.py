"""`compare`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import JsonOption, MetricsOption, OptionalStore, names
from .score import print_comparison
from .tables import print_notes


def compare(
    systems: Annotated[list[str], typer.Argument(metavar="SYSTEM...", help="Runs, or COCO-format results files.")],
    store: OptionalStore = None,
    references: Annotated[Path | None, typer.Option(help="A caption file. Default: the store's captions.")] = None,
    split: Annotated[str, typer.Option(help="Which of the runs' evaluations: val or test.")] = "val",
    metrics: MetricsOption = "bleu,rouge,cider",
    resamples: Annotated[int, typer.Option(min=100, max=1_000_000)] = 2000,
    confidence: Annotated[float, typer.Option(min=0.5, max=0.9999)] = 0.95,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Give each system's scores with intervals, and test whether their differences are real."""
    from .. import metrics as scoring
    from ..tasks.runs.compare import gather

    scoring.check_available(names(metrics))
    aligned = gather(systems, store, references, split)
    print_notes(aligned.notes)
    options = {"resamples": resamples, "confidence": confidence, "seed": seed}
    print_comparison(scoring.compare(aligned.systems, aligned.references, names(metrics), **options), as_json)
