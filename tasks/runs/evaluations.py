"""An evaluation as its run keeps it."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...models.captioners.settings import DecodeSettings
from ...storage.errors import DataError
from ...storage.runs import EVENTS_FILE, Run
from ...storage.shards import to_table
from ...storage.store import now
from ..settings import to_dict
from .floors import FLOORS
from .stored import home_of

type Row = dict[str, Any]  # of `evaluations`
# In a TensorBoard file, the first event follows its length and that length's checksum.
_LENGTH_BYTES, _EVENT_START = 8, 12


@dataclass(frozen=True)
class Evaluation:
    evaluation_id: str
    run: str
    split: str
    scores: dict[str, float]
    signature: str
    caveats: list[str]
    image_ids: list[str]
    captions: list[str]

    def headline(self) -> str:
        """CIDEr with its interval and its floors, as far as the evaluation has them."""
        scores = self.scores
        line = f"{self.run} on {len(self.captions):,} {self.split} image{'s' * (len(self.captions) != 1)}"
        if "CIDEr" in scores:
            line += f": CIDEr {scores['CIDEr']:.3f}"
        if "CIDEr_low" in scores:
            line += f" (95% interval {scores['CIDEr_low']:.3f} to {scores['CIDEr_high']:.3f})"
        floors = [f"{what} {scores[f'floor_{name}']:.3f}" for name, what in FLOORS.items() if f"floor_{name}" in scores]
        return f"{line}. Floors: {', '.join(floors)}." if floors else f"{line}."


def save_evaluation(
    run: Run, evaluation: Evaluation, details: Row, decode: DecodeSettings | None, per_image: dict[str, Any]
) -> None:
    def rows(kind: str, **columns: Any) -> Any:
        count = len(next(iter(columns.values())))
        shared = ("evaluation_id", "run", "split", "caveats")
        return to_table(kind, columns | {name: [getattr(evaluation, name)] * count for name in shared})

    settings = details | (to_dict(decode) if decode else {}) | {"created": now()}
    tables = {
        "evaluations": rows("evaluations", **{name: [value] for name, value in settings.items()}),
        "predictions": rows("predictions", image_id=evaluation.image_ids, caption=evaluation.captions, **per_image),
        "scores": rows("scores", metric=list(evaluation.scores), value=list(evaluation.scores.values())),
    }
    run.save_evaluation(evaluation.evaluation_id, tables)
    _replace_format_1(run, tables["evaluations"].to_pylist()[0])
    if home := home_of(run):
        home.refresh_views()


def _replace_format_1(run: Run, new: Row) -> None:
    """Evaluating again replaces the same evaluation. One of format 1 has another id, since it names no weights."""
    for row in _rows(run):
        settings = row.keys() - {"evaluation_id", "caveats", "created"}
        if "weights" not in row and not new["condition"] and all(row[name] == new[name] for name in settings):
            run.remove_evaluation(row["evaluation_id"])


def stored_evaluation(run: Run, split: str) -> Evaluation | None:
    """The run's latest evaluation of today's best weights on its own images, with its own decoding settings."""
    record = run.record()
    usual = {"split": split, "other_store": None, "condition": None}
    if not record.imported:
        usual |= record.settings["decode"] | {"checkpoint": run.checkpoint().removesuffix(".safetensors")}
    matching = [row for row in _rows(run) if all(row.get(name, value) == value for name, value in usual.items())]
    matching = [row for row in matching if is_current(run, row)]
    if not matching:
        return None
    row = max(matching, key=lambda row: (0 if record.imported else row["images"], row["created"]))
    predictions = run.evaluation_table(row["evaluation_id"], "predictions").to_pydict()
    return Evaluation(
        evaluation_id=row["evaluation_id"],
        run=run.name,
        split=split,
        scores=_scores(run, row),
        signature=row["signature"],
        caveats=row["caveats"],
        image_ids=predictions["image_id"],
        captions=predictions["caption"],
    )


def is_current(run: Run, row: Row) -> bool:
    """Whether the run's checkpoint still holds the weights that were evaluated. Of an ensemble, the first member's."""
    record = run.record()
    if record.imported:
        return True
    checkpoint = row["checkpoint"].split(",")[0]
    if row.get("weights"):
        try:
            return row["weights"].split(",")[0] == run.checksum(f"{checkpoint}.safetensors")
        except DataError:
            return False
    # Format 1 named no weights. They are today's if they scored what today's scored, or training had ended by then.
    if math.isclose(_scores(run, row).get("CIDEr", math.nan), record.best.get(checkpoint, math.nan), abs_tol=1e-9):
        return True
    ended = _last_epoch_ended(run) if record.state == "finished" else None
    return ended is not None and datetime.fromisoformat(row["created"]).timestamp() >= math.floor(ended)


def _last_epoch_ended(run: Run) -> float | None:
    """From inside TensorBoard's file, since a file's own time changes when it is copied."""
    from google.protobuf.message import DecodeError
    from tensorboardX.proto import event_pb2

    names = list(filter(EVENTS_FILE.fullmatch, run.folder.names("tensorboard")))
    if not names:
        return None
    content = run.read_bytes(f"tensorboard/{names[-1]}")
    length = int.from_bytes(content[:_LENGTH_BYTES], "little")
    try:
        return event_pb2.Event.FromString(content[_EVENT_START : _EVENT_START + length]).wall_time or None  # pyright: ignore
    except DecodeError:
        return None


def _rows(run: Run) -> list[Row]:
    return [run.evaluation_table(name, "evaluations").to_pylist()[0] for name in run.evaluations()]


def _scores(run: Run, row: Row) -> dict[str, float]:
    scores = run.evaluation_table(row["evaluation_id"], "scores").to_pydict()
    return dict(zip(scores["metric"], scores["value"], strict=True))
