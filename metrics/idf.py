"""A fixed IDF for CIDEr, so that a score does not depend on which other images are scored with it."""

import hashlib
from collections.abc import Sequence

from .cider import DocumentFrequencies
from .corpus import prepare_references
from .ngrams import count_ngrams
from .sentences import Runs, Vocabulary


class Idf:
    """Document frequencies fitted on `references`, the captions of each image of a corpus."""

    def __init__(self, references: Sequence[Sequence[str]], *, tokenized: bool = False) -> None:
        lines, groups = prepare_references(references, tokenized)
        vocabulary = Vocabulary({})
        self.frequencies = DocumentFrequencies(count_ngrams(vocabulary.encode(lines)), groups)
        self.words = dict(vocabulary.ids)
        self.digest = digest_references(lines, groups)


def digest_references(lines: Sequence[str], groups: Runs) -> str:
    """Eight hex digits that identify tokenised references, in whatever order images and captions come."""
    stops = groups.starts + groups.lengths
    images = ("\n".join(sorted(lines[a:b])) for a, b in zip(groups.starts.tolist(), stops.tolist(), strict=True))
    return hashlib.sha256("\n\n".join(sorted(images)).encode(errors="replace")).hexdigest()[:8]
