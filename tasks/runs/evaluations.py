"""An evaluation as its run keeps it."""

from dataclasses import dataclass
from typing import Any

from ...models.captioners.settings import DecodeSettings
from ...storage.runs import Run
from ...storage.shards import to_table
from ...storage.store import now
from ..settings import to_dict
from .stored import home_of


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


def save_evaluation(run: Run, evaluation: Evaluation, details: dict, decode: DecodeSettings, per_image: dict) -> None:
    def rows(kind: str, **columns: Any) -> Any:
        count = len(next(iter(columns.values())))
        shared = ("evaluation_id", "run", "split", "caveats")
        return to_table(kind, columns | {name: [getattr(evaluation, name)] * count for name in shared})

    settings = details | to_dict(decode) | {"created": now()}
    tables = {
        "evaluations": rows("evaluations", **{name: [value] for name, value in settings.items()}),
        "predictions": rows("predictions", image_id=evaluation.image_ids, caption=evaluation.captions, **per_image),
        "scores": rows("scores", metric=list(evaluation.scores), value=list(evaluation.scores.values())),
    }
    run.save_evaluation(evaluation.evaluation_id, tables)
    if home := home_of(run):
        home.refresh_views()


def stored_evaluation(run: Run, split: str) -> Evaluation | None:
    """The run's latest evaluation of its best checkpoint on its own images, with its own decoding settings."""
    record = run.record()
    usual = record.settings["decode"] | {"run": run.name, "split": split, "other_store": None}
    usual["checkpoint"] = run.checkpoint().removesuffix(".safetensors")
    rows = [run.evaluation_table(name, "evaluations").to_pylist()[0] for name in run.evaluations()]
    matching = [row for row in rows if all(row.get(name, value) == value for name, value in usual.items())]
    if not matching:
        return None
    row = max(matching, key=lambda row: (row["images"], row["created"]))
    scores, predictions = (
        run.evaluation_table(row["evaluation_id"], kind).to_pydict() for kind in ("scores", "predictions")
    )
    return Evaluation(
        row["evaluation_id"],
        run.name,
        split,
        dict(zip(scores["metric"], scores["value"], strict=True)),
        row["signature"],
        row["caveats"],
        predictions["image_id"],
        predictions["caption"],
    )
