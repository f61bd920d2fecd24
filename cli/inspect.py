"""`report`, `search` and `audit`: commands that show what is in a store."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import FormatOption, JsonOption, SetOption, SnapshotOption, StoreOption, pairs
from .running import progress
from .tables import Format, print_notes, print_table

if TYPE_CHECKING:
    from ..tasks.inspect.audit import Audit


def report(
    store: StoreOption,
    output: Annotated[Path, typer.Option("--output", "--out", "-o", help="The page to write.")] = Path("report.html"),
    run: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Show this run. Default: all.")] = None,
    snapshot: SnapshotOption = None,
) -> None:
    """Write one self-contained HTML page about a store's data and runs."""
    from ..storage.store import Store
    from ..tasks.inspect.report import write_report

    opened = Store.at(store)
    written = write_report(opened, opened.snapshot(snapshot), output, run)
    print_notes([written.headline, *written.notes])
    print(written.path)


def search(
    store: StoreOption,
    text: Annotated[str | None, typer.Argument(help='What to look for, such as "a dog in the snow".')] = None,
    image: Annotated[str | None, typer.Option(metavar="FILE|ID", help="Look for pictures like this one.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 10,
    split: Annotated[str | None, typer.Option(help="Look only in this split.")] = None,
    snapshot: SnapshotOption = None,
    format: FormatOption = "table",
    as_json: JsonOption = False,
) -> None:
    """Find a store's pictures by a text, or by an example."""
    from ..storage.images import SUFFIXES
    from ..storage.store import Store
    from ..tasks.inspect.search import search

    if text and image is None and text.lower().endswith(SUFFIXES):
        text, image = None, text
    opened = Store.at(store)
    found = search(opened, opened.snapshot(snapshot), text, image, top, split)
    print_table(found.column_names, [list(row.values()) for row in found.to_pylist()], "json" if as_json else format)


def audit(
    store: StoreOption,
    changes: SetOption = None,
    top: Annotated[int, typer.Option(min=1, help="How many of each kind the tables list. CSV and JSON have all.")] = 10,
    snapshot: SnapshotOption = None,
    format: FormatOption = "table",
    as_json: JsonOption = False,
) -> None:
    """Find duplicates across splits, captions that do not fit, and words outside the vocabulary."""
    from ..storage.store import Store
    from ..tasks.inspect.audit import AuditSettings, audit
    from ..tasks.settings import override

    opened, settings = Store.at(store), override(AuditSettings(), pairs(changes))
    with progress() as show:
        found = audit(opened, opened.snapshot(snapshot), settings, show)
    if as_json or format == "json":
        lists = {"duplicates": found.duplicates, "misfits": found.misfits, "vocabulary": found.vocabulary}
        print(
            json.dumps({name: [row._asdict() for row in rows] for name, rows in lists.items()} | {"notes": found.notes})
        )
    elif format == "csv":
        _print_findings(found)
    else:
        _print_sections(found, top, format)
    print_notes(found.notes)


def _print_findings(found: "Audit") -> None:
    """One sheet for every kind."""
    rows = [
        *([f"{d.kind} duplicate", d.image_id, d.split, d.score, d.other_id, d.other_split] for d in found.duplicates),
        *(["misfit caption", m.caption_id, m.split, m.fit, m.caption, None] for m in found.misfits),
        *(["outside the vocabulary", None, c.split, c.share, " ".join(c.commonest), None] for c in found.vocabulary),
    ]
    print_table(["finding", "item", "split", "score", "detail", "other_split"], rows, "csv")


def _print_sections(found: "Audit", top: int, format: Format) -> None:
    for title, rows in (("Duplicates across splits", found.duplicates), ("Captions that do not fit", found.misfits)):
        more = f", of which the first {top}" if len(rows) > top else ""
        print(f"{title}: {len(rows):,}{more}\n")
        if rows:
            print_table(rows[0]._fields, rows[:top], format)
            print()
    if found.vocabulary:
        print("Words outside the vocabulary\n")
        rows = [[*row[:3], f"{row.share:.2%}", *row[4:]] for row in found.vocabulary]
        print_table(found.vocabulary[0]._fields, rows, format)
