"""The one config system: frozen dataclasses, changed by dotted keys."""

import dataclasses
import difflib
import json
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..storage.errors import DataError

# A store remembers its settings, so those that can name a file are made absolute.
_PATHS = {"images", "splits", "weights", "pretrained", "config", "folder", "vlm.model"}


def to_dict(settings: Any) -> dict[str, Any]:
    """As JSON gives it back: lists for tuples."""
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def from_dict[Settings](kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        given = "" if isinstance(first["input"], dict) else f" is {first['input']!r}"
        message = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise DataError(f"The setting {key}{given}: {message}".replace("setting : ", "settings: ")) from None


def override[Settings](settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """`changes` may be nested or dotted, and its values typed or text from a command line."""
    values = to_dict(settings)
    for key, value in flatten(changes):
        *sections, last = key.split(".")
        place = values
        expected = _type_at(type(settings), key)
        for section in sections:
            place[section] = place.get(section) or {}
            place = place[section]
        place[last] = _read(value, expected, last in _PATHS or key in _PATHS)
    return from_dict(type(settings), values)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = dict(flatten(old)), dict(flatten(new))
    return [f"{key}: {before.get(key)} to {value}" for key, value in after.items() if before.get(key) != value]


def _read(value: Any, expected: Any, is_path: bool) -> Any:
    if type(value) is int and _required(expected) is str:
        value = str(value)
    if isinstance(value, str):
        if type(None) in typing.get_args(expected) and value.lower() in ("none", "null", ""):
            return None
        if typing.get_origin(_required(expected)) is tuple:
            parts = [part.strip(" \"'") for part in value.strip("[]").split(",") if part.strip()]
            return _read(parts, expected, is_path)
        if is_path and _required(expected) is str and value:
            with suppress(OSError):
                return str(Path(value).expanduser().resolve(strict=True))
    return [_read(part, str, is_path) for part in value] if isinstance(value, list | tuple) else value


def _required(kind: Any) -> Any:
    is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
    return next(part for part in typing.get_args(kind) if part is not type(None)) if is_union else kind


def _type_at(root: Any, key: str) -> Any:
    kind = root
    for part in key.split("."):
        kind = _required(kind)
        if typing.get_origin(kind) is dict:
            kind = typing.get_args(kind)[1]
        elif dataclasses.is_dataclass(kind) and part in (fields := typing.get_type_hints(kind)):
            kind = fields[part]
        else:
            known = list(_keys(root))
            same_end = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = difflib.get_close_matches(key, same_end or known, 1, 0)[0]
            raise DataError(f"There is no setting {key}. The nearest is {nearest}")
    return kind


def _keys(kind: Any, prefix: str = "") -> Iterator[str]:
    for name, field in typing.get_type_hints(kind).items():
        field = _required(field)
        if typing.get_origin(field) is dict:
            name, field = f"{name}.NAME", typing.get_args(field)[1]
        yield from _keys(field, f"{prefix}{name}.") if dataclasses.is_dataclass(field) else [prefix + name]
