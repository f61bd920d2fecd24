"""`score`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import JsonOption, MetricsOption, names
from .scoring import print_scores


def score(
    results: Annotated[Path, typer.Argument(help="A COCO results file, or what `caption --json` printed.")],
    references: Annotated[Path, typer.Argument(help="A caption file or a dataset's folder, as for `build`.")],
    metrics: MetricsOption = "bleu,rouge,cider",
    idf: Annotated[Path | None, typer.Option(help="Take CIDEr's IDF from all the references in this file.")] = None,
    per_image: Annotated[bool, typer.Option("--per-image", help="Also give each image's scores.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a results file against references. Needs no store."""
    print_scores(results, references, names(metrics), idf, per_image, as_json)
