"""DuckDB over a store."""

import re

import duckdb
import pyarrow as pa

from .errors import DataError
from .store import Store
from .views import create_view, views


def connect(store: Store, snapshot: int | str | None = None, only_for: str | None = None) -> duckdb.DuckDBPyConnection:
    """A connection with the store's views. With `only_for`, just those that this SQL can mean."""
    # DuckDB would fetch extensions from the network on first use.
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    if not store.root.local:
        connection.register_filesystem(store.root.filesystem)
    queries = views(store.snapshot(snapshot), store.runs(), store.root.url + "/")
    wanted = set(queries)
    if only_for is not None and not re.search(r"(?i)\b(show|pragma|information_schema|duckdb_\w+)\b", only_for):
        wanted &= set(re.findall(r"\w+", only_for.lower()))
        wanted |= {"images", "image_concepts"} if "concepts" in wanted else set()
    for name, query in queries.items():
        if name in wanted:
            try:
                connection.execute(create_view(name, query))
            except duckdb.Error as error:
                raise DataError(
                    f"The view {name} cannot be read: {str(error).splitlines()[0]}. "
                    "`capmill status --verify` names what is damaged"
                ) from None
    return connection


def query(store: Store, sql: str, parameters: object = None, snapshot: int | str | None = None) -> pa.Table:
    with connect(store, snapshot, only_for=sql) as connection:
        try:
            result = connection.sql(sql, params=parameters)
            return pa.table({}) if result is None else result.to_arrow_table()
        except duckdb.CatalogException as error:
            names = ", ".join(views(store.snapshot(snapshot), []))
            raise DataError(f"{str(error).splitlines()[0]} The views are: {names}") from None
        except duckdb.Error as error:
            raise DataError(str(error).split("\n\n")[0]) from None
