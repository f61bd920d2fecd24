"""The `score` command, and the printing of scores and comparisons."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..metrics import Alignment, Comparison, Scores


def score(
    results: Annotated[
        Path, typer.Argument(help="COCO-format results: a JSON list of image_id and caption.")
    ],
    references: Annotated[Path, typer.Argument(help="A COCO caption file, or Karpathy's dataset_*.json.")],
    metrics: Annotated[
        str, typer.Option(help="Any of bleu, rouge, cider, meteor and spice, separated by commas.")
    ] = "bleu,rouge,cider",
    idf: Annotated[
        Path | None, typer.Option(help="Take CIDEr's IDF from all the references in this file.")
    ] = None,
    per_image: Annotated[bool, typer.Option("--per-image", help="Also give each image's scores.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a results file against references. Needs no store."""
    from .. import metrics as scoring

    names = metric_names(metrics)
    scoring.check_available(names)
    aligned = scoring.align(
        {str(results): scoring.read_results(results)}, scoring.read_references(references)
    )
    print_notes(aligned.notes)
    fixed = (
        scoring.Idf(list(scoring.group_references(scoring.read_references(idf)).values())) if idf else None
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        scores = scoring.score(aligned.systems[str(results)], aligned.references, names, idf=fixed)
    warned = [str(warning.message) for warning in caught]
    print_notes(warned)
    details = _image_rows(aligned, scores) if per_image else []
    if as_json:
        extra = {
            "images": len(aligned.image_ids),
            "signature": scores.signature,
            "notes": aligned.notes + warned,
        }
        print(json.dumps(scores.corpus | extra | ({"per_image": details} if per_image else {})))
        return
    if details:
        _print_table([list(details[0]), *([_cell(value) for value in row.values()] for row in details)])
    _print_table([[key, _cell(value)] for key, value in scores.corpus.items()])
    print(f"Scored {len(aligned.image_ids):,} image{'s' * (len(aligned.image_ids) > 1)}. {scores.signature}")


def metric_names(option: str) -> list[str]:
    """The names in the value of a --metrics option."""
    return option.lower().replace(",", " ").split()


def print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        typer.echo(note, err=True)


def print_comparison(comparison: "Comparison", as_json: bool) -> None:
    """Prints each system's scores, then the difference of each pair of systems."""
    if as_json:
        print(json.dumps(asdict(comparison)))
        return
    interval = f"{comparison.confidence * 100:g}% interval"
    scores = [[s.metric, s.system, _cell(s.value), f"{s.low:.4f} to {s.high:.4f}"] for s in comparison.scores]
    _print_table([["metric", "system", "score", interval], *scores])
    differences = [
        [
            d.metric,
            f"{d.system} - {d.baseline}",
            f"{d.value:+.4f}",
            f"{d.low:+.4f} to {d.high:+.4f}",
            _cell(d.p_adjusted),
            "yes" if d.significant else "no",
        ]
        for d in comparison.differences
    ]
    if differences:
        _print_table([["metric", "pair", "difference", interval, "p (Holm)", "significant"], *differences])
    print(f"Compared on {comparison.images:,} images. {comparison.signature}")


def _image_rows(aligned: "Alignment", scores: "Scores") -> list[dict[str, object]]:
    columns = {"image_id": aligned.image_ids} | {
        key: values.tolist() for key, values in scores.per_image.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print()
