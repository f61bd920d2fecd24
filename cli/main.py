"""The `capmill` command."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from . import build, compare, demo, inspect, query, score, serve, sweep, train, transfer, use
from .tables import shown

app = typer.Typer(
    help="Photographs and captions in; queryable Parquet features and scored captioning models out.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
COMMANDS = (
    demo.demo,
    build.build,
    query.query,
    query.status,
    query.snapshots,
    inspect.report,
    inspect.search,
    inspect.audit,
    train.train,
    train.evaluate,
    sweep.sweep,
    use.caption,
    score.score,
    compare.compare,
    serve.serve,
    serve.deploy,
    transfer.download,
    transfer.import_,
    transfer.export,
    build.gc,
)
for command in COMMANDS:
    app.command(command.__name__.rstrip("_"))(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"capmill {version('capmill')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    return


def _harmless(message: str) -> str:
    """A message may quote a file's name, whose escape codes a terminal would obey."""
    return "\n".join(map(shown, message.split("\n")))


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, so that lines go above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_harmless(record.getMessage()), file=sys.stderr)


def _skip_the_last_collection() -> None:
    """Not with Triton, which parts of torch import: its bindings would print every object that is left as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Importing torch and Prefect makes many objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_the_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe or a file gets every character. A terminal gets its own encoding, with escapes for what that lacks.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    logger = logging.getLogger("capmill")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ToStandardError())
    logger.propagate = False
    try:
        app(prog_name="capmill")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        from ..tasks.mistakes import MISTAKES

        if not isinstance(error, (*MISTAKES, OSError)):
            raise
        sys.exit(_harmless(f"capmill: {error}"))
