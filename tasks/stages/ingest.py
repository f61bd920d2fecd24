"""Ingest: a source becomes the `images` and `captions` tables, and what is unusable becomes `rejects`."""

from typing import TYPE_CHECKING

from ...storage.folder import Folder
from ...storage.sources import cache
from ...storage.sources.files import Progress, no_progress
from ...storage.sources.ingesting import read_source
from ...storage.sources.settings import SourceSettings
from ...storage.sources.source import open_source
from ...storage.store import Store
from ..build.dataset import Dataset
from ..build.graph import Node
from ..build.jobs import Workers
from ..build.shrink import check_shrink

if TYPE_CHECKING:
    from ..build.build import Build
    from ..build.draft import Draft


class Ingest(Node):
    name = "ingest"
    reads = ()
    fills = ("images", "captions")

    def run(self, build: "Build", draft: "Draft", workers: Workers) -> None:
        """Also makes every check that can stop the build, so that none comes after hours of work."""
        request = build.request
        settings = request.recipe.source
        dataset = ingest(
            request.source,
            settings,
            build.store,
            save_cache=not request.dry_run,
            afresh=request.verify,
            progress=lambda things, done, total: workers.report(f"{self.name} {things}", done, total),
        )
        dataset.check_rejects(settings.max_rejected)
        check_shrink(build, dataset)
        for node in build.graph:
            node.check(build, dataset)
        draft.ingested = dataset


def ingest(
    location: Folder,
    settings: SourceSettings,
    store: Store,
    save_cache: bool = True,
    afresh: bool = False,
    progress: Progress = no_progress,
) -> Dataset:
    """If no file and no setting has changed, no file is opened, unless `afresh`."""
    source = open_source(location, settings, skip=store.root, progress=progress)
    state = cache.state_of(source, settings)
    found = None if afresh else cache.recall_ingested(store, state)
    if found is None:
        found = read_source(source, settings, store, save_cache)
        # The right to read a file can be given without touching it.
        if save_cache and not any("cannot be read" in reject.reason for reject in found.lost_images):
            cache.remember_ingested(store, state, found)
    return Dataset(pictures=source.pictures.root, **found._asdict())
