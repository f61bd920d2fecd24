"""`download`, `import` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..storage.errors import DataError
from .options import CheckpointOption, OptionalStore, StoreOption
from .results import import_results
from .running import progress
from .tables import print_notes


def download(
    dataset: Annotated[str, typer.Argument(help="coco, karpathy (the splits) or flickr8k.")],
    folder: Annotated[Path | None, typer.Argument(help="Default: data/DATASET.")] = None,
) -> None:
    """Fetch a dataset. Run it again to resume."""
    from ..storage import download as downloading

    folder = folder or Path("data", dataset)
    with progress() as report:
        downloading.download(dataset, folder, report)
    print(folder)


def import_(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="TSV or HDF5 files, folders of npz or npy, or a JSON results file."),
    ],
    store: StoreOption,
    name: Annotated[
        str | None,
        typer.Option(help="The feature set regions_NAME, or the name of the system whose results these are."),
    ] = None,
    width: Annotated[int, typer.Option(min=1, help="Of each region's features.")] = 2048,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Go on if some images have none.")] = False,
) -> None:
    """Bring bottom-up features, or another system's captions, into a store."""
    from ..storage.store import Store
    from ..tasks.transfer.imports import import_features, listed

    if all(path.suffix.lower() == ".json" for path in paths):
        import_results(paths, store, name)
        return
    with progress() as report:
        done = import_features(paths, Store.at(store), name, width, allow_missing, report)
    print(f"Snapshot {done.snapshot} published: {done.table} has imported features for {done.images:,} images.")
    for ids, what in (
        (done.missing, "images have no features"),
        (done.unknown, "ids are not in the store, and were left out"),
    ):
        print_notes([f"{len(ids):,} {what}: {listed(ids)}"] if ids else [])
    print_notes([f"{reject.item} was left out: {reject.reason}" for reject in done.rejects])


def export(
    what: Annotated[
        str,
        typer.Argument(help="A run's name; or with --format: regions, clip, a feature set, captions, descriptions."),
    ],
    destination: Annotated[str, typer.Argument(help="A new file or folder.")],
    store: OptionalStore = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="tsv, lxmert-tsv, npz, npy, hdf5; for captions, karpathy; for descriptions, csv, coco, sidecar."
        ),
    ] = None,
    checkpoint: CheckpointOption = "best",
) -> None:
    """Write a run as a folder that needs no store, or features, captions and descriptions for other toolkits."""
    from ..storage.folder import Folder
    from ..storage.store import Store
    from ..tasks.runs.family import VLM
    from ..tasks.runs.stored import StoredRun, find_run
    from ..tasks.transfer.adapters import export_adapter
    from ..tasks.transfer.descriptions import export_descriptions
    from ..tasks.transfer.exports import export_captions, export_features

    opened = Store.at(store) if store else None
    is_run = format is None and opened is not None and any(run.name == what for run in opened.runs())
    if what == "descriptions" and opened and not is_run:
        print_notes(export_descriptions(opened, destination, format))
    elif format is None:
        if opened and what in opened.snapshot().tables and not is_run:
            if what == VLM:
                raise DataError("There is no run called vlm. To export the newest adapter, name latest:vlm")
            raise DataError(f"Say how to write {what}: --format tsv, lxmert-tsv, npz, npy, hdf5 or karpathy")
        run = find_run(what, opened)
        if run.record().model == VLM:
            export_adapter(StoredRun(run), Folder.at(destination), checkpoint)
        else:
            run.export(Folder.at(destination), checkpoint)
    elif opened is None:
        raise DataError("Name the store to export from with --store")
    elif (format == "karpathy") != (what == "captions"):
        raise DataError("Captions, and only captions, are written with --format karpathy")
    elif format == "karpathy":
        export_captions(opened, Path(destination))
    else:
        export_features(opened, what, Path(destination), format)
    print(destination)
