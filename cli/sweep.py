"""`sweep`."""

from typing import Annotated, Literal

import typer

from ..storage.errors import DataError
from .options import CodeOption, FormatOption, PresetOption, SetOption, StoreOption, pairs
from .paper import print_paper_table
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
    code: CodeOption = None,
) -> None:
    """Train a grid of runs, skipping the finished ones, and print their scores as a paper's table."""
    from ..tasks.build.naming import permit_named
    from ..tasks.runs.sweep import GRIDS, cells, sweep_table

    if grid is not None and grid not in GRIDS:
        raise DataError(f"There is no grid {grid!r}. Use one of {', '.join(GRIDS)}, or --vary KEY=A,B")
    varied = {key: [value.strip() for value in values.split(",")] for key, values in pairs(vary).items()}
    whole_grid = GRIDS.get(grid or "", {}) | varied
    tried = cells(whole_grid)
    permit_named({"models": whole_grid["model"]})
    with flows():
        from ..flows.sweep import sweep as sweep_flow

        header, rows, caveats = sweep_flow(store, whole_grid, preset, pairs(changes), split)
    if format == "json":
        print_table(header, rows, format)
        print_notes(caveats)
    else:
        runs = [row[header.index("run")] for row in rows]
        print_paper_table(sweep_table(store, split, tried, runs), format, members="run")
