"""The SQL that shows a snapshot, and the runs beside it, as views."""

import glob
from collections.abc import Sequence

import pyarrow as pa

from .runs import EVALUATION_TABLES, Run
from .schemas import SCHEMAS
from .snapshots import Snapshot

_PER_IMAGE = "SELECT i.image_id, t.* EXCLUDE (key) FROM {this} t JOIN {images} i ON t.key = i.{keyed_by}"
_PER_CAPTION = "SELECT c.caption_id, t.* EXCLUDE (key) FROM {this} t JOIN {captions} c USING (key)"
_VIEWS = {
    "images": "SELECT * FROM {images}",
    "captions": (
        "SELECT c.image_id, c.caption_id, c.raw, w.tokens, t.tags FROM {captions} c "
        "LEFT JOIN {tokens} w ON w.key = c.key LEFT JOIN {tags} t ON t.key = c.key"
    ),
    "vocabulary": "SELECT * FROM {vocabulary}",
    "rejects": "SELECT * FROM {rejects}",
    "clip": _PER_IMAGE,
    "regions": _PER_IMAGE,
    "patches": _PER_IMAGE,
    "vlm": _PER_IMAGE,
    "descriptions": _PER_IMAGE,
    "image_concepts": _PER_IMAGE,
    "caption_clip": _PER_CAPTION,
    "concepts": (
        "SELECT m.concept_id, (SELECT count(*) FROM image_concepts c WHERE c.concept_id = m.concept_id) AS size, "
        "m.keywords, coalesce((SELECT list(i.image_id ORDER BY list_position(m.exemplars, i.key)) "
        "FROM (SELECT key, min(image_id) AS image_id FROM images GROUP BY key) i "
        "JOIN (SELECT unnest(m.exemplars) AS key) USING (key)), []) AS exemplars "
        "FROM {concept_model} m ORDER BY m.concept_id"
    ),
}
BUILT_IN_VIEWS = (*_VIEWS, "runs", "curves", *EVALUATION_TABLES)
_RUN_COLUMNS = {
    "run": "VARCHAR",
    "model": "VARCHAR",
    "snapshot": "INTEGER",
    "preset": "VARCHAR",
    "state": "VARCHAR",
    "error": "VARCHAR",
    "caveat": "VARCHAR",
    "best": "JSON",
    "settings": "JSON",
    "features": "JSON",
    "parent": "VARCHAR",
    "created": "VARCHAR",
    "condition": "VARCHAR",
    "cleaning": "VARCHAR",
}
_SQL_TYPES = {"string": "VARCHAR", "int32": "INTEGER", "int64": "BIGINT", "large_binary": "BLOB"}


def views_sql(snapshot: Snapshot, runs: Sequence[Run]) -> str:
    """`views.sql`, whose paths start from the store's folder so that the store can be moved."""
    statements = [create_view(name, query) + ";\n" for name, query in views(snapshot, runs).items()]
    header = f"-- Snapshot {snapshot.number}. In this folder, run: duckdb -init views.sql\n"
    return header + "".join(statements)


def create_view(name: str, query: str) -> str:
    quoted = name.replace('"', '""')
    return f'CREATE OR REPLACE VIEW "{quoted}" AS {query}'


def views(snapshot: Snapshot, runs: Sequence[Run], prefix: str = "") -> dict[str, str]:
    """Each view's query, in an order in which they can be created. `prefix` goes before every path."""

    def listed(paths: Sequence[str]) -> str:
        quoted = (glob.escape(prefix + path).replace("'", "''") for path in paths)
        return "[" + ", ".join(f"'{path}'" for path in quoted) + "]"

    def scan(kind: str, paths: Sequence[str], options: str = "") -> str:
        if paths:
            return f"read_parquet({listed(paths)}, hive_partitioning = false{options})"
        return _empty({field.name: _sql_type(field.type) for field in SCHEMAS[kind]})

    tables = {kind: scan(kind, []) for kind in SCHEMAS}
    templates, keyed_by = dict(_VIEWS), {}
    for name, table in snapshot.tables.items():
        if table.kind not in SCHEMAS:  # a user's stage, whose columns only its shards know
            if not table.shards:
                continue
            templates[name] = _PER_CAPTION if table.rows_of == "captions" else _PER_IMAGE
        elif table.kind in _VIEWS:
            templates[name] = _VIEWS[table.kind]
        tables[name] = scan(table.kind, [shard.path for shard in table.shards])
        keyed_by[name] = table.keyed_by
    queries = {
        name: template.format_map(tables | {"this": tables.get(name), "keyed_by": keyed_by.get(name, "key")})
        for name, template in templates.items()
    }

    records = listed([f"runs/{run.name}/run.json" for run in runs])
    read_runs = f"read_json({records}, columns = {_RUN_COLUMNS}, hive_partitioning = false)"
    queries["runs"] = f"SELECT * FROM {read_runs if runs else _empty(_RUN_COLUMNS)}"
    curves = [f"runs/{run.name}/curves.parquet" for run in runs if run.folder.exists("curves.parquet")]
    queries["curves"] = f"SELECT * FROM {scan('curves', curves)}"
    evaluations = [f"runs/{run.name}/evaluations/{name}" for run in runs for name in run.evaluations()]
    for kind in EVALUATION_TABLES:
        # Each evaluation has the columns of the release that made it.
        found = scan(kind, [f"{folder}/{kind}.parquet" for folder in evaluations], ", union_by_name = true")
        queries[kind] = f"SELECT * FROM {scan(kind, [])} UNION ALL BY NAME SELECT * FROM {found}"
    return queries


def _empty(columns: dict[str, str]) -> str:
    nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in columns.items())
    return f"(SELECT {nulls} WHERE false)"


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return _sql_type(kind.value_type) + "[]"
    return _SQL_TYPES.get(str(kind), str(kind).upper())
