"""`caption` and `compare`: commands that use finished runs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..storage.errors import DataError
from .options import CheckpointOption, JsonOption, MetricsOption, OptionalStore, RunArgument, SetOption, names, pairs
from .score import print_comparison
from .tables import print_notes, shown


def caption(
    run: RunArgument,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Picture files, or folders of them.")],
    store: OptionalStore = None,
    checkpoint: CheckpointOption = "best",
    changes: SetOption = None,
    recompute: Annotated[bool, typer.Option("--recompute", help="Do not look features up in the store.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Caption pictures with a run."""
    from ..tasks.runs.caption import Captioner, picture_files

    files = picture_files(images)
    found = Captioner(run, store, checkpoint=checkpoint, settings=pairs(changes), recompute=recompute)(files)
    captioned = [each for each in found if not each.error]
    if as_json:
        print(json.dumps([{k: v for k, v in asdict(each).items() if v is not None} for each in captioned]))
    else:
        print("".join(f"{shown(each.image)}\t{each.caption}\n" for each in captioned), end="")
    if failed := [f"{each.image}: {each.error}" for each in found if each.error]:
        print_notes(failed)
        raise DataError(f"{len(failed):,} of {len(found):,} pictures could not be read")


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
