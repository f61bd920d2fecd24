"""Prints a paper's table as plain text, Markdown, LaTeX or CSV."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..tasks import markdown
from .tables import Format, latex, print_notes, print_table, shown, tabular

if TYPE_CHECKING:
    from ..metrics.seeds import Cell
    from ..tasks.runs.paper_table import PaperTable


class _Markup(NamedTuple):
    escape: Callable[[str], str]
    bold: str
    plus_minus: str
    dagger: str
    footnote: str


_MARKUP = {
    "table": _Markup(str, "{}*", " ± ", "†", "[{}]"),
    "markdown": _Markup(markdown.escaped, "**{}**", " ± ", "†", r"\[{}\]"),
    "latex": _Markup(latex, r"\textbf{{{}}}", r" $\pm$ ", r"$^\dagger$", "$^{{{}}}$"),
}


def print_paper_table(table: "PaperTable", format: Format, members: str | None = None) -> None:
    """`members` heads a last column that names each row's systems. A typeset table goes without it."""
    if format == "csv":
        _print_sheet(table, members)
        return
    markup = _MARKUP[format]
    members = None if format == "latex" else members
    seeded = any(len(row.systems) > 1 for row in table.rows)
    footnotes = list(dict.fromkeys(caveat for row in table.rows for caveat in row.caveats))

    def text(value: Any) -> str:
        return markup.escape(shown(value if isinstance(value, str) else str(value)))

    def mark(caveats: Sequence[str]) -> str:
        return markup.footnote.format(",".join(str(footnotes.index(caveat) + 1) for caveat in caveats))

    header = [*table.labels, *["seeds"] * seeded, *table.metrics, *filter(None, [members])]
    lines = [list(map(text, header))]
    for row in table.rows:
        line = list(map(text, row.labels))
        if row.caveats:
            line[0] += f" {mark(row.caveats)}"
        if seeded:
            line.append(str(len(row.systems)))
        line += [_figure(cell, markup) for cell in row.cells]
        if members:
            line.append(text(", ".join(row.systems)))
        lines.append(line)

    notes = ["* The best in its column."] if format == "table" and len(table.rows) > 1 else []
    if table.worse:
        notes.append(f"{markup.dagger} {text(table.worse)}")
    notes += [f"{mark([caveat])} {text(caveat)}" for caveat in footnotes]
    notes += map(text, table.notes)
    if format == "latex":
        print(tabular(lines, "l" * (len(header) - len(table.metrics)) + "c" * len(table.metrics)))
        print(*(rf"\par{{\footnotesize {note}\par}}" for note in notes), sep="\n")
    elif format == "markdown":
        print(markdown.grid(lines), *notes, sep="\n\n")
    else:
        print_table(lines[0], lines[1:])
        print("", *notes, sep="\n")


def _figure(cell: "Cell", markup: _Markup) -> str:
    figure = f"{cell.mean:.3f}"
    if cell.deviation is not None:
        figure += f"{markup.plus_minus}{cell.deviation:.3f}"
    if cell.best:
        return markup.bold.format(figure)
    return figure + markup.dagger if cell.worse else figure


def _print_sheet(table: "PaperTable", members: str | None) -> None:
    """Numbers stay numbers, so deviations, marks and notes have columns of their own."""
    header = [*table.labels, *table.metrics, *filter(None, [members]), "seeds"]
    header += [*(f"{metric} sd" for metric in table.metrics), "best in", "significantly worse in", "notes"]
    lines = []
    for row in table.rows:
        cells = dict(zip(table.metrics, row.cells, strict=True))
        line = [*row.labels, *(cell.mean for cell in row.cells)]
        if members:
            line.append(" ".join(row.systems))
        line += [len(row.systems), *(cell.deviation for cell in row.cells)]
        line.append(" ".join(metric for metric, cell in cells.items() if cell.best))
        line.append(" ".join(metric for metric, cell in cells.items() if cell.worse))
        lines.append([*line, " ".join([*row.caveats, *table.notes])])
    print_table(header, lines, "csv")
    print_notes(dict.fromkeys([*table.notes, *(caveat for row in table.rows for caveat in row.caveats)]))
