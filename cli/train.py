"""`train` and `evaluate`."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..models.captioners import CAPTIONERS
from .options import (
    CheckpointOption,
    CodeOption,
    JsonOption,
    MetricsOption,
    OptionalStore,
    PresetOption,
    RunArgument,
    SetOption,
    StoreOption,
    names,
    pairs,
)
from .running import flows
from .tables import print_notes, print_table, shown

if TYPE_CHECKING:
    from ..tasks.runs.evaluations import Evaluation


def train(
    model: Annotated[
        str, typer.Argument(help=f"One of: auto, vlm, {', '.join(CAPTIONERS)}; or yours as module:Class.")
    ],
    store: StoreOption,
    name: Annotated[str | None, typer.Option(metavar="RUN", help="Default: from the data and settings.")] = None,
    preset: PresetOption = "small",
    changes: SetOption = None,
    parent: Annotated[str | None, typer.Option("--from", metavar="RUN", help="Start from this run's weights.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Learn only the captions that meet this.")] = None,
    code: CodeOption = None,
) -> None:
    """Train a captioner. The same command resumes a run that was stopped."""
    from ..storage.store import Store
    from ..tasks.build.naming import permit_named
    from ..tasks.runs import train as training
    from ..tasks.runs.intent import TrainRequest, plan

    permit_named({"model": model})
    if "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0":
        training.assist()
        return
    # Read here too, so that a mistake is reported before a server starts.
    plan(TrainRequest(model, Store.at(store), name, preset, pairs(changes), parent, where))
    with flows():
        from ..flows.train import train as train_flow

        record = train_flow(model, store, name, preset, pairs(changes), parent, where=where or "")
    training.dismiss_assistants()
    print(record.run)
    best = ", ".join(f"{value:.3f} after {phase}" for phase, value in record.best.items())
    print_notes([f"Best validation CIDEr: {best}. {record.caveat or ''}"])
    own_code = f" --code {record.model.partition(':')[0]}" if record.code else ""
    print_notes([f"Next: capmill evaluate {record.run} --store {shlex.quote(store)}{own_code}"])


def evaluate(
    run: RunArgument,
    store: OptionalStore = None,
    split: Annotated[str, typer.Option(help="val or test.")] = "val",
    checkpoint: CheckpointOption = "best",
    metrics: MetricsOption = "bleu,rouge,cider",
    changes: SetOption = None,
    on: Annotated[str | None, typer.Option(metavar="DIR", help="Caption this store's latest images instead.")] = None,
    skip_trained: Annotated[bool, typer.Option("--skip-trained", help="Leave out images it trained on.")] = False,
    results: Annotated[Path | None, typer.Option(help="Also write the COCO server's results file here.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Score only the images that meet this.")] = None,
    code: CodeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Caption a split with a run, and store the captions and their scores."""
    from ..metrics import check_available, encode_results
    from ..storage.outputs import check_output, write_output
    from ..storage.store import Store
    from ..tasks.runs.stored import ensemble

    check_available(names(metrics))
    ensemble(run, Store.at(store) if store else None)
    if results:
        check_output(results)
    with flows():
        from ..flows.train import evaluate as evaluate_flow

        result = evaluate_flow(
            run,
            store,
            split,
            checkpoint,
            names(metrics),
            pairs(changes),
            on,
            skip_trained,
            where=where or "",
        )
    if results:
        write_output(results, encode_results(result.image_ids, result.captions))
    print_evaluation(result, as_json)


def print_evaluation(result: "Evaluation", as_json: bool = False) -> None:
    if as_json:
        about = {
            "images": len(result.captions),
            "evaluation_id": result.evaluation_id,
            "caveats": result.caveats,
        }
        print(json.dumps(result.scores | about | {"signature": result.signature}))
        return
    print_table(["metric", "value"], result.scores.items())
    print("", result.headline(), *map(shown, result.caveats), result.signature, sep="\n")
