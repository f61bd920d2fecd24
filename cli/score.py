"""`score`."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import JsonOption, MetricsOption, names
from .tables import print_notes, print_table

if TYPE_CHECKING:
    from ..metrics import Alignment, Scores


def score(
    results: Annotated[Path, typer.Argument(help="A COCO results file, or what `caption --json` printed.")],
    references: Annotated[Path, typer.Argument(help="A caption file or a dataset's folder, as for `build`.")],
    metrics: MetricsOption = "bleu,rouge,cider",
    idf: Annotated[Path | None, typer.Option(help="Take CIDEr's IDF from all the references in this file.")] = None,
    per_image: Annotated[bool, typer.Option("--per-image", help="Also give each image's scores.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Score a results file against references. Needs no store."""
    from ..metrics import Idf, align, check_available, group_references, read_results, score
    from ..tasks.runs.references import read_any_references

    check_available(names(metrics))
    predictions = read_results(results)
    given = read_any_references(references)
    aligned = align({str(results): predictions}, given.captions, given.file_names)
    notes = given.notes + aligned.notes
    print_notes(notes)
    fixed = Idf(list(group_references(read_any_references(idf).captions).values())) if idf else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        scores = score(aligned.systems[str(results)], aligned.references, names(metrics), idf=fixed)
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
