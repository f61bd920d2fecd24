"""Tables on standard output. Whatever a cell holds stays text in the terminal, a spreadsheet or a document."""

import base64
import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, Literal

from ..storage.spreadsheet import as_text
from ..tasks import markdown

Format = Literal["table", "csv", "json", "markdown", "latex"]
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a row's end, a bracket or a star would be read as part of that command.
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}
# Control characters, and those that break a line or reverse the text after them.
_OBEYED = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LONGEST_LIST, _LONGEST_CELL = 24, 200


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], format: Format = "table") -> None:
    if format == "json":
        objects = (json.dumps(dict(zip(header, map(_plain, row), strict=True)), default=str) for row in rows)
        print("[" + ",\n".join(objects) + "]")
    elif format == "csv":
        _print_csv(header, rows)
    elif format == "markdown":
        print(markdown.table([shown(name) for name in header], (map(shown, row) for row in rows)))
    elif format == "latex":
        print(tabular([[latex(shown(value)) for value in row] for row in (header, *rows)], "l" * len(header)))
    else:
        lines = [[shown(value) for value in row] for row in (header, *rows)]
        widths = [min(_LONGEST_CELL, max(map(len, column))) for column in zip(*lines, strict=True)]
        for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
            print("  ".join(map(str.ljust, line, widths)).rstrip())


def shown(value: Any) -> str:
    """For a person: rounded, on one line, and with nothing that a terminal would obey."""
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1e9 or value == 0 else f"{value:.4g}"
    if isinstance(value, list):
        items = value if len(value) <= _LONGEST_LIST else [*value[:4], f"... {len(value) - 4} more"]
        return "[" + ", ".join(map(shown, items)) + "]"
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], "" if value is None else str(value))


def _print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    on_terminal = sys.stdout.isatty()
    for row in chain([header], rows):
        cells = [_spreadsheet(value) for value in row]
        if on_terminal:
            cells = [shown(cell) if isinstance(cell, str) else cell for cell in cells]
        # With its default line ending, the writer also quotes a lone carriage return, which would start a new row.
        line = io.StringIO()
        csv.writer(line).writerow(cells)
        sys.stdout.write(line.getvalue().removesuffix("\r\n") + "\n")


def _plain(value: Any) -> Any:
    """What JSON can hold."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _spreadsheet(value: Any) -> Any:
    if isinstance(value, str):
        return as_text(value)
    value = _plain(value)
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value


def latex(text: str) -> str:
    text = "".join(_LATEX.get(character, character) for character in text)
    return re.sub("-(?=-)", "-{}", text)  # two hyphens would become a dash


def tabular(lines: Sequence[Sequence[str]], columns: str) -> str:
    """A table of cells that are LaTeX already. The first line is its header. It needs no package."""
    header, *rows = (" & ".join(line) + r" \\" for line in lines)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    )


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(shown(note), file=sys.stderr)
