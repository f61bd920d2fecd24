"""`source.query`: a table that DuckDB makes from the source's files, of which it can see no others."""

import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import IO, Any

import duckdb
import fsspec

from ..errors import DataError, UnreachableError
from .columns import Columns, Sheet
from .files import Files
from .settings import SourceSettings

_PREFIX = "source://"
_COMMENT_OR_QUOTED = re.compile(r"""--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*\"""", re.DOTALL)
_PATTERN = re.compile(r".*\*.*\w.*|.*\w.*/\*+")
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,  # so that the rows come in the same order every time
}
_LOCKS = (
    "enable_progress_bar = false",
    "python_enable_replacements = false",
    f"allowed_directories = ['{_PREFIX}']",
    "enable_external_access = false",
    "disabled_filesystems = 'LocalFileSystem'",
    "lock_configuration = true",
)


def sheets(files: Files, path: str, settings: SourceSettings) -> Iterator[Sheet]:
    filesystem = _SourceFiles(files)
    with duckdb.connect(config=_CONFIG) as connection:
        connection.register_filesystem(filesystem)
        for lock in _LOCKS:
            connection.execute(f"SET {lock}")
        try:
            statements = connection.extract_statements(_anchored(settings.query or "", files))
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise DataError(
                    "source.query must be one SELECT, such as: SELECT a AS image, b AS caption FROM 'c.csv'"
                )
            table = connection.sql(statements[0].query).to_arrow_table()
        except duckdb.Error as error:
            raise filesystem.failure or _explained(error, files) from None
    columns = Columns.among(table.column_names, settings)
    if not columns.complete:
        raise DataError(
            f"source.query gives the columns {', '.join(table.column_names)}. "
            "It must give image and caption: name them with AS"
        )
    rows = zip(*(map(_unanchored, column.to_pylist()) for column in table.columns), strict=True)
    yield Sheet(table.column_names, enumerate(rows, 1), columns, "row")


def _anchored(sql: str, files: Files) -> str:
    """DuckDB would look for `'captions.csv'` on the disk, so the names of the source's files get our prefix."""

    def anchor(quoted: re.Match[str]) -> str:
        quote = quoted[0][0]
        name = quoted[0][1:-1].removeprefix("./").removeprefix(f"{files.root}/")
        plain = name.replace(quote * 2, quote)
        is_pattern = _PATTERN.fullmatch(plain) and any(fnmatchcase(p, plain.replace("**/", "*")) for p in files.stats)
        is_file = plain in files.others and "." in plain
        return f"{quote}{_PREFIX}{name}{quote}" if quote in "'\"" and (is_file or is_pattern) else quoted[0]

    return _COMMENT_OR_QUOTED.sub(anchor, sql)


def _unanchored(value: Any) -> Any:
    return value.removeprefix(_PREFIX) if isinstance(value, str) else value


def _explained(error: duckdb.Error, files: Files) -> DataError:
    cause = " ".join(str(error).split("\n\n")[0].replace(_PREFIX, "").split())
    if isinstance(error, duckdb.PermissionException):
        return DataError(
            f"source.query can read only the files in {files.root}, named from there, such as "
            f"{', '.join(map(repr, files.others[:3]))}. DuckDB says: {cause}"
        )
    return DataError(f"source.query failed: {cause}")


class _SourceFiles(fsspec.AbstractFileSystem):
    """The listed files, for reading alone."""

    protocol = _PREFIX.removesuffix("://")
    cachable = False

    def __init__(self, files: Files) -> None:
        super().__init__()
        self.files = files
        self.failure: Exception | None = None  # DuckDB would turn it into an error of its own

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        name = str(self._strip_protocol(path))
        if name not in self.files.stats:
            raise FileNotFoundError(name)
        return {"name": name, "size": self.files.stats[name].size, "type": "file"}

    def find(self, path: str, *_: Any, **__: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        """All that fsspec's `glob` needs."""
        return {name: self.info(name) for name in self.files.pictures + self.files.others}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> IO[bytes]:  # pyright: ignore
        if mode != "rb":
            raise PermissionError("source.query writes nothing")
        try:
            with self.files.reading(self.info(path)["name"]):
                return self.files.root.open(path) if self.files.root.local else io.BytesIO(self.files.content(path))
        except (DataError, UnreachableError) as error:
            self.failure = error
            raise
