"""From one system's captions of a split to all the figures that an evaluation keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ... import metrics
from ...models import text
from ...models.taggers import HANTA_MODELS
from ...storage.features import MissingFeaturesError, read_vectors
from ..build.step import ComputeSettings, load_once
from ..stages.clip import ClipImages
from .family import Written
from .floors import FLOORS, floor_captions
from .stored import Split

FEWEST_FOR_INTERVAL = 5
_IMAGES_FOR_IDF = 5000
_COLUMNS = {"CIDEr": "cider", "BLEU-4": "bleu_4", "ROUGE-L": "rouge_l", "METEOR": "meteor", "SPICE": "spice"}
_OF_TRAIN = ("novel_share", "vocabulary_share")


@dataclass
class Scored:
    scores: dict[str, float]
    per_image: dict[str, Any]  # columns of `predictions`
    signature: str
    caveats: list[str] = field(default_factory=list)


def score_captions(
    written: Sequence[Written],
    held_out: Split,
    trained_on: Sequence[Split],
    names: Sequence[str],
    compute: ComputeSettings,
    floors: Mapping[str, list[str]] | None = None,
) -> Scored:
    """`trained_on` is what the system learnt from, and is empty if that is unknown. `floors` adds to the usual ones."""
    captions, references = [each.text for each in written], held_out.examples.references()
    train = trained_on[0] if trained_on else Split.read(held_out.store, held_out.snapshot, "train")
    # By its own IDF, every n-gram of a lone picture weighs nothing, and any caption scores 0.
    borrows_idf = "cider" in names and len(captions) == 1 and len(train.examples) > 1
    idf = metrics.Idf(train.examples.part(0, _IMAGES_FOR_IDF).references()) if borrows_idf else None
    found = metrics.score(captions, references, names, idf=idf)
    per_image = {column: found.per_image[key] for key, column in _COLUMNS.items() if key in found.per_image}
    scored = Scored(dict(found.corpus), per_image, found.signature)
    if borrows_idf:
        scored.caveats.append("One image says almost nothing of a model. Its CIDEr takes the IDF from train.")
    if "CIDEr" in found.corpus and len(captions) > 1:
        _add_floors(scored, captions, references, floor_captions(train, held_out) | dict(floors or {}))
    train_captions = [raw for split in trained_on for raw in split.examples.captions["raw"].to_pylist()]
    described = metrics.describe(captions, train_captions, [not each.finished for each in written])
    scored.scores |= {name: value for name, value in described.items() if trained_on or name not in _OF_TRAIN}
    language = held_out.snapshot.recipe.get("source", {}).get("language", "en")
    if language in HANTA_MODELS:
        scored.scores |= metrics.hallucination(_nouns(captions, language), references)
    _add_clip_scores(scored, written, held_out, compute)
    return scored


def _add_floors(scored: Scored, captions: list[str], references: list[list[str]], floors: dict[str, list[str]]) -> None:
    """Adds CIDEr's interval and each floor's CIDEr, and says so unless the captions clearly beat the best floor."""
    ciders = {name: metrics.score(texts, references, ["cider"]).corpus["CIDEr"] for name, texts in floors.items()}
    best = max(ciders, key=lambda name: ciders[name], default=None)
    is_clear = False
    if len(captions) >= FEWEST_FOR_INTERVAL:
        systems = ({"floor": floors[best]} if best else {}) | {"captions": captions}
        compared = metrics.compare(systems, references, ["cider"])
        scored.scores |= {"CIDEr_low": compared.scores[-1].low, "CIDEr_high": compared.scores[-1].high}
        is_clear = all(difference.low > 0 for difference in compared.differences)
    scored.scores |= {f"floor_{name}": cider for name, cider in ciders.items()}
    if best is None:
        return
    figures = f"CIDEr {scored.scores['CIDEr']:.3f} against {ciders[best]:.3f}"
    if scored.scores["CIDEr"] <= ciders[best]:
        scored.caveats.append(f"Training did not beat {FLOORS[best]}: {figures}.")
    elif not is_clear:
        scored.caveats.append(f"On {len(captions):,} images, the lead over {FLOORS[best]} may be chance: {figures}.")


def _nouns(captions: list[str], language: str) -> list[list[str]]:
    """Always by the portable tagger, so that the figure means the same in every store."""
    from ...models.taggers.hanta_tagger import HantaTagger

    tagged = text.tag(load_once(HantaTagger, language), captions, "facts")
    return [
        [word for word, tag in zip(text.clean(caption, "facts"), tags, strict=True) if tag == "NOUN"]
        for caption, tags in zip(captions, tagged, strict=True)
    ]


def _add_clip_scores(scored: Scored, written: Sequence[Written], held_out: Split, compute: ComputeSettings) -> None:
    """From the stored image embeddings, where the snapshot has them all."""
    if not (table := held_out.snapshot.tables.get("clip")):
        return
    try:
        images = read_vectors(held_out.store, table, "embedding", held_out.examples.keys)
    except MissingFeaturesError:
        return
    step = ClipImages.that_made(table.made_by)

    def clip_scores(captions: list[str]) -> list[float | None]:
        """None for a caption that is longer than CLIP reads."""
        texts = [metrics.CLIP_PREFIX + caption for caption in captions]
        values = metrics.clip_score(images, step.embed_texts(texts, compute)).tolist()
        return [None if cut else value for value, cut in zip(values, step.cuts(texts), strict=True)]

    def add_mean(name: str, values: list[float | None]) -> None:
        whole = [value for value in values if value is not None]
        if whole:
            scored.scores[name] = float(np.mean(whole))
        if cut := len(values) - len(whole):
            scored.caveats.append(f"{name} leaves out {cut:,} captions that are longer than CLIP reads.")

    scored.per_image["clip_score"] = clip_scores([each.text for each in written])
    add_mean("CLIPScore", scored.per_image["clip_score"])
    if before := [each.before_rerank for each in written if each.before_rerank is not None]:
        add_mean("CLIPScore_before_rerank", clip_scores(before))
        scored.caveats.append("CLIP reranked these captions, which flatters their CLIPScore.")
