"""A recipe: the settings of every stage of a build, and the graph that they make."""

import re
from dataclasses import dataclass, field

from ...models import user_code
from ...storage.sources.settings import SourceSettings
from ...storage.store import Store
from ..stages.clean import Clean, CleanSettings
from ..stages.clip import ClipCaptions, ClipImages, ClipSettings
from ..stages.concepts import Concepts, ConceptSettings
from ..stages.describe import Describe, DescribeSettings
from ..stages.ingest import Ingest
from ..stages.own import own_stage
from ..stages.patches import Patches, PatchSettings
from ..stages.regions import RegionSettings, regions_step
from ..stages.tag import TagSettings, tag_step
from ..stages.vlm import VlmSettings, VlmTokens
from ..stages.vocabulary import Vocabulary
from .graph import Graph
from .sharded import Sharded
from .step import ComputeSettings, Step


@dataclass(frozen=True)
class FeatureSet:
    """Other extractors, kept beside the default ones as `regions_NAME`, `clip_NAME` and `patches_NAME`."""

    regions: RegionSettings | None = None
    clip: ClipSettings | None = None
    patches: PatchSettings | None = None


@dataclass(frozen=True)
class Recipe:
    stages: tuple[str, ...] = ("clean", "tag", "regions", "clip", "concepts", "patches")
    extra: tuple[str, ...] = ()  # stages of one's own, as module:Class, which run besides those
    source: SourceSettings = field(default_factory=SourceSettings)
    clean: CleanSettings = field(default_factory=CleanSettings)
    tag: TagSettings = field(default_factory=TagSettings)
    regions: RegionSettings = field(default_factory=RegionSettings)
    clip: ClipSettings = field(default_factory=ClipSettings)
    concepts: ConceptSettings = field(default_factory=ConceptSettings)
    patches: PatchSettings = field(default_factory=PatchSettings)
    vlm: VlmSettings = field(default_factory=VlmSettings)
    describe: DescribeSettings = field(default_factory=DescribeSettings)
    sets: dict[str, FeatureSet] = field(default_factory=dict)
    compute: ComputeSettings = field(default_factory=ComputeSettings)

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[a-z0-9_]+", name) for name in self.sets):
            raise ValueError("a feature set's name becomes part of a view's: use a-z, 0-9 and _")
        if not all(map(user_code.is_reference, self.extra)):
            raise ValueError("extra lists stages of your own, each as module:Class")

    @property
    def own_stages(self) -> list[str]:
        return list(dict.fromkeys(filter(user_code.is_reference, (*self.stages, *self.extra))))

    def steps(self) -> list[Step]:
        """Every step that it has settings for. Of the user's own, those whose code they have named."""
        sets = {"": FeatureSet(self.regions, self.clip, self.patches)}
        sets |= {f"_{name}": feature_set for name, feature_set in self.sets.items()}
        steps: list[Step] = [Clean(self.clean), tag_step(self.tag, self.source.language)]
        for suffix, each in sets.items():
            patches = "patches" + (suffix if each.patches else "")
            steps += [regions_step(each.regions, suffix, patches_name=patches)] if each.regions else []
        for suffix, each in sets.items():
            steps += [ClipImages(each.clip, suffix), ClipCaptions(each.clip, suffix)] if each.clip else []
        steps += [Patches(each.patches, suffix) for suffix, each in sets.items() if each.patches]
        steps += [VlmTokens(self.vlm), Describe(self.describe)]
        return steps + [own_stage(name) for name in self.own_stages if user_code.is_permitted(name)]

    def graph(self, store: Store | None = None) -> Graph:
        """Every stage that a build of it could run, but for publishing, which joins those that do."""
        by_stage: dict[str, list[Step]] = {}
        for step in self.steps():
            by_stage.setdefault(step.stage, []).append(step.in_store(store) if store else step)
        sharded = [Sharded(name, steps) for name, steps in by_stage.items()]
        return Graph([Ingest(), *sharded, Vocabulary(), Concepts()])


# What `--stages` picks among. Ingest and publishing always run, and the vocabulary follows `clean`.
STAGES = tuple(node.name for node in Recipe().graph() if node.name not in (Ingest.name, Vocabulary.name))
