"""`sweep`."""

from typing import Annotated, Literal

import typer

from ..storage.errors import DataError
from .options import FormatOption, PresetOption, SetOption, StoreOption, pairs
from .running import flows
from .tables import print_notes, print_table


def sweep(
    store: StoreOption,
    grid: Annotated[str | None, typer.Argument(help="One of the papers' grids: depth, lambda or attention.")] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="model, or any setting, such as seed.")
    ] = None,
    preset: PresetOption = "small",
    changes: SetOption = None,
    format: FormatOption = "markdown",
    split: Annotated[Literal["val", "test"], typer.Option(help="The split to score.")] = "val",
) -> None:
    """Train a grid of runs, skipping the finished ones, and print their scores."""
    from ..tasks.runs.sweep import GRIDS

    if grid is not None and grid not in GRIDS:
        raise DataError(f"There is no grid {grid!r}. Use one of {', '.join(GRIDS)}, or --vary KEY=A,B")
    varied = {key: [value.strip() for value in values.split(",")] for key, values in pairs(vary).items()}
    with flows():
        from ..flows.sweep import sweep as sweep_flow

        header, rows, caveats = sweep_flow(store, GRIDS.get(grid or "", {}) | varied, preset, pairs(changes), split)
    print_table(header, rows, format)
    print_notes(caveats)
