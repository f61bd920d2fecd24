"""References for scoring, from any dataset that a build can read."""

from pathlib import Path

from ...metrics import References, read_references


def read_any_references(path: Path) -> References:
    return read_references(path)
