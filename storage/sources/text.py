"""Caption files as text, lines and JSON. A failure names the file, the line and the cause."""

import codecs
import json
import math
import re
from typing import Any

from ..errors import DataError

_REMEDY = "Save it as UTF-8, or name its encoding, as in --set source.encoding=cp1252"
_SPACE = re.compile(r"\s*")
_JSON = json.JSONDecoder(strict=False)  # people type line breaks inside strings


def decode(content: bytes, path: str, encoding: str) -> str:
    """UTF-8, UTF-16 with its byte-order mark, or else `encoding`. Every line ends in a line feed."""
    text = content.decode() if content.isascii() and b"\0" not in content else _decoded(content, path, encoding)
    if (zero := text.find("\0")) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise DataError(
            f"{path}, line {line}, holds a NUL character, as damaged files do, and UTF-16 with no byte-order mark. "
            "Save it as UTF-8, or name its encoding, as in --set source.encoding=utf-16-le"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decoded(content: bytes, path: str, encoding: str) -> str:
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import iana_name

    named = iana_name(codecs.lookup(encoding).name.removesuffix("-sig"), strict=False)
    choices = [named] if named.startswith(("utf_16", "utf_32")) and b"\0" in content else ["utf_8", "utf_16", named]
    # No text is too odd to be a caption, and a Unicode reading that fits is never a matter of chance.
    matches = from_bytes(content, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False)
    fitting = {name: match for match in matches for name in match.could_be_from_charset}
    try:
        best = next((name for name in choices if name in fitting), None)
        return str(fitting[best]) if best else content.decode(named)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {line}, is not {encoding.removesuffix('-sig')} text. {_REMEDY}") from None


def json_values(text: str, path: str) -> list[tuple[int, Any]]:
    """Each value with its line: one for a JSON document, and many for JSON Lines."""
    values = []
    line = 1
    start = end = 0
    try:
        while (following := _SPACE.match(text, end).end()) < len(text):  # pyright: ignore[reportOptionalMemberAccess]
            line += text.count("\n", start, following)
            start = following
            value, end = _JSON.raw_decode(text, start)
            values.append((line, value))
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        raise DataError(
            f"{path}, line {error.lineno}, is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}. "
            f"{'Was the file cut short?' if cut else 'Mend it there'}"
        ) from None
    except (RecursionError, ValueError):
        raise DataError(f"{path}, line {line}, holds JSON nested too deeply, or too long a number") from None
    return values


def parse_json(text: str, path: str) -> Any:
    values = json_values(text, path)
    if len(values) != 1:
        raise DataError(f"{path} holds {len(values):,} JSON values, and should hold one")
    return values[0][1]


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that hold something. `str.splitlines` would also break at separators inside a caption."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]
