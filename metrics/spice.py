"""SPICE (Anderson et al., 2016), through the official program."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .corpus import Corpus
from .errors import MetricError
from .java import find_jar, find_java, java_version, run_java

JAVA_VERSIONS = range(8, 14)
START_SECONDS, CAPTION_SECONDS = 600, 3


def spice_classpath() -> list[Path]:
    """SPICE and CoreNLP. Java is checked first, so that nothing is downloaded in vain."""
    from .corenlp import corenlp_jars

    program = find_jar("SPICE", "spice/spice-1.0.jar")
    version = java_version("SPICE")
    if version not in JAVA_VERSIONS:
        raise MetricError(
            f"SPICE needs Java {JAVA_VERSIONS[0]} to {JAVA_VERSIONS[-1]}, but {find_java('SPICE')} is Java "
            f"{version}. Install Java 11 and set CAPMILL_JAVA to its bin/java."
        )
    return [program, *corenlp_jars(program.parent / "lib")]


def spice(corpus: Corpus) -> np.ndarray:
    """Each candidate's F-score over all scene-graph tuples."""
    items = [{"image_id": i, "test": test, "refs": refs} for i, (test, refs) in enumerate(corpus.items())]
    # The program's manifest brings in its other libraries.
    classpath = os.pathsep.join(map(str, spice_classpath()))
    with TemporaryDirectory(prefix="capmill-spice-") as folder:
        request, answer = Path(folder, "captions.json"), Path(folder, "scores.json")
        request.write_text(json.dumps(items), encoding="ascii")
        program = ["-Xmx8G", "-cp", classpath, "edu.anu.spice.SpiceScorer"]
        arguments = [*program, str(request), "-out", str(answer), "-subset", "-silent"]
        run_java("SPICE", arguments, "", START_SECONDS + CAPTION_SECONDS * len(items))
        return _read_scores(answer, len(items))


def _read_scores(path: Path, count: int) -> np.ndarray:
    try:
        scores = {item["image_id"]: item["scores"]["All"]["f"] for item in json.loads(path.read_bytes())}
        return np.array([float(scores[index]) for index in range(count)])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MetricError(
            f"SPICE ended without a score for each of {count} captions ({error!r}). "
            "Check that the jars are those of CoreNLP 3.6.0."
        ) from error
