"""What the cells of a table say: a name, or captions as text, lists, objects or a conversation."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

# VizWiz flags stock phrases and spam, and Label Studio the tasks that were skipped.
FLAGS = ("is_precanned", "is_rejected", "was_cancelled")
# Where an object keeps its text, or the way to it. Of two, the earlier wins.
_TEXT_KEYS = ("raw", "caption", "captions", "text", "sentence", "description", "value", "content", "result")
_ANSWERERS = ("gpt", "assistant", "model")
_DEEPEST = 8
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING})[\s,]*)*\]")
_OBJECT = re.compile(r"""(\[\s*)?\{\s*["']""")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """`File Name`, `file_name` and `FileName` are one."""
    return re.sub(r"[\W_]", "", name.casefold())


def as_text(value: Any) -> str | None:
    """Empty for an empty cell, and None for a date, an error or a structure."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).removesuffix(".0") if isinstance(value, int | float) else None


def as_name(value: Any) -> str | None:
    """A picture's name may be the only one of a list, or the path of an object."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return as_text(value.get("path", value) if isinstance(value, dict) else value)


def is_set(flag: Any) -> bool:
    return bool(flag) and str(flag).strip().lower() in ("true", "1", "1.0")


@dataclass(slots=True)
class Captions:
    """The captions of one row, and an account of what in their place was left out."""

    texts: list[str] = field(default_factory=list)
    flagged: int = 0
    fault: str = ""

    def take(self, value: Any, depth: int = 0) -> None:
        if isinstance(value, str) and depth == 0:
            value = _unpacked(value.strip())
        if isinstance(value, list) and depth < _DEEPEST:
            self._take_list(value, depth + 1)
        elif isinstance(value, dict) and depth < _DEEPEST:
            self._take_object(value, depth + 1)
        elif (text := as_text(value)) is None:
            self.fault = "a caption is not text"
        elif text:
            self.texts.append(text)

    def _take_list(self, values: list[Any], depth: int) -> None:
        if values and all(isinstance(turn, dict) and ("from" in turn or "role" in turn) for turn in values):
            values = [turn for turn in values if str(turn.get("from") or turn.get("role")).lower() in _ANSWERERS]
            if len(values) > 1:
                self.fault = "the conversation has several answers: choose the caption with source.query"
                return
        for value in values:
            self.take(value, depth)

    def _take_object(self, value: dict[str, Any], depth: int) -> None:
        inner = next((value[key] for key in _TEXT_KEYS if value.get(key)), None)
        if any(is_set(value.get(flag)) for flag in FLAGS):
            self.flagged += 1
        elif isinstance(inner, str):
            self.texts.append(inner)  # to the letter, as COCO's own files are read
        elif inner is not None:
            self.take(inner, depth)
        elif isinstance(value.get("tokens"), list):
            self.take(" ".join(map(str, value["tokens"])), depth)
        elif value.keys().isdisjoint(_TEXT_KEYS):
            self.fault = "a caption is not text"


def _unpacked(text: str) -> Any:
    """A list or an object that JSON, Python or NumPy wrote into a cell. Any other text stays as it is."""
    if not text.startswith(("[", "{")):
        return text
    is_list = _LIST.fullmatch(text)
    if is_list or _OBJECT.match(text):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, TypeError, SyntaxError, MemoryError), warnings.catch_warnings(action="ignore"):
            return list(map(ast.literal_eval, re.findall(_STRING, text))) if is_list else ast.literal_eval(text)
    return text
