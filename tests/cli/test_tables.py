"""Whatever a name holds stays text, in every format."""

import csv
import io
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from capmill.cli.paper import print_paper_table
from capmill.cli.tables import latex, print_notes, print_table
from capmill.metrics.seeds import Cell
from capmill.tasks import markdown
from capmill.tasks.runs.paper_table import PaperTable, Row

NAME = r"=[a](b) *c* | <i>$d_e$</i> 5% \input{x}"
TABLE = PaperTable(
    ["system"],
    ["CIDEr"],
    [
        Row([NAME], ["a", "b"], [Cell(0.9, 0.0125, best=True, worse=False)], [NAME]),
        Row(["plain"], ["c"], [Cell(0.5, None, best=False, worse=True)], []),
    ],
    "Worse.",
    ["A note."],
)


def parsed(text):
    """Each cell and paragraph of a Markdown text, as its tokens."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    return [
        [child.content if child.type == "text" else f"<{child.type}>" for child in token.children]
        for token in tokens
        if token.type == "inline"
    ]


def test_markdown(capsys):
    print_paper_table(TABLE, "markdown")
    assert ["".join(cell) for cell in parsed(capsys.readouterr().out)] == [
        *["system", "seeds", "CIDEr"],
        *[f"{NAME} [1]", "2", "<strong_open>0.900 ± 0.013<strong_close>"],
        *["plain", "1", "0.500†"],
        *["† Worse.", f"[1] {NAME}", "A note."],
    ]


def test_latex(capsys):
    print_paper_table(TABLE, "latex")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == r"\begin{tabular}{llc}" and lines[7] == r"\end{tabular}"
    assert lines[4] == latex(NAME) + r" $^{1}$ & 2 & \textbf{0.900 $\pm$ 0.013} \\"
    assert lines[5] == r"plain & 1 & 0.500$^\dagger$ \\" and latex(NAME) in lines[9]
    assert latex("[a]--b_c") == r"{[}a{]}-{}-b\_c"


def test_csv(capsys):
    print_paper_table(TABLE, "csv", members="run")
    first, second = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert first == {
        "system": f"'{NAME}",
        "CIDEr": "0.9",
        "run": "a b",
        "seeds": "2",
        "CIDEr sd": "0.0125",
        "best in": "CIDEr",
        "significantly worse in": "",
        "notes": f"'{NAME} A note.",
    }
    assert second["significantly worse in"] == "CIDEr" and second["CIDEr sd"] == ""


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1).filter(str.strip))
def test_any_name_stays_text(name):
    assert ["".join(cell) for cell in parsed(markdown.table(["a"], [[name]]))] == ["a", " ".join(name.split())]
    rest = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]?\}", "", latex(name))
    assert not re.search(r"[\\&%$#_{}~^<>|\[\]*`]", rest)


def test_a_carriage_return_starts_no_row_in_a_spreadsheet(capsys):
    print_table(["caption"], [["a\r=1+1"]], "csv")
    assert list(csv.reader(io.StringIO(capsys.readouterr().out, newline=""))) == [["caption"], ["a\r=1+1"]]


@pytest.mark.parametrize("format", ["table", "csv", "json", "markdown", "latex"])
def test_a_terminal_gets_no_control_codes(capsys, monkeypatch, format):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    text = "a\x1b[2J\x9b\u202eb"
    print_table([text], [[text], [[text]]], format)
    print_notes([text])
    assert "".join(capsys.readouterr()).replace("\n", "").isprintable()
