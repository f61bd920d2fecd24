"""`build` and `gc`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from .options import CodeOption, SetOption, StoreOption, names, pairs
from .running import flows, progress
from .tables import print_table, shown

if TYPE_CHECKING:
    from ..storage.store import Store
    from ..tasks.build.summary import Summary


def build(
    store: StoreOption,
    source: Annotated[str | None, typer.Argument(help="A dataset's folder or caption file. Default: the last.")] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="portable, paper, or a TOML file.")] = None,
    stages: Annotated[
        str | None,
        typer.Option(help="Any of clean, tag, regions, clip, concepts, patches, vlm, describe; or module:Class."),
    ] = None,
    changes: SetOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would run and why; write nothing.")] = False,
    train: Annotated[
        bool, typer.Option("--train", help="Then train the model that suits the data, and score it.")
    ] = False,
    allow_shrink: Annotated[bool, typer.Option("--allow-shrink", help="Publish even if much is gone.")] = False,
    refit_concepts: Annotated[bool, typer.Option("--refit-concepts", help="Fit the concept model again.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Hash every shard, and remake damaged ones.")] = False,
    code: CodeOption = None,
) -> None:
    """Bring a store up to date with a dataset."""
    from ..flows.recipes import make_request
    from ..tasks.build.build import build_here
    from ..tasks.build.jobs import Workers

    settings = pairs(changes)
    chosen = None if stages is None else names(stages)
    options: dict[str, Any] = {"allow_shrink": allow_shrink, "refit_concepts": refit_concepts, "verify": verify}
    # Made here too, so that a mistake is reported before a server starts.
    request = make_request(source, store, recipe, settings, chosen, dry_run=dry_run, **options)
    if dry_run:
        with progress() as show:
            summary = build_here(request, Workers(report=show))
        print_summary(summary)
        return
    # A later build may have nothing to do.
    with flows(needs_torch=not request.store.numbers() and bool(request.stages & {"regions", "clip"})):
        from ..flows.build import build_features
        from ..flows.project import DEFAULT_MODEL
        from ..tasks.runs.stored import compute_changes

        training = {"models": [DEFAULT_MODEL], "settings": compute_changes(settings)} if train else None
        summary = cast("Summary", build_features(store, source, recipe, settings, chosen, training=training, **options))
    print_summary(summary)
    if train:
        _print_trained(request.store, compute_changes(settings))


def _print_trained(store: "Store", compute: dict[str, Any]) -> None:
    """The device is among what decides a run's default sizes, and so its name."""
    from ..flows.project import DEFAULT_MODEL
    from ..tasks.runs.evaluations import stored_evaluation
    from ..tasks.runs.intent import TrainRequest, intend
    from .query import print_runs

    run = store.place_for_run(intend(TrainRequest(DEFAULT_MODEL, store, changes=compute)).record.run)
    if run.exists() and (scores := stored_evaluation(run, "val")):
        print("", *map(shown, [scores.headline(), *scores.caveats]), sep="\n")
        print(f"Caption new pictures with: capmill caption {run.name} PICTURE --store {shlex.quote(str(store))}")
    else:
        print_runs(store)


def print_summary(summary: "Summary") -> None:
    if summary.work:
        print_table(*summary.table())
    print("", summary.headline(), summary.news(), *map(shown, summary.notes), sep="\n")
    if summary.rejects and summary.snapshot:
        print(f"See why with: capmill query 'FROM rejects' --store {shlex.quote(summary.store)}")


def gc(
    store: StoreOption,
    keep: Annotated[int, typer.Option(min=1, help="How many of the last snapshots to keep.")] = 5,
    run: Annotated[list[str] | None, typer.Option("--delete-run", metavar="NAME", help="Delete this run.")] = None,
    imports: Annotated[
        list[str] | None,
        typer.Option("--delete-import", metavar="VIEW", help="Delete these imported features."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go; change nothing.")] = False,
) -> None:
    """Merge small shards, and delete what no kept snapshot or run needs."""
    from ..storage.cleanup import collect
    from ..storage.store import Store
    from ..tasks.runs.stored import own_names

    opened = Store.at(store)
    print(collect(opened, keep, own_names(opened, run or []), imports or [], dry_run))
