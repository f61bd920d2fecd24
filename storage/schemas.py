"""The columns of every Parquet file in a store.

`key` is the hash of an image's bytes or of a caption's text. A stage's table has one row per key, and the views
join it to `images` or `captions`, so that nothing is computed twice for a renamed file or a repeated caption.
"""

import pyarrow as pa

_TEXT, _INTEGER, _REAL = pa.string(), pa.int32(), pa.float64()
_TEXTS, _VECTOR = pa.list_(pa.string()), pa.list_(pa.float32())
# A list column decodes value by value; one binary value per image is a single copy.
TENSOR = pa.large_binary()


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns)


SCHEMAS = {
    "images": _schema(
        image_id=_TEXT, file_name=_TEXT, split=_TEXT, width=_INTEGER, height=_INTEGER, path=_TEXT, key=_TEXT
    ),
    "captions": _schema(image_id=_TEXT, caption_id=_TEXT, raw=_TEXT, key=_TEXT),
    "rejects": _schema(item=_TEXT, stage=_TEXT, reason=_TEXT),
    "vocabulary": _schema(token=_TEXT, count=pa.int64()),
    "tokens": _schema(key=_TEXT, tokens=_TEXTS),
    "tags": _schema(key=_TEXT, tags=_TEXTS),
    "caption_clip": _schema(key=_TEXT, embedding=_VECTOR),
    "clip": _schema(key=_TEXT, embedding=_VECTOR, patches=_INTEGER, grid=TENSOR),
    "patches": _schema(key=_TEXT, embedding=_VECTOR, patches=_INTEGER, grid=TENSOR),
    "vlm": _schema(key=_TEXT, patches=_INTEGER, grid=TENSOR),
    "descriptions": _schema(key=_TEXT, caption=_TEXT, model=_TEXT),
    "regions": _schema(
        key=_TEXT,
        boxes=pa.list_(_VECTOR),
        labels=_TEXTS,
        attributes=_TEXTS,
        scores=_VECTOR,
        count=_INTEGER,
        features=TENSOR,
    ),
    "concept_model": _schema(concept_id=_INTEGER, keywords=_TEXTS, exemplars=_TEXTS, weights=_VECTOR),
    "concept_members": _schema(key=_TEXT, cluster=_INTEGER),
    "image_concepts": _schema(key=_TEXT, concept_id=_INTEGER, vector=_VECTOR),
    "files": _schema(path=_TEXT, stamp=_TEXT, key=_TEXT, width=_INTEGER, height=_INTEGER),
    "trained": _schema(image_id=_TEXT, key=_TEXT, coco=pa.bool_(), captions=_TEXT, sketch=_VECTOR),
    "selection": _schema(caption_id=_TEXT),
    "sketches": _schema(key=_TEXT, sketch=_VECTOR),
    "curves": _schema(run=_TEXT, phase=_TEXT, epoch=_INTEGER, step=pa.int64(), name=_TEXT, value=_REAL),
    "evaluations": _schema(
        evaluation_id=_TEXT,
        run=_TEXT,
        split=_TEXT,
        checkpoint=_TEXT,
        beam=_INTEGER,
        length_penalty=_REAL,
        temperature=_REAL,
        max_words=_INTEGER,
        rerank=_INTEGER,
        shortlist=_INTEGER,
        seed=pa.int64(),
        images=_INTEGER,
        other_store=_TEXT,
        snapshot=_INTEGER,
        signature=_TEXT,
        caveats=_TEXTS,
        created=_TEXT,
        weights=_TEXT,
        condition=_TEXT,
    ),
    "predictions": _schema(
        evaluation_id=_TEXT,
        run=_TEXT,
        image_id=_TEXT,
        caption=_TEXT,
        cider=_REAL,
        bleu_4=_REAL,
        rouge_l=_REAL,
        meteor=_REAL,
        spice=_REAL,
        clip_score=_REAL,
    ),
    "scores": _schema(evaluation_id=_TEXT, run=_TEXT, split=_TEXT, metric=_TEXT, value=_REAL, caveats=_TEXTS),
}
SCHEMAS["imported_regions"] = pa.schema(
    [*SCHEMAS["regions"], ("attribute_scores", _VECTOR), ("size", pa.list_(_INTEGER))]
)

# The stages' tables that have a row for each row of `captions`, or of `images`.
ROWS_OF = {
    **dict.fromkeys(("tokens", "tags", "caption_clip"), "captions"),
    **dict.fromkeys(("clip", "regions", "patches", "vlm", "descriptions", "image_concepts"), "images"),
}

# The column that says how many rows each tensor has.
TENSOR_ROWS = {"grid": "patches", "features": "count"}
