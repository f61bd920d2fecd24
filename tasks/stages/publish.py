"""Publishing: the branches' tables, with those that the build left alone, become the next snapshot."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...storage.shards import among, from_rows
from ...storage.snapshots import Snapshot, Table
from ..build.changes import changes_since
from ..build.graph import Node
from ..build.jobs import Workers
from ..build.shrink import check_shrink, fuller_snapshots
from ..build.summary import Summary
from ..settings import to_dict
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    from ..build.build import Build
    from ..build.draft import Draft


class Publish(Node):
    name = "publish"
    fills = ("rejects",)

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.reads = tuple(table for node in nodes for table in node.fills)

    def run(self, build: "Build", draft: "Draft", workers: Workers) -> None:
        """Publishes a snapshot, unless it would be the same as the last."""
        dataset = draft.dataset
        if draft.failed:
            dataset.check_rejects(build.request.recipe.source.max_rejected)
            check_shrink(build, dataset)
            if "vocabulary" in draft.tables:  # another branch may have rejected pictures whose words it counted
                Vocabulary().run(build, draft, workers)
        changes = changes_since(build, dataset)
        tables = _left_alone(build, draft) | draft.tables
        draft.discard_damaged(["images", "captions", "rejects"])
        snapshot = None if build.request.dry_run else _publish(build, draft, tables)
        draft.summary = Summary(
            store=str(build.store),
            snapshot=snapshot.number if snapshot else None,
            published=snapshot is not None and snapshot is not build.previous,
            splits=dict(Counter(sorted(dataset.images["split"].to_pylist()))),
            captions=len(dataset.captions),
            rejects=len(dataset.rejects + dataset.lost_images),
            changes=changes,
            uncaptioned=len(dataset.images.filter(~among("image_id", dataset.captions["image_id"]))),
            work=[draft.work[name] for name in self.reads if name in draft.work],
            notes=[*dataset.notes, *build.request.notes, *draft.notes],
        )


def _left_alone(build: "Build", draft: "Draft") -> dict[str, Table]:
    """A stage that is left out keeps its tables, unless they are now wrong. One that left the recipe keeps none."""
    own = build.request.recipe.own_stages
    kept = {name: t for name, t in build.published.items() if t.imported or t.made_by.get("stage") in own}
    stale = []
    for node in (node for node in build.whole_graph if node.name not in build.graph):
        its = {name: build.published[name] for name in node.fills if name in build.published.keys() - build.imported}
        if not its:
            continue
        if why := node.contradiction(build, draft.dataset, kept | its | draft.tables):
            draft.warn(f"The snapshot leaves out {node.name}, since {why}. Build with {node.name} among --stages.")
            continue
        kept |= its
        stale.append(node.name)
        for path in build.damaged(its):
            draft.warn(f"{path} is damaged or missing. Build with {node.name} among --stages.")
    if stale:
        draft.notes.append(f"Kept as they were, and not brought up to date: {', '.join(sorted(stale))}.")
    draft.notes += [f"{name} holds imported features, which no build replaces." for name in build.imported]
    for path in build.damaged(build.imported):
        draft.warn(f"{path} is damaged or missing. Import it again.")
    return kept


def _publish(build: "Build", draft: "Draft", tables: dict[str, Table]) -> Snapshot:
    dataset, store, request = draft.dataset, build.store, build.request
    not_imported = [tuple(row) for name in build.imported for row in tables[name].made_by.get("rejects", ())]
    rejects = from_rows("rejects", sorted([*dataset.rejects, *dataset.lost_images, *not_imported]))
    for kind, table in {"images": dataset.images, "captions": dataset.captions, "rejects": rejects}.items():
        tables[kind] = store.write_table(kind, table.combine_chunks())
    recipe = {name: value for name, value in to_dict(request.recipe).items() if name != "compute"}
    snapshot = Snapshot(
        request.source.url,
        dataset.pictures.url,
        recipe,
        tables,
        tuple(dataset.notes),
        dataset.coco,
        fuller=fuller_snapshots(build, dataset),
    )
    if build.previous and snapshot == build.previous:
        snapshot = build.previous
        store.refresh_views()  # the last build may have been killed just before it wrote them
    else:
        snapshot = store.publish(snapshot, build.previous)
    build.health.remember(shard.path for table in tables.values() for shard in table.shards)
    return snapshot
