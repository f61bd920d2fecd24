"""The work of `score`, apart from its arguments so that it can run without Typer."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .tables import print_notes, print_table

if TYPE_CHECKING:
    from ..metrics import Alignment, Scores


def ran_plain_score(arguments: Sequence[str]) -> bool:
    """Runs `score RESULTS REFERENCES [--json]`, and nothing else. Loading Typer would add a quarter to its time."""
    match arguments:
        case ["score", results, references] | ["score", results, references, "--json"]:
            if not results.startswith("-") and not references.startswith("-"):
                print_scores(Path(results), Path(references), as_json="--json" in arguments)
                return True
    return False


def print_scores(
    results: Path,
    references: Path,
    metrics: Sequence[str] | None = None,
    idf: Path | None = None,
    per_image: bool = False,
    as_json: bool = False,
) -> None:
    from ..metrics import DEFAULT_METRICS, Idf, align, check_available, group_references, read_results, score
    from ..tasks.runs.references import read_any_references

    metrics = DEFAULT_METRICS if metrics is None else metrics
    check_available(metrics)
    predictions = read_results(results)
    given = read_any_references(references)
    aligned = align({str(results): predictions}, given.captions, given.file_names)
    notes = given.notes + aligned.notes
    print_notes(notes)
    fixed = Idf(list(group_references(read_any_references(idf).captions).values())) if idf else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        scores = score(aligned.systems[str(results)], aligned.references, metrics, idf=fixed)
    warned = [str(warning.message) for warning in caught]
    print_notes(warned)
    rows = _image_rows(aligned, scores) if per_image else []
    images = len(aligned.image_ids)
    if as_json:
        extra = {"images": images, "signature": scores.signature, "notes": notes + warned}
        print(json.dumps(scores.corpus | extra | ({"per_image": rows} if rows else {})))
        return
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        print()
    print_table(["metric", "score"], scores.corpus.items())
    print(f"\nScored {images:,} image{'s' * (images > 1)}. {scores.signature}")


def _image_rows(aligned: "Alignment", scores: "Scores") -> list[dict[str, object]]:
    columns = {"image_id": aligned.image_ids} | {key: values.tolist() for key, values in scores.per_image.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
