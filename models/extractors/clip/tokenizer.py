"""A CLIP model's tokeniser, which also says how much of a text the model reads."""

import html
import string
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import ftfy
import regex
import tokenizers

from ...cache import remembered
from ...errors import ModelError
from ...weights import cause_of, hub_file
from .catalogue import CONFIG, HUB, LIBRARIES, Checkpoint, read_config

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Tokenizer(Protocol):
    length: int  # the most tokens that the model reads

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, cut to that length."""
        ...

    def cuts(self, texts: Sequence[str]) -> list[bool]:
        """Whether each text is longer, so that the model never sees its end."""
        ...


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    if checkpoint.name.startswith(HUB):
        text_tower = read_config(checkpoint.path.parent / CONFIG)["model_cfg"].get("text_cfg", {})
        repository = checkpoint.name.removeprefix(HUB)
        if "SigLIP2" in repository and text_tower.get("hf_tokenizer_name") == repository:
            file = hub_file(repository, "tokenizer.json", revision=checkpoint.revision).path
            return Siglip2Tokenizer(file, text_tower["context_length"])
    table = remembered(byte_pairs, checkpoint, libraries=(*LIBRARIES, "tokenizers"))
    return BytePairTokenizer(**table) if table else StockTokenizer(checkpoint)


class StockTokenizer:
    """Whichever open_clip gives the model. It pads every text to the full length."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        import open_clip

        name = checkpoint.name if checkpoint.in_folder else checkpoint.name.replace("/", "-")
        try:
            self.tokenize: Any = open_clip.get_tokenizer(name)
            self.length = self.tokenize(["a"]).shape[1]
        except Exception as error:  # of the hub's client, transformers, sentencepiece or tiktoken
            raise ModelError(
                f"The tokeniser of {checkpoint.name} cannot be loaded ({cause_of(error)}). Choose another clip.model. "
                "To use only this model's pictures, name it as patches.model"
            ) from error

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenize(list(texts)).tolist()

    def cuts(self, texts: Sequence[str]) -> list[bool]:
        """Given room for more, a text that fits gains only padding, which repeats."""
        rows = self.tokenize(list(texts), context_length=self.length + 2).tolist() if texts else []
        padding = self.tokenize([""], context_length=self.length + 2)[0, -1].item()
        return [row[self.length :] != [padding, padding] for row in rows]


class Siglip2Tokenizer:
    """From the model's own file. open_clip's would import transformers, which takes longer than a caption does."""

    def __init__(self, file: Path, length: int) -> None:
        self.encoder = _read_tokenizer(file)
        self.length = length

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*words[: self.length - 1], end] for *words, end in map(self._encode, texts)]

    def cuts(self, texts: Sequence[str]) -> list[bool]:
        return [len(self._encode(text)) > self.length for text in texts]

    def _encode(self, text: str) -> list[int]:
        """The model learnt from lower-case text without punctuation. The last token is the end token."""
        words = _repaired(text).replace("_", " ").translate(_NO_PUNCTUATION).lower().split()
        return self.encoder.encode(" ".join(words)).ids


@cache
def _read_tokenizer(file: Path) -> tokenizers.Tokenizer:
    encoder = tokenizers.Tokenizer.from_file(str(file))
    encoder.no_padding()
    encoder.no_truncation()
    return encoder


class BytePairTokenizer:
    """OpenAI's tokeniser, from open_clip's tables. It needs no import of open_clip, and pads nothing."""

    def __init__(self, encoder: str, pattern: str, start: int, end: int, length: int) -> None:
        self.encoder = tokenizers.Tokenizer.from_str(encoder)
        self.pattern = regex.compile(pattern, regex.IGNORECASE)
        self.start = start
        self.end = end
        self.length = length

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        return [[self.start, *self._encode(text)[: self.length - 2], self.end] for text in texts]

    def cuts(self, texts: Sequence[str]) -> list[bool]:
        room = self.length - 2
        # Plain ASCII gives at most a token a character, so most captions need no encoding.
        return [not (len(text) <= room and _is_plain(text)) and len(self._encode(text)) > room for text in texts]

    def _encode(self, text: str) -> list[int]:
        words = self.pattern.findall(" ".join(_repaired(text).split()).lower())
        return self.encoder.encode(words, is_pretokenized=True).ids


def _repaired(text: str) -> str:
    return text if _is_plain(text) else html.unescape(html.unescape(ftfy.fix_text(text)))


def _is_plain(text: str) -> bool:
    """Whether it surely has nothing to repair or unescape."""
    return text.isascii() and text.isprintable() and "&" not in text


def byte_pairs(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The arguments of a `BytePairTokenizer`, if the model uses OpenAI's tokeniser as it is."""
    import open_clip

    stock = StockTokenizer(checkpoint).tokenize
    if type(stock) is not open_clip.SimpleTokenizer or stock.reduction_fn:
        return None
    usual = open_clip.SimpleTokenizer()
    if stock.clean_fn is not usual.clean_fn or stock.encoder != usual.encoder:
        return None
    merges = sorted(stock.bpe_ranks, key=stock.bpe_ranks.__getitem__)
    encoder = tokenizers.Tokenizer(tokenizers.models.BPE(stock.encoder, merges, end_of_word_suffix="</w>"))
    encoder.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    encoder.add_special_tokens([stock.decoder[token] for token in stock.all_special_ids])
    return {
        "encoder": encoder.to_str(),
        "pattern": stock.pat.pattern,
        "start": stock.sot_token_id,
        "end": stock.eot_token_id,
        "length": stock.context_length,
    }
