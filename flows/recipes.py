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
from ..tasks.build.build import Request
from ..tasks.build.recipe import Recipe, Stage
from ..tasks.settings import from_dict, override
from ..tasks.stages.captions import TagSettings
from ..tasks.stages.regions import RegionSettings

RECIPES = {
    "portable": Recipe(),
    "paper": Recipe(tag=TagSettings(tagger="stanza"), regions=RegionSettings(extractor="faster-rcnn")),
}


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
    last = target.latest() if remember else None
    if source is None and last is None:
        raise DataError(f"{target} holds no build to repeat. Give the source: capmill build SOURCE --store DIR")
    remembered = from_dict(Recipe, last.recipe) if last else Recipe()
    # How to read the source, and the sets kept for comparison, belong to the store whatever the recipe.
    kept = {"source": remembered.source, "sets": remembered.sets}
    chosen = override(named_recipe(recipe, kept) if recipe else remembered, settings or {})
    if stages is not None:
        wanted = override(chosen, {"stages": list(stages)}).stages
    elif last and source is None and recipe is None and chosen.stages == remembered.stages:
        wanted = _stages_in(last, chosen)
    else:
        wanted = chosen.stages
    if chosen.source.captions_only:
        if needing := set(wanted if stages is not None else ()) - {"clean", "tag"}:
            raise DataError(f"The {needing.pop()} stage needs pictures, and source.captions_only is set")
        wanted = override(chosen, {"stages": sorted({"clean", "tag"}.intersection(wanted))}).stages
    location = Folder.at(source if source is not None else last.source if last else "")
    return Request(location, target, chosen, frozenset(wanted), **options)


def named_recipe(recipe: str, kept: dict[str, Any]) -> Recipe:
    """A recipe file holds settings, and may name the recipe that they change with `extends`."""
    changes = read_toml(Path(recipe)) if recipe not in RECIPES and Path(recipe).is_file() else {"extends": recipe}
    base = changes.pop("extends", "portable")
    if base not in RECIPES:
        raise DataError(f"There is no recipe {base!r}. Use {', '.join(RECIPES)}, or the path of a TOML file")
    return override(replace(RECIPES[base], **kept), changes)


def _stages_in(snapshot: Snapshot, recipe: Recipe) -> tuple[Stage, ...]:
    built = {step.stage for step in recipe.steps() if step.name in snapshot.tables}
    built |= {"concepts"} if "concept_model" in snapshot.tables else set()
    return override(recipe, {"stages": sorted(built)}).stages
