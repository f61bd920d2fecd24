"""The pictures and captions of a build, and those that it could not use."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.shards import among
from ...storage.sources.listing import Reject


@dataclass(frozen=True)
class Dataset:
    images: pa.Table
    captions: pa.Table
    rejects: list[Reject]
    pictures: Folder
    notes: list[str]
    coco: bool
    lost_images: list[Reject]  # the rejects that cost a picture

    def without(self, reasons: Mapping[str, str], stage: str) -> "Dataset":
        """Rejects the pictures and captions with these keys. A picture takes its captions with it."""
        if not reasons:
            return self
        failed = pc.field("key").isin(list(reasons))

        def rejected(table: pa.Table, name: str) -> list[Reject]:
            return [Reject(row[name], stage, reasons[row["key"]]) for row in table.filter(failed).to_pylist()]

        images = self.images.filter(~failed)
        return replace(
            self,
            images=images,
            captions=self.captions.filter(~failed & among("image_id", images["image_id"])),
            rejects=self.rejects + rejected(self.captions, "caption_id"),
            lost_images=self.lost_images + rejected(self.images, "file_name"),
        )

    def check_rejects(self, limit: float) -> None:
        for noun, lost, kept in (
            ("images", self.lost_images, len(self.images)),
            ("captions", self.rejects, len(self.captions)),
        ):
            if len(lost) > limit * (len(lost) + kept):
                reason, count = Counter(reject.reason.partition(":")[0] for reject in lost).most_common(1)[0]
                example = next(reject.item for reject in lost if reject.reason.startswith(reason))
                hint = f" Are all the pictures in {self.pictures}? If they are elsewhere, set source.images."
                raise DataError(
                    f"{len(lost):,} of {len(lost) + kept:,} {noun} were rejected, so nothing was published. "
                    f"For {count:,} of them, such as {example}, {reason}.{hint if 'missing' in reason else ''} "
                    f"To go on without them, raise source.max_rejected from {limit}"
                )
        if not len(self.images):
            raise DataError(f"The source lists no usable images in {self.pictures}, so nothing was published")
