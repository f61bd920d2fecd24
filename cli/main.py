"""The `capmill` command."""

import atexit
import gc
import logging
import os
import sys

import typer

from . import build, demo, inspect, query, score, serve, train, transfer, use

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
    train.sweep,
    use.caption,
    score.score,
    use.compare,
    serve.serve,
    serve.deploy,
    transfer.download,
    transfer.import_,
    transfer.export,
    build.gc,
)
for command in COMMANDS:
    app.command(command.__name__.rstrip("_"))(command)


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, so that lines go above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main() -> None:
    # Importing torch and Prefect makes many objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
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
        sys.exit(f"capmill: {error}")
