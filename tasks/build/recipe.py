"""A recipe: the settings of every stage of a build."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from ...storage.sources.listing import SourceSettings
from ..stages.captions import TAGGERS, Clean, CleanSettings, TagSettings
from ..stages.clip import ClipCaptions, ClipImages, ClipSettings
from ..stages.concepts import ConceptSettings
from ..stages.regions import Regions, RegionSettings
from .step import ComputeSettings, Step

Stage = Literal["clean", "tag", "regions", "clip", "concepts"]
STAGES: tuple[Stage, ...] = get_args(Stage)
_NEEDS: dict[Stage, set[Stage]] = {"tag": {"clean"}, "concepts": {"clean", "clip"}}


@dataclass(frozen=True)
class FeatureSet:
    """Other extractors, kept beside the default ones as `regions_NAME` and `clip_NAME`."""

    regions: RegionSettings | None = None
    clip: ClipSettings | None = None


@dataclass(frozen=True)
class Recipe:
    stages: tuple[Stage, ...] = STAGES
    source: SourceSettings = field(default_factory=SourceSettings)
    tag: TagSettings = field(default_factory=TagSettings)
    regions: RegionSettings = field(default_factory=RegionSettings)
    clip: ClipSettings = field(default_factory=ClipSettings)
    concepts: ConceptSettings = field(default_factory=ConceptSettings)
    sets: dict[str, FeatureSet] = field(default_factory=dict)
    compute: ComputeSettings = field(default_factory=ComputeSettings)

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[a-z0-9_]+", name) for name in self.sets):
            raise ValueError("a feature set's name becomes part of a view's: use a-z, 0-9 and _")

    def steps(self) -> list[Step]:
        """Every step that it has settings for, in the order in which they run."""
        sets = {"": FeatureSet(self.regions, self.clip)} | {f"_{name}": set_ for name, set_ in self.sets.items()}
        steps: list[Step] = [
            Clean(CleanSettings()),
            TAGGERS[self.tag.tagger](self.tag, language=self.source.language),
        ]
        steps += [Regions(set_.regions, suffix) for suffix, set_ in sets.items() if set_.regions]
        for suffix, set_ in sets.items():
            steps += [ClipImages(set_.clip, suffix), ClipCaptions(set_.clip, suffix)] if set_.clip else []
        return steps


def with_needs(stages: set[Stage]) -> set[Stage]:
    return stages.union(*(_NEEDS.get(stage, ()) for stage in stages))
