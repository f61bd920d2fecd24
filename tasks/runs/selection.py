"""`--where`: the captions that an SQL condition chooses. It can only narrow a split."""

import re
from typing import TYPE_CHECKING

import pyarrow as pa

from ...storage.errors import DataError
from ...storage.examples import Examples
from ...storage.runs import Run
from ...storage.shards import among
from ...storage.snapshots import Snapshot
from ...storage.store import Store
from ...training.data import split_for_training

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

type Selection = pa.ChunkedArray  # of caption ids
_FEWEST_IMAGES = 4
_IDS = {"images": "image_id", "captions": "caption_id"}


def select(store: Store, snapshot: Snapshot, condition: str) -> Selection:
    """The condition sees a row for each caption, with the columns of its picture in the other views."""
    import duckdb

    from ...storage.sql import connect

    words = set(re.findall(r"\w+", condition.lower()))
    joinable = {
        name: _IDS[table.rows_of]
        for name, table in snapshot.tables.items()
        if table.rows_of and table.shards and table.kind not in ("tokens", "tags")  # `captions` shows those two
    }
    with connect(store, snapshot.number, only_for=" ".join(["images", "captions", *joinable, *words])) as connection:
        connection.execute("SET allowed_directories = ?", [[store.root.url + "/"]])
        connection.execute("SET enable_external_access = false")
        connection.execute("SET lock_configuration = true")
        wanted = [name for name in joinable if _is_meant(connection, name, words)]
        joins = "".join(f' LEFT JOIN "{name}" USING ({joinable[name]})' for name in wanted)
        try:
            # Parsed as one expression and written out again, so that it cannot be a statement.
            expression = duckdb.SQLExpression(condition)
            query = f"SELECT caption_id FROM captions JOIN images USING (image_id){joins} WHERE {expression}"
            return connection.sql(query).to_arrow_table()["caption_id"].cast(pa.string())
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise DataError(f'--where takes one SQL condition over the views, such as "width > 300". {cause}') from None


def _is_meant(connection: "DuckDBPyConnection", view: str, words: set[str]) -> bool:
    # `caption` is a column of `descriptions`, and a likely slip for `raw`.
    columns = set(connection.sql(f'FROM "{view}"').columns) - {*_IDS.values(), "caption"}
    return view in words or not words.isdisjoint(map(str.lower, columns))


def training_examples(
    store: Store, snapshot: Snapshot, validation_images: int, selection: Selection | None
) -> tuple[Examples, Examples]:
    """Train keeps the chosen captions. Validation stays whole, so that runs of different conditions compare."""
    train, validation = split_for_training(store, snapshot, validation_images)
    if selection is None:
        return train, validation
    chosen = Examples.of(train.images, train.captions.filter(among("caption_id", selection)))
    if len(chosen) < _FEWEST_IMAGES:
        raise DataError(
            f"--where leaves {len(chosen)} of the {len(train):,} train images, and training needs {_FEWEST_IMAGES} "
            "or more. It chooses among train alone, never val or test"
        )
    return chosen, validation


def pictures_with(examples: Examples, selection: Selection) -> Examples:
    """The pictures that have a chosen caption, each with all its captions."""
    owners = examples.captions.filter(among("caption_id", selection))["image_id"]
    return Examples.of(examples.images.filter(among("image_id", owners)), examples.captions)


def pin_selection(run: Run, train: Examples) -> None:
    """A resumed run then has the same captions, even if its condition is random or reads other runs."""
    run.save_table("selection", train.captions.select(["caption_id"]))


def pinned_selection(run: Run) -> Selection | None:
    return run.table("selection")["caption_id"] if run.record().condition else None
