"""The guard against a source that is empty, half copied, cut short, or wasting away."""

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ...storage.errors import DataError
from ...storage.shards import among
from ...storage.snapshots import MAX_SHRINK, Snapshot
from .dataset import Dataset

if TYPE_CHECKING:
    from .build import Build


def check_shrink(build: "Build", dataset: Dataset) -> None:
    if build.previous is None or build.request.allow_shrink:
        return
    loss = next(filter(None, (_shortfall(each, dataset) for each in _earlier(build))), None)
    if not loss and not build.damaged(["images"]):
        loss = _replacement(build.store.read(build.published["images"]), dataset)
    if loss:
        source = build.previous.source
        other = f", which was built from {source}" if source != build.request.source.url else ""
        raise DataError(
            f"This build would drop {loss} in {build.store}{other}, so nothing was published. "
            "If the source is whole and that is what you mean, add --allow-shrink"
        )


def fuller_snapshots(build: "Build", dataset: Dataset) -> tuple[int, ...]:
    """Since shrinking was last allowed: the one with the most images and that with the most captions, if fuller."""
    earlier = [] if build.request.allow_shrink else _earlier(build)
    numbers = set()
    for name, count in _counts(dataset).items():
        fullest = max(earlier, key=lambda snapshot: snapshot.count(name), default=None)
        if fullest and fullest.count(name) > count:
            numbers.add(fullest.number)
    return tuple(sorted(numbers))


def _earlier(build: "Build") -> list[Snapshot]:
    return [build.previous, *build.store.fuller_than(build.previous)] if build.previous else []


def _counts(dataset: Dataset) -> dict[str, int]:
    return {"images": len(dataset.images), "captions": len(dataset.captions)}


def _shortfall(snapshot: Snapshot, dataset: Dataset) -> str | None:
    for name, count in _counts(dataset).items():
        had = snapshot.count(name)
        if had - count > MAX_SHRINK * had:
            return f"{had - count:,} of the {had:,} {name} of snapshot {snapshot.number}"
    return None


def _replacement(before: pa.Table, dataset: Dataset) -> str | None:
    """Other pictures may make up the numbers, and a split may be too small to show in them."""
    # A renamed picture keeps its key, and an edited one its id.
    stays = among("key", dataset.images["key"]) | among("image_id", dataset.images["image_id"])
    gone = len(before.filter(~stays))
    if gone > MAX_SHRINK * len(before):
        return f"{gone:,} of the {len(before):,} images"
    for split in ("train", "val", "test"):
        inside = pc.field("split") == split
        had = before.filter(inside)
        if len(had) and not (len(had.filter(stays)) and len(dataset.images.filter(inside))):
            return f"the whole {split} split, of {len(had):,} images,"
    return None
