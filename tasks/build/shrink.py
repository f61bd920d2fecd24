"""The guard against a source that is empty, half copied or cut short."""

from ...storage.errors import DataError
from ...storage.shards import among
from ..stages.ingest import Dataset
from .draft import Draft

MAX_SHRINK = 0.1


def check_shrink(draft: Draft, dataset: Dataset, other_source: str | None) -> None:
    """`other_source` is the one that the last snapshot was built from, if that is not this one."""
    images, captions = (draft.published[name].shards[0].rows for name in ("images", "captions"))
    gone = images - len(dataset.images)
    if not draft.damaged(["images"]):
        # A renamed picture keeps its key, and an edited one its id.
        stays = among("key", dataset.images["key"]) | among("image_id", dataset.images["image_id"])
        gone = len(draft.store.read(draft.published["images"], ["key", "image_id"]).filter(~stays))
    for noun, lost, had in (("images", gone, images), ("captions", captions - len(dataset.captions), captions)):
        if lost > MAX_SHRINK * had:
            other = f", which was built from {other_source}" if other_source else ""
            raise DataError(
                f"This build would drop {lost:,} of the {had:,} {noun} in {draft.store}{other}, so nothing was "
                "published. If the source is whole and that is what you mean, add --allow-shrink"
            )
