"""Caption files as text, lines and JSON. A failure names the file, the line and the cause."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DataError
from ..folder import Folder

_REMEDY = "Save it as UTF-8, or name its encoding, as in --set source.encoding=cp1252 or source.encoding=utf-16"


def read_text(folder: Folder, path: str, encoding: str) -> str:
    try:
        return decode(folder.read(path), folder.path(path), encoding)
    except PermissionError as error:
        raise DataError(f"{folder.path(path)} cannot be read: {error.strerror}") from None


def decode(content: bytes, path: str, encoding: str) -> str:
    """Every line ends in a line feed, however it was saved."""
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}, is not {encoding.removesuffix('-sig')} text. {_REMEDY}") from None
    if (zero := text.find("\0")) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise DataError(f"{path}, line {line}, holds a NUL character, as UTF-16 and damaged files do. {_REMEDY}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        raise DataError(
            f"{path}, line {first_line + error.lineno - 1}, is not JSON: {error.msg.removesuffix(' at')} at column "
            f"{error.colno}. {'Was the file cut short?' if cut else 'Mend it there'}"
        ) from None
    except (RecursionError, ValueError):
        raise DataError(f"{path}, line {first_line}, holds JSON nested too deeply, or too long a number") from None


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that hold something. `str.splitlines` would also break at separators inside a caption."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]


@contextmanager
def expecting(path: str, layout: str, needs: str) -> Iterator[None]:
    """Explains the errors of walking through JSON that has another shape."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is not {layout} ({type(error).__name__}: {error}). It needs {needs}") from None
