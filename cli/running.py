"""Runs flows from a terminal: a server for them to report to, and progress bars."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

type Show = Callable[[str, int, int], None]
_SECONDS_BETWEEN_LINES = 15


@contextmanager
def flows(needs_torch: bool = True) -> Iterator[None]:
    """Import flows inside this, because Prefect reads its settings once."""
    # Prefect would print each state change, and a traceback for a user's mistake. Its UI still gets them.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from ..flows.server import any_server

    with any_server(["torch"] * needs_torch), progress() as show:
        from ..flows.progress import listeners

        listeners.append(show)
        try:
            yield
        finally:
            listeners.remove(show)


def progress() -> AbstractContextManager[Show]:
    return _bars() if sys.stderr.isatty() else nullcontext(_lines())


@contextmanager
def _bars() -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    from ..flows.pace import Pace

    columns = (BarColumn(bar_width=30), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:
        pace = Pace()
        bars = {}

        def show(name: str, done: int, total: int) -> None:
            if name not in bars:
                bars[name] = display.add_task(name)
            display.update(bars[name], completed=done, total=total, description=pace.describe(name, done, total))

        yield show


def _lines() -> Show:
    """For a log file."""
    from ..flows.pace import Pace

    pace = Pace()
    last = time.monotonic()

    def show(name: str, done: int, total: int) -> None:
        nonlocal last
        line = pace.describe(name, done, total)
        if done == total or time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            print(line, file=sys.stderr)
            last = time.monotonic()

    return show
