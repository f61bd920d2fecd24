"""How a build's pictures and captions differ from those of the last snapshot."""

from collections import Counter
from typing import TYPE_CHECKING

import pyarrow as pa

from .dataset import Dataset
from .summary import Change

if TYPE_CHECKING:
    from .build import Build

_ROW = ["image_id", "key"]


def changes_since(build: "Build", dataset: Dataset) -> dict[str, Change]:
    """For `images` and `captions`. It is empty if the last snapshot's lists are damaged."""
    now = {"images": dataset.images, "captions": dataset.captions}
    if build.previous is None:
        return {name: Change(added=len(table)) for name, table in now.items()}
    if build.damaged(now):
        return {}
    before = {name: build.store.read(build.published[name], _ROW) for name in now}
    images, new_names = _images(*_differing(before["images"], dataset.images))
    return {"images": images, "captions": _captions(*_differing(before["captions"], dataset.captions), new_names)}


Rows = Counter[tuple[str, str]]


def _differing(before: pa.Table, now: pa.Table) -> tuple[Rows, Rows]:
    """The pairs of image and key that have gone, and those that are new."""
    now = now.select(_ROW)
    if before.equals(now):
        return Counter(), Counter()
    signed = [table.append_column("sign", pa.repeat(sign, len(table))) for table, sign in ((before, -1), (now, 1))]
    sums = pa.concat_tables(signed).group_by(_ROW).aggregate([("sign", "sum")])
    rows = sums.filter(sums["sign_sum"].cast(pa.bool_())).to_pylist()
    counts = Counter({(row["image_id"], row["key"]): row["sign_sum"] for row in rows})
    return -counts, +counts


def _images(gone: Rows, new: Rows) -> tuple[Change, dict[str, str]]:
    """A picture is changed if it keeps its name or its bytes. Also returns the new name of each renamed one."""
    edited = {image_id for image_id, _ in gone} & {image_id for image_id, _ in new}
    arrivals = {key: image_id for image_id, key in new if image_id not in edited}
    new_names = {image_id: arrivals.pop(key) for image_id, key in gone if image_id not in edited and key in arrivals}
    changed = len(edited) + len(new_names)
    return Change(len(new) - changed, changed, len(gone) - changed), new_names


def _captions(gone: Rows, new: Rows, new_names: dict[str, str]) -> Change:
    """Where a picture loses one caption and gains another, that is one changed caption."""
    gone = Counter((new_names.get(image_id, image_id), key) for image_id, key in gone.elements())
    lost = Counter(image_id for image_id, _ in (gone - new).elements())
    gained = Counter(image_id for image_id, _ in (new - gone).elements())
    changed = (lost & gained).total()
    return Change(gained.total() - changed, changed, lost.total() - changed)
