"""Tags from Stanza, in any language that it has a model for."""

import pickle
from itertools import batched
from pathlib import Path
from typing import Any

from ..device import Hardware
from ..errors import ModelError
from ..weights import local_weights
from .stanza_files import converted_copy

# The table of Petrov, Das and McDonald for the Penn Treebank's tags.
_PENN = {
    "NOUN": "NN NNS NNP NNPS",
    "VERB": "MD VB VBD VBG VBN VBP VBZ",
    "ADJ": "JJ JJR JJS",
    "ADV": "RB RBR RBS WRB",
    "PRON": "PRP PRP$ WP WP$",
    "DET": "DT EX PDT WDT",
    "ADP": "IN",
    "NUM": "CD",
    "CONJ": "CC",
    "PRT": "POS RP TO",
    ".": "# $ '' `` , . : -LRB- -RRB-",
    "X": "FW LS SYM UH",
}
# Universal Dependencies' 17. Subordinators are conjunctions, as in Petrov's tables for other languages.
_DEPENDENCIES = {
    "NOUN": "NOUN PROPN",
    "VERB": "VERB AUX",
    "CONJ": "CCONJ SCONJ",
    "PRT": "PART",
    ".": "PUNCT",
    **{tag: tag for tag in ("ADJ", "ADV", "PRON", "DET", "ADP", "NUM")},
}
_FROM_PENN, _FROM_DEPENDENCIES = (
    {name: tag for tag, names in table.items() for name in names.split()} for table in (_PENN, _DEPENDENCIES)
)
# Stanza makes an object for every word, so a call's size bounds the memory.
_SENTENCES_A_CALL = 2000


class StanzaTagger:
    """`folder` holds Stanza's `resources.json` and models. Without one they come from its hub, once."""

    def __init__(self, language: str, folder: Path | None, hardware: Hardware) -> None:
        self.pipeline, model_file = _load(language, folder, hardware)
        self.revision = local_weights(model_file).revision
        self.english = self.pipeline.processors["pos"].config["lang"] == "en"

    def __call__(self, sentences: list[list[str]]) -> list[list[str]]:
        # Stanza refuses an empty sentence, and pads each batch to its longest, in the order given.
        order = sorted((n for n, words in enumerate(sentences) if words), key=lambda n: len(sentences[n]))
        tags: list[list[str]] = [[] for _ in sentences]
        for batch in batched(order, _SENTENCES_A_CALL):
            document = self.pipeline([sentences[n] for n in batch])
            for n, sentence in zip(batch, document.sentences, strict=True):
                tags[n] = [universal_tag(word.xpos if self.english else None, word.upos) for word in sentence.words]
        return tags


def universal_tag(penn: str | None, dependencies: str) -> str:
    """Penn tags newer than Petrov's table, such as HYPH, go by the word's Universal Dependencies tag."""
    return _FROM_PENN.get(penn or "") or _FROM_DEPENDENCIES.get(dependencies, "X")


def _load(language: str, folder: Path | None, hardware: Hardware) -> tuple[Any, Path]:
    """The pipeline, and the tagger's file as Stanza gave it."""
    try:
        import stanza
        from stanza.resources.common import DEFAULT_MODEL_DIR
    except ImportError:
        raise ModelError("The Stanza tagger needs stanza, which is not installed. Run: pip install stanza") from None

    def pipeline_from(models: Path, download_method: Any) -> Any:
        return stanza.Pipeline(
            language,
            dir=str(models),
            download_method=download_method,
            processors="tokenize,pos",
            tokenize_pretokenized=True,
            device=str(hardware.device),
            logging_level="CRITICAL",
        )

    home = folder or Path(DEFAULT_MODEL_DIR)
    try:
        try:
            pipeline = pipeline_from(home, None if folder else "reuse_resources")
        except pickle.UnpicklingError:  # The files are here by now, but this PyTorch refuses their format.
            pipeline = pipeline_from(converted_copy(home, language), None)
        if "pos" not in pipeline.processors:
            raise ValueError("this language has no part-of-speech model")
    except Exception as error:  # Stanza raises its own errors, and those of its HTTP library and of torch
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"Stanza's tagger for {language!r} could not be loaded from {folder or 'its hub'} ({cause}). "
            f"Check the language, or name a folder filled by stanza.download({language!r}, model_dir=FOLDER)"
        ) from error
    loaded_file = Path(pipeline.processors["pos"].config["model_path"])
    return pipeline, home / loaded_file.relative_to(pipeline.dir)
