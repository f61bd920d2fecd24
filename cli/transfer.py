"""`download`, `import` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from ..storage.errors import DataError
from .options import CheckpointOption, OptionalStore, StoreOption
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
        list[Path], typer.Argument(metavar="PATH...", help="TSV or HDF5 files, or folders of npz or npy.")
    ],
    store: StoreOption,
    name: Annotated[str | None, typer.Option(help="Keep them as the feature set regions_NAME.")] = None,
    width: Annotated[int, typer.Option(min=1, help="Of each region's features.")] = 2048,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Go on if some images have none.")] = False,
) -> None:
    """Bring existing bottom-up features into a store, by image id."""
    from ..storage.store import Store
    from ..tasks.transfer.imports import import_features, listed

    with progress() as report:
        done = import_features(paths, Store.at(store), name, width, allow_missing, report)
    print(f"Snapshot {done.snapshot} published: {done.table} has imported features for {done.images:,} images.")
    for ids, what in (
        (done.missing, "images have no features"),
        (done.unknown, "ids are not in the store, and were left out"),
    ):
        print_notes([f"{len(ids):,} {what}: {listed(ids)}"] if ids else [])


def export(
    what: Annotated[
        str, typer.Argument(help="A run's name; or with --format: regions, clip, a feature set, captions.")
    ],
    destination: Annotated[str, typer.Argument(help="A new file or folder.")],
    store: OptionalStore = None,
    format: Annotated[str | None, typer.Option(help="tsv, lxmert-tsv, npz, npy, hdf5; for captions, karpathy.")] = None,
    checkpoint: CheckpointOption = "best",
) -> None:
    """Write a run as a folder that needs no store, or features and captions for other toolkits."""
    from ..storage.folder import Folder
    from ..storage.store import Store
    from ..tasks.runs.stored import find_run
    from ..tasks.transfer.exports import export_captions, export_features

    opened = Store.at(store) if store else None
    if format is None:
        if opened and what in opened.snapshot().tables and not opened.place_for_run(what).exists():
            raise DataError(f"Say how to write {what}: --format tsv, lxmert-tsv, npz, npy, hdf5 or karpathy")
        find_run(what, opened).export(Folder.at(destination), checkpoint)
    elif opened is None:
        raise DataError("Name the store to export from with --store")
    elif (format == "karpathy") != (what == "captions"):
        raise DataError("Captions, and only captions, are written with --format karpathy")
    elif format == "karpathy":
        export_captions(opened, Path(destination))
    else:
        export_features(opened, what, Path(destination), format)
    print(destination)
