"""The `score` command, and the printing of scores and comparisons."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import JsonOption, MetricsOption, names
from .tables import print_notes, print_table

if TYPE_CHECKING:
    from ..metrics import Alignment, Comparison, Scores


def score(
    results: Annotated[Path, typer.Argument(help="COCO-format results: a JSON list of image_id and caption.")],
    references: Annotated[Path, typer.Argument(help="A COCO caption file, or Karpathy's dataset_*.json.")],
    metrics: MetricsOption = "bleu,rouge,cider",
    idf: Annotated[Path | None, typer.Option(help="Take CIDEr's IDF from all the references in this file.")] = None,
    per_image: Annotated[bool, typer.Option("--per-image", help="Also give each image's scores.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a results file against references. Needs no store."""
    from ..metrics import Idf, align, check_available, group_references, read_references, read_results, score

    check_available(names(metrics))
    aligned = align({str(results): read_results(results)}, read_references(references))
    print_notes(aligned.notes)
    fixed = Idf(list(group_references(read_references(idf)).values())) if idf else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        scores = score(aligned.systems[str(results)], aligned.references, names(metrics), idf=fixed)
    warned = [str(warning.message) for warning in caught]
    print_notes(warned)
    rows = _image_rows(aligned, scores) if per_image else []
    images = len(aligned.image_ids)
    if as_json:
        extra = {"images": images, "signature": scores.signature, "notes": aligned.notes + warned}
        print(json.dumps(scores.corpus | extra | ({"per_image": rows} if rows else {})))
        return
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        print()
    print_table(["metric", "score"], scores.corpus.items())
    print(f"\nScored {images:,} image{'s' * (images > 1)}. {scores.signature}")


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


def _image_rows(aligned: "Alignment", scores: "Scores") -> list[dict[str, object]]:
    columns = {"image_id": aligned.image_ids} | {key: values.tolist() for key, values in scores.per_image.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
