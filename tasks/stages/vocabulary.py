"""The vocabulary: every token of the train split, commonest first."""

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ...storage.shards import among, lookup, to_table
from ..build.graph import Node
from ..build.jobs import Workers

if TYPE_CHECKING:
    from ..build.build import Build
    from ..build.draft import Draft


class Vocabulary(Node):
    name = "vocabulary"
    reads = ("images", "captions", "tokens")
    fills = ("vocabulary",)

    def run(self, build: "Build", draft: "Draft", workers: Workers) -> None:
        draft.discard_damaged(self.fills)
        if not build.request.dry_run:
            table = vocabulary(draft.dataset.images, draft.dataset.captions, build.store.read(draft.tables["tokens"]))
            draft.tables["vocabulary"] = build.store.write_table("vocabulary", table.combine_chunks())


def vocabulary(images: pa.Table, captions: pa.Table, tokens: pa.Table) -> pa.Table:
    train = images.filter(pc.field("split") == "train")["image_id"]
    keys = captions.filter(among("image_id", train))["key"]
    counts = lookup(tokens, keys)["tokens"].combine_chunks().flatten().value_counts()
    table = to_table("vocabulary", {"token": counts.field("values"), "count": counts.field("counts")})
    return table.sort_by([("count", "descending"), ("token", "ascending")])
