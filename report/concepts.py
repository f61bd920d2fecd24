"""Each concept's keywords and exemplars, and its place on the map with a sample of its pictures."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..storage import shards
from ..storage.snapshots import Snapshot
from ..storage.store import Store
from .dataset import Ask, first_captions
from .layout import SIZE, place_discs, place_dots
from .pictures import SMALL, Gallery, Picture

DOTS, EXEMPLARS = 3000, 6
_MOST_EXEMPLARS = 600

_DOTS = """
SELECT file_name, image_id, concept_id, vector FROM image_concepts
JOIN (SELECT image_id, file_name, key FROM images ORDER BY key, image_id LIMIT ?) USING (image_id)
ORDER BY key, image_id"""


class Dot(NamedTuple):
    x: float
    y: float
    name: str
    caption: str | None


@dataclass(frozen=True)
class Concept:
    concept_id: int
    size: int
    keywords: list[str]
    exemplars: list[Picture]
    x: float
    y: float
    radius: float
    dots: list[Dot]

    @property
    def title(self) -> str:
        """Its first keyword, and the next that is not another form of it."""
        others = [word for word in self.keywords if word[:3] != self.keywords[0][:3]]
        return ", ".join(self.keywords[:1] + others[:1]) or f"concept {self.concept_id}"

    @property
    def hue(self) -> int:
        """By its bearing on the map, so that like concepts have like colours."""
        return round(np.degrees(np.arctan2(self.y - SIZE[1] / 2, self.x - SIZE[0] / 2))) % 360


def describe_concepts(store: Store, snapshot: Snapshot, ask: Ask, gallery: Gallery) -> list[Concept]:
    """Largest first."""
    if "concept_model" not in snapshot.tables:
        return []
    rows = ask("SELECT * FROM concepts ORDER BY concept_id")
    directions = shards.vectors(store.read(snapshot.tables["concept_model"]).sort_by("concept_id")["weights"])
    centres, radii = place_discs(directions, np.array([row["size"] for row in rows]))
    sampled = ask(_DOTS, [DOTS])
    captions = first_captions(store, snapshot, [dot["image_id"] for dot in sampled])
    sampled = [dot | {"caption": caption} for dot, caption in zip(sampled, captions, strict=True)]
    shown = [row["exemplars"][: max(1, min(EXEMPLARS, _MOST_EXEMPLARS // len(rows)))] for row in rows]
    wanted = pa.array([image_id for ids in shown for image_id in ids], pa.string())
    images = {image["image_id"]: image for image in shards.lookup(gallery.images, wanted, on="image_id").to_pylist()}
    concepts = []
    for row, ids, centre, radius in zip(rows, shown, centres, radii.tolist(), strict=True):
        exemplars = [gallery.add(images[image_id], SMALL) for image_id in ids]
        dots = _dots([dot for dot in sampled if dot["concept_id"] == row["concept_id"]], centre, radius)
        x, y = centre.tolist()
        concepts.append(Concept(row["concept_id"], row["size"], row["keywords"], exemplars, x, y, radius, dots))
    return sorted(concepts, key=lambda concept: -concept.size)


def _dots(members: list[dict], centre: np.ndarray, radius: float) -> list[Dot]:
    if not members:
        return []
    places = centre + radius * place_dots(np.array([member["vector"] for member in members]))
    return [
        Dot(x, y, member["file_name"], member["caption"])
        for (x, y), member in zip(places.round(1).tolist(), members, strict=True)
    ]
