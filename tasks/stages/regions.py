"""Region features. A new extractor is a module with `find_weights` and a `Detector`, and a line in `EXTRACTORS`."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from ...models import user_code
from ...storage.features import TensorLookup
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.step import ComputeSettings, Model, Step, load_once
from ..settings import from_dict
from .patches import Patches

DETR = "facebook/detr-resnet-50"
_BOTTOM_UP_MIN_SIZE = 16  # the original extractor's TEST.RPN_MIN_SIZE


class Extractor(NamedTuple):
    detector: str  # named rather than imported, so that planning needs no torch
    find_weights: str
    defaults: dict[str, Any]  # of the settings that it takes, besides `boxes` and `threshold`


EXTRACTORS = {
    "detr": Extractor("detr:Detr", "detr:find_weights", {"weights": DETR, "size": 480, "enlarge": False}),
    "faster-rcnn": Extractor(
        "faster_rcnn:FasterRcnn",
        "rcnn.files:find_weights",
        {"weights": "unc-nlp/frcnn-vg-finetuned", "size": 600, "config": None, "proposals": 300},
    ),
}


@dataclass(frozen=True)
class RegionSettings:
    """What is unset takes the extractor's default."""

    extractor: str = "detr"  # or faster-rcnn, or an `Extractor` of one's own as module:Class
    weights: str | None = None  # a repository on the hub, a name in detectron2's zoo, or a local copy
    boxes: Literal["fixed", "adaptive"] = "fixed"  # 36, or the 10 to 100 that reach the threshold
    threshold: float = 0.2
    size: int | None = None  # the short side, in pixels
    enlarge: bool | None = None  # DETR: whether smaller pictures are scaled up to that size
    config: str | None = None  # Faster R-CNN: detectron2's YAML file, for weights of one's own
    proposals: int | None = None  # Faster R-CNN
    min_size: int | None = None  # Faster R-CNN: drops proposals with a shorter side, in the original's pixels
    # DETR: the patches inside each box, or its own ResNet's. Unless set, a store keeps what it has, or takes patches
    features: Literal["patches", "detector"] | None = None

    def __post_init__(self) -> None:
        if user_code.is_reference(self.extractor):
            if any(getattr(self, each.name) != each.default for each in fields(self) if each.name != "extractor"):
                raise ValueError("your own extractor takes no other settings. Keep them in its class")
            return
        if self.extractor not in EXTRACTORS:
            raise ValueError(f"extractor must be one of {', '.join(EXTRACTORS)}, or your own as module:Class")
        for name in ("enlarge", "config", "proposals"):
            if getattr(self, name) is not None and name not in EXTRACTORS[self.extractor].defaults:
                raise ValueError(f"{name} does not apply to the {self.extractor} extractor")
        if self.min_size is not None and (self.extractor != "faster-rcnn" or self.min_size < 0):
            raise ValueError("min_size is for the faster-rcnn extractor, and must be 0 or more")
        if self.features == "patches" and self.extractor != "detr":
            raise ValueError("features=patches is for the detr extractor")
        if not 64 <= self.options["size"] <= 2048 or not 0 <= self.threshold <= 1:
            raise ValueError("size must be from 64 to 2048, and threshold from 0 to 1")

    @property
    def options(self) -> dict[str, Any]:
        defaults = EXTRACTORS[self.extractor].defaults
        given = {name: value for name in defaults if (value := getattr(self, name)) is not None}
        options = defaults | given
        if self.extractor == "faster-rcnn" and (min_size := self._min_size(options)):
            options["min_size"] = min_size
        return options

    def _min_size(self, options: dict[str, Any]) -> int:
        """The Visual Genome model keeps to the original extractor, and detectron2's models to their own config."""
        from ...models.extractors.rcnn.files import zoo_name

        if self.min_size is not None:
            return self.min_size
        return 0 if options["config"] or zoo_name(options["weights"]) else _BOTTOM_UP_MIN_SIZE


def trained_on_coco(made_by: dict[str, Any]) -> bool:
    """DETR's and the zoo's weights, by their names or those of their local copies."""
    settings = made_by["settings"]
    zoo = "COCO-" in f"{settings.get('weights')} {settings.get('config')}"
    return zoo or (settings["extractor"] == "detr" and "detr-resnet" in settings["weights"])


class Regions(Step[RegionSettings]):
    settings_class = RegionSettings
    kind = "regions"
    stage = "regions"
    reads = "images"
    shard_rows = 256
    batches = (8, 16)

    @classmethod
    def that_made(cls, made_by: Mapping[str, Any]) -> "Regions":
        settings = made_by["settings"]
        if "patches" in made_by:
            patches = Patches.that_made(made_by["patches"])
            return PooledRegions(from_dict(RegionSettings, settings), revision=made_by["revision"], patches=patches)
        if settings["extractor"] == "detr":
            settings = {"features": "detector", **settings}
        if settings["extractor"] == "faster-rcnn":
            settings = {"min_size": 0, **settings}
        return regions_step(from_dict(RegionSettings, settings), revision=made_by["revision"])

    def pinned(self, published: Table | None) -> Self:
        """A table that was made with no least size stays so until `min_size` is set, since remaking it takes days."""
        step = self
        if published and self.settings.extractor == "faster-rcnn" and self.settings.min_size is None:
            unfiltered = replace(self, settings=replace(self.settings, min_size=0))
            if unfiltered.made_by["settings"] == published.made_by["settings"]:
                step = unfiltered
        return super(Regions, step).pinned(published)

    @property
    def made_by(self) -> dict[str, Any]:
        settings = self.settings
        threshold = {"threshold": settings.threshold} if settings.boxes == "adaptive" else {}
        chosen = {"extractor": settings.extractor, "boxes": settings.boxes, **threshold, **settings.options}
        return {"settings": chosen, "revision": self.revision}

    def may_keep(self, revision: str) -> bool:
        return not any(Path(self.settings.options.get(name) or "").is_absolute() for name in ("weights", "config"))

    def find_revision(self) -> str:
        options = self.settings.options
        config = {"config": options["config"]} if "config" in options else {}
        find = _named(EXTRACTORS[self.settings.extractor].find_weights)
        return find(options["weights"], self.revision, **config).revision

    def detector(self, compute: ComputeSettings) -> Any:
        settings = self.settings
        options = settings.options | {
            "adaptive": settings.boxes == "adaptive",
            "threshold": settings.threshold,
        }
        build = _named(EXTRACTORS[settings.extractor].detector)
        return load_once(build, options.pop("weights"), self.revision, compute.hardware(), **options)

    def load(self, compute: ComputeSettings) -> Model:
        detector = self.detector(compute)
        return lambda images: _columns(detector(images))


@dataclass(frozen=True)
class PooledRegions(Regions):
    """DETR's boxes, with features that are pooled from the `patches` table."""

    patches_name: str = "patches"
    patches: Patches | None = None  # what made that table
    store: Store | None = field(default=None, compare=False)
    table: Table | None = field(default=None, compare=False)  # a picture that is in no store has its patches computed

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.patches_name,)

    @property
    def made_by(self) -> dict[str, Any]:
        return super().made_by | {"patches": self.patches and self.patches.made_by}

    def in_store(self, store: Store) -> Any:
        last = store.latest()
        published = last.tables.get(self.name) if last else None
        if self.settings.features or not published or "patches" in published.made_by:
            return self
        keeps_its_own = published.imported or published.made_by["settings"]["extractor"] == "detr"
        return Regions(self.settings, self.suffix) if keeps_its_own else self

    def given(self, store: Store, tables: Mapping[str, Table]) -> Self:
        table = tables[self.patches_name]
        return replace(self, patches=Patches.that_made(table.made_by), store=store, table=table)

    def feed(self, keys: list[str], pictures: Iterator[Any]) -> Any:
        return zip(keys, pictures, strict=True)

    @cached_property
    def stored_grids(self) -> TensorLookup | None:
        return TensorLookup(self.store, self.table, "grid") if self.store and self.table else None

    def load(self, compute: ComputeSettings) -> Model:
        from ...models.extractors.pooled_regions import pooled_regions

        assert self.patches
        stored = self.stored_grids
        encode = None if stored else self.patches.load(compute)
        detector = self.detector(compute)

        def detect(keyed_pictures: Iterator[tuple[str, Any]]) -> dict[str, Any]:
            sizes, grids = {}, []

            def pictures() -> Iterator[Any]:
                for key, picture in keyed_pictures:
                    sizes[key] = picture.size
                    if encode:
                        grids.extend(encode([picture])["grid"])
                    yield picture

            found = detector(pictures())
            each = zip(found, sizes.values(), stored(list(sizes)) if stored else grids, strict=True)
            return _columns([pooled_regions(regions, size, grid, detector.classes) for regions, size, grid in each])

        return detect


class OwnRegions(Regions):
    @property
    def made_by(self) -> dict[str, Any]:
        return {"settings": {"extractor": self.settings.extractor}, "revision": self.revision}

    def may_keep(self, revision: str) -> bool:
        """A build that was not told to trust the code can still see that the table lacks nothing."""
        return not user_code.is_permitted(self.settings.extractor)

    def find_revision(self) -> str:
        from ...models.extractors.own import Extractor

        return user_code.revision_of(user_code.load(self.settings.extractor, Extractor), self.revision)

    def detector(self, compute: ComputeSettings) -> Any:
        from ...models.extractors.own import OwnDetector

        return load_once(OwnDetector, self.settings.extractor, self.revision, compute.hardware())


def regions_step(
    settings: RegionSettings, suffix: str = "", revision: str | None = None, patches_name: str = "patches"
) -> Regions:
    if user_code.is_reference(settings.extractor):
        return OwnRegions(settings, suffix, revision)
    if settings.extractor == "detr" and settings.features != "detector":
        return PooledRegions(settings, suffix, revision, patches_name)
    return Regions(settings, suffix, revision)


def _columns(found: Sequence[Any]) -> dict[str, Any]:
    columns = {name: [getattr(regions, name) for regions in found] for name in found[0]._fields}
    return columns | {"boxes": [boxes.tolist() for boxes in columns["boxes"]]}


def _named(name: str) -> Any:
    return pkgutil.resolve_name(f"capmill.models.extractors.{name}")
