"""Markdown in which names and captions stay text, whatever Markdown or HTML they hold."""

import re
from collections.abc import Iterable, Sequence


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&~])", r"\\\1", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join("| " + " | ".join(map(escaped, row)) + " |" for row in (header, ["---"] * len(header), *rows))
