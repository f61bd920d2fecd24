"""The named recipes, and how a build's options combine with what its store remembers."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..storage.errors import DataError
from ..storage.folder import Folder
from ..storage.snapshots import Snapshot
from ..storage.store import Store
from ..tasks.build.naming import permit_named, stage_names
from ..tasks.build.recipe import Recipe
from ..tasks.build.request import Request
from ..tasks.settings import flatten, from_dict, override
from ..tasks.stages.clean import CleanSettings
from ..tasks.stages.concepts import MODEL, ConceptSettings
from ..tasks.stages.regions import RegionSettings
from ..tasks.stages.tag import TagSettings

RECIPES = {
    "portable": Recipe(),
    "paper": Recipe(
        stages=("clean", "tag", "regions", "clip", "concepts"),
        clean=CleanSettings(rule="papers"),
        tag=TagSettings(tagger="stanza"),
        regions=RegionSettings(extractor="faster-rcnn"),
        concepts=ConceptSettings(
            min_cluster_size=30, selection="eom", use_captions=True, representation="concept", sample=None
        ),
    ),
}
_CONCEPTS_KEPT = (
    "The store keeps its own concept settings, which are not this recipe's. "
    "To take the recipe's, build with it and with --refit-concepts."
)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DataError(f"{path} is not valid TOML: {error}") from None


def make_request(
    source: str | None,
    store: str,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    stages: Sequence[str] | None = None,
    remember: bool = True,
    **options: bool,
) -> Request:
    """Whatever is not given is what the store was last built with, unless `remember` is off."""
    target = Store.at(store)
    target.check_is_ours()
    latest = target.latest()
    last = latest if remember else None
    if source is None and last is None:
        raise DataError(f"{target} holds no build to repeat. Give the source: capmill build SOURCE --store DIR")
    remembered = from_dict(Recipe, last.recipe) if last else Recipe()
    # How to read the source, the sets kept for comparison and one's own stages are the store's, whatever the recipe.
    kept: dict[str, Any] = {"source": remembered.source, "sets": remembered.sets, "extra": remembered.extra}
    chosen = override(named_recipe(recipe, kept) if recipe else remembered, settings or {})
    recipe_notes = []
    if recipe and latest and not options.get("refit_concepts") and _would_replace_its_concepts(latest, chosen):
        kept["concepts"] = from_dict(ConceptSettings, latest.recipe.get("concepts", {}))
        keeping = override(named_recipe(recipe, kept), settings or {})
        if keeping.concepts.representation == "bertopic":  # or else a setting asks for the change by name
            chosen = keeping
            recipe_notes.append(_CONCEPTS_KEPT)
    permit_named(settings or {})
    own = permit_named({"stages": list(stages or ())})
    chosen = replace(chosen, extra=tuple(dict.fromkeys([*chosen.extra, *own])))
    repeats = last is not None and source is None and recipe is None and chosen.stages == remembered.stages
    if stages is not None:
        wanted, notes = stage_names(chosen, stages, asked=True)
    else:
        usual = _stages_in(last, chosen) if last and repeats else chosen.stages
        wanted, notes = stage_names(chosen, [*usual, *chosen.own_stages], asked=False)
    location = Folder.at(source if source is not None else last.source if last else "")
    return Request(location, target, chosen, wanted, notes=(*notes, *recipe_notes), **options)


def named_recipe(recipe: str, kept: dict[str, Any]) -> Recipe:
    """A recipe file holds settings, and may name the recipe that they change with `extends`."""
    changes = read_toml(Path(recipe)) if recipe not in RECIPES and Path(recipe).is_file() else {"extends": recipe}
    base = changes.pop("extends", "portable")
    if base not in RECIPES:
        raise DataError(f"There is no recipe {base!r}. Use {', '.join(RECIPES)}, or the path of a TOML file")
    permit_named(changes, folder=Path(recipe).parent)
    return override(replace(RECIPES[base], **kept), changes)


def _would_replace_its_concepts(snapshot: Snapshot, chosen: Recipe) -> bool:
    """Whether naming the `paper` recipe again would replace concepts that were made in BERTopic's way.

    A deployment names its recipe at every run, and new concepts would have it train its models again.
    A store does not record its recipe's name, so the tagger and the detector stand for it.
    """
    had = dict(flatten(snapshot.recipe))
    if MODEL not in snapshot.tables or had.get("concepts.representation") == "concept":
        return False
    same_tagger = had.get("tag.tagger") == chosen.tag.tagger
    same_detector = had.get("regions.extractor") == chosen.regions.extractor
    return chosen.concepts.representation == "concept" and (same_tagger or same_detector)


def _stages_in(snapshot: Snapshot, recipe: Recipe) -> list[str]:
    return [node.name for node in recipe.graph() if not snapshot.tables.keys().isdisjoint(node.fills)]
