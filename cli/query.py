"""`query`, `status` and `snapshots`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..storage.errors import DataError
from .options import FormatOption, JsonOption, SnapshotOption, StoreOption
from .tables import print_table, shown

if TYPE_CHECKING:
    from ..storage.store import Store

_RUN_HEADER = ["run", "model", "snapshot", "state", "val CIDEr", "note"]


def query(
    sql: Annotated[str, typer.Argument(help="DuckDB SQL over the store's views.")],
    store: StoreOption,
    format: FormatOption = "table",
    snapshot: SnapshotOption = None,
) -> None:
    """Run SQL over a store."""
    from ..storage import sql as database
    from ..storage.store import Store

    result = database.query(Store.at(store), sql, snapshot=snapshot)
    if result.num_columns:
        rows = (row for batch in result.to_batches() for row in zip(*(c.to_pylist() for c in batch), strict=True))
        print_table(result.column_names, rows, format)


def status(
    store: StoreOption,
    verify: Annotated[bool, typer.Option("--verify", help="Hash every shard, not only those touched.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what a store holds, what made it, and whether any of it is damaged."""
    from ..storage.health import damage
    from ..storage.store import Store

    opened = Store.at(store)
    snapshot = opened.snapshot()
    damaged = damage(opened, snapshot, verify)
    header = ["table", "rows", "shards", "MB", "made by"]
    rows = [
        [name, sum(s.rows for s in t.shards), len(t.shards), f"{sum(s.size for s in t.shards) / 1e6:.1f}", t.made_by]
        for name, t in snapshot.tables.items()
    ]
    if as_json:
        about = {"snapshot": snapshot.number, "created": snapshot.created, "source": snapshot.source}
        tables = {name: {"rows": count, "shards": files, "made_by": by} for name, count, files, _, by in rows}
        runs = [dict(zip(_RUN_HEADER, row, strict=True)) for row in _run_rows(opened, damaged)]
        print(json.dumps(about | {"notes": snapshot.notes, "tables": tables, "runs": runs, "damaged": damaged}))
    else:
        print(f"Snapshot {snapshot.number} of {shown(snapshot.source)}, built {snapshot.created}")
        print(*map(shown, snapshot.notes), "", sep="\n")
        print_table(header, [[*row[:-1], _maker(row[-1])] for row in rows])
        print_runs(opened, damaged)
    if damaged:
        lines = "".join(f"\n  {path}: {remedy}" for path, remedy in damaged.items())
        raise DataError(f"These files are damaged or missing:{lines}")


def snapshots(
    store: StoreOption,
    name: Annotated[str | None, typer.Option(help="Give a snapshot this name. gc keeps named ones.")] = None,
    snapshot: Annotated[str | None, typer.Option(help="The one to name. Default: the latest.")] = None,
    forget: Annotated[str | None, typer.Option(metavar="NAME", help="Remove a name.")] = None,
    format: FormatOption = "table",
) -> None:
    """List a store's snapshots, or name one."""
    from ..storage.store import Store

    opened = Store.at(store)
    opened.snapshot()
    if forget:
        opened.forget_name(forget)
    if name:
        opened.name_snapshot(name, snapshot)
    names, rows = opened.names(), []
    for each in map(opened.snapshot, opened.numbers()):
        counts = [each.tables[table].shards[0].rows for table in ("images", "captions", "rejects")]
        rows.append([each.number, [n for n, number in names.items() if number == each.number], each.created, *counts])
    print_table(["snapshot", "names", "created", "images", "captions", "rejects"], rows, format)


def print_runs(store: "Store", damaged: dict[str, str] | None = None) -> None:
    if rows := _run_rows(store, damaged or {}):
        print()
        print_table(_RUN_HEADER, rows)


def _run_rows(store: "Store", damaged: dict[str, str]) -> list[list[Any]]:
    runs = [(run, run.record()) for run in store.runs() if f"runs/{run.name}/run.json" not in damaged]
    return [
        [run.name, r.model, r.snapshot, run.state(), max(r.best.values(), default=None), r.error or r.caveat]
        for run, r in runs
    ]


def _maker(made_by: dict[str, Any]) -> str:
    settings = [f"{key}={value}" for key, value in made_by.get("settings", {}).items() if value is not None]
    return " ".join([*settings, *([f"revision={made_by['revision'][:8]}"] if made_by.get("revision") else [])])
