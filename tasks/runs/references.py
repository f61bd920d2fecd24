"""References for scoring, from any dataset that a build can read."""

from contextlib import suppress
from pathlib import Path

from ...metrics.coco import OtherFormatError, References, read_reference_file


def read_any_references(path: Path) -> References:
    """COCO's and Karpathy's files are read directly, which is much quicker than loading a build's readers."""
    if not path.is_dir() and (path.suffix.lower() == ".json" or not path.is_file()):
        with suppress(OtherFormatError):
            return read_reference_file(path)
    from ...storage.sources.references import read_references

    rows, notes = read_references(path)
    captions = [(row.image_id, row.caption) for row in rows]
    return References(list(captions), {row.image_id: row.file_name for row in rows}, notes)
