"""`caption`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..storage.errors import DataError
from .options import CheckpointOption, CodeOption, JsonOption, OptionalStore, RunArgument, SetOption, pairs
from .tables import print_notes, shown


def caption(
    run: RunArgument,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Picture files, or folders of them.")],
    store: OptionalStore = None,
    checkpoint: CheckpointOption = "best",
    changes: SetOption = None,
    recompute: Annotated[bool, typer.Option("--recompute", help="Do not look features up in the store.")] = False,
    code: CodeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Caption pictures with a run. With vlm as the RUN, the pretrained model needs no store and no training."""
    from ..tasks.runs.caption import Captioner, picture_files

    files = picture_files(images)
    found = Captioner(run, store, checkpoint=checkpoint, settings=pairs(changes), recompute=recompute)(files)
    captioned = [each for each in found if not each.error]
    if as_json:
        print(json.dumps([{k: v for k, v in asdict(each).items() if v is not None} for each in captioned]))
    else:
        print("".join(f"{shown(each.image)}\t{shown(each.caption)}\n" for each in captioned), end="")
    if failed := [f"{each.image}: {each.error}" for each in found if each.error]:
        print_notes(failed)
        raise DataError(f"{len(failed):,} of {len(found):,} pictures could not be read")
