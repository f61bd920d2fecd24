"""Content keys: the same bytes, text or settings always have the same name."""

import hashlib
import json
from typing import Any


def key_of(content: bytes | memoryview | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:32]


def fingerprint(value: Any) -> str:
    """Names anything that JSON can hold."""
    return key_of(json.dumps(value, sort_keys=True))[:16]


def fraction(key: str) -> float:
    """A key as a number from 0 to 1, evenly spread."""
    return int(key[:8], 16) / 16**8
