"""`compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import JsonOption, MetricsOption, OptionalStore, names
from .paper import print_paper_table
from .tables import Format, print_notes, print_table

if TYPE_CHECKING:
    from ..metrics import Comparison


def compare(
    systems: Annotated[list[str], typer.Argument(metavar="SYSTEM...", help="Runs, or results files.")],
    store: OptionalStore = None,
    references: Annotated[Path | None, typer.Option(help="A caption file or a dataset. Default: the store's.")] = None,
    split: Annotated[str, typer.Option(help="Which of the runs' evaluations: val or test.")] = "val",
    metrics: MetricsOption = "bleu,rouge,cider",
    format: Annotated[Format, typer.Option(help="markdown, csv and latex print a paper's table.")] = "table",
    resamples: Annotated[int, typer.Option(min=100, max=1_000_000)] = 2000,
    confidence: Annotated[float, typer.Option(min=0.5, max=0.9999)] = 0.95,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Give each system's scores with intervals, and test whether their differences are real."""
    from .. import metrics as scoring
    from ..metrics.significance import Resampling
    from ..tasks.runs.compare import gather
    from ..tasks.runs.paper_table import paper_table

    scoring.check_available(names(metrics))
    lineup = gather(systems, store, references, split)
    resampling = Resampling(resamples, confidence, seed)
    as_json = as_json or format == "json"
    if format != "table" and not as_json:
        rows = [([", ".join(group)], group) for group in lineup.seed_groups()]
        print_paper_table(paper_table(lineup, ["system"], rows, names(metrics), resampling), format)
        return
    print_notes(lineup.notes)
    print_notes(f"{system}: {caveat}" for system, caveats in lineup.caveats.items() for caveat in caveats)
    aligned = lineup.aligned
    comparison = scoring.compare(aligned.systems, aligned.references, names(metrics), **asdict(resampling))
    print_comparison(comparison, as_json)


def print_comparison(comparison: "Comparison", as_json: bool) -> None:
    """Prints each system's scores, then the difference of each pair of systems."""
    if as_json:
        print(json.dumps(asdict(comparison)))
        return
    interval = f"{comparison.confidence * 100:g}% interval"
    scores = [[s.metric, s.system, s.value, f"{s.low:.4f} to {s.high:.4f}"] for s in comparison.scores]
    print_table(["metric", "system", "score", interval], scores)
    differences = [
        [
            d.metric,
            f"{d.system} - {d.baseline}",
            f"{d.value:+.4f}",
            f"{d.low:+.4f} to {d.high:+.4f}",
            f"{d.p_adjusted:.4f}",
            "yes" if d.significant else "no",
        ]
        for d in comparison.differences
    ]
    if differences:
        print()
        print_table(["metric", "pair", "difference", interval, "p (Holm)", "significant"], differences)
    print(f"\nCompared on {comparison.images:,} images. {comparison.signature}")
