"""The options that several commands share."""

from typing import Annotated

import typer

from ..storage.errors import DataError
from .tables import Format


def _permit(modules: list[str] | None) -> list[str] | None:
    from ..models import user_code

    user_code.permit([*user_code.permitted(), *(modules or [])])
    return modules


StoreOption = Annotated[str, typer.Option("--store", metavar="DIR", help="The store: a folder, or an s3:// URL.")]
OptionalStore = Annotated[str | None, typer.Option("--store", metavar="DIR", help="The store that holds the run.")]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PresetOption = Annotated[str, typer.Option(help="small, for a CPU, or paper.")]
CheckpointOption = Annotated[str, typer.Option(help="best, xe, scst or last.")]
MetricsOption = Annotated[str, typer.Option(help="Any of bleu, rouge, cider, meteor and spice, with commas.")]
SnapshotOption = Annotated[str | None, typer.Option(help="A snapshot's number or name. Default: the latest.")]
FormatOption = Annotated[Format, typer.Option(help="How to print the rows.")]
CodeOption = Annotated[
    list[str] | None,
    typer.Option("--code", metavar="MODULE", callback=_permit, help="Your module, which this store or run needs."),
]
RunArgument = Annotated[str, typer.Argument(help="A run's name or folder. Several with commas are an ensemble.")]


def pairs(assignments: list[str] | None) -> dict[str, str]:
    for assignment in assignments or []:
        if "=" not in assignment:
            raise DataError(f"{assignment!r} has no value. Write it as KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in assignments or [])}


def names(option: str) -> list[str]:
    """The names in an option such as `--stages clean,tag`."""
    return [name if ":" in name else name.lower() for name in option.replace(",", " ").split()]
