"""Markdown in which names and captions stay text, whatever Markdown or HTML they hold."""

import re
from collections.abc import Iterable, Sequence


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&~$])", r"\\\1", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return grid([[escaped(cell) for cell in row] for row in (header, *rows)])


def grid(lines: Sequence[Sequence[str]]) -> str:
    """A table of cells that are Markdown already. The first line is its header."""
    header, *rows = lines
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))
