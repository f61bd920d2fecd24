"""The scoring tokeniser."""

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"\w+(?=n't)|n't|'s\b|\w+(?:[-/]\w+)*|[&$%#]")


def tokenize(captions: Iterable[str]) -> list[str]:
    """Each caption as lower-case tokens separated by spaces, without punctuation."""
    return [" ".join(_TOKEN.findall(caption.lower())) for caption in captions]
