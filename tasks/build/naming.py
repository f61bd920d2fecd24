"""From the names that a user wrote to the stages of a graph."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...models import user_code
from ...storage.errors import DataError
from ..settings import flatten
from ..stages.own import own_stage
from .recipe import STAGES, Recipe

_NAMING_CODE = ("stages", "extra", "extractor", "tagger", "model", "models")


def permit_named(changes: Mapping[str, Any], folder: Path = Path()) -> list[str]:
    """Lets the code that these settings name be imported, and returns it. Never call it on what a store remembers."""
    values = [value for key, value in flatten(changes) if key.rpartition(".")[2] in _NAMING_CODE]
    texts = [str(text) for value in values for text in (value if isinstance(value, list | tuple) else [value])]
    names = [name.strip(" \"'[]") for text in texts for name in text.split(",")]
    references = list(filter(user_code.is_reference, names))
    user_code.permit(references, folder)
    return references


def permit_modules(modules: Iterable[str], folder: Path) -> None:
    """For modules that the user listed by themselves, as under `code` in `capmill.toml`."""
    user_code.permit(modules, folder)


def stage_names(recipe: Recipe, names: Iterable[str], asked: bool) -> tuple[frozenset[str], tuple[str, ...]]:
    """The stages to run, and notes on those left out. One that cannot run is an error if it was `asked` for."""
    graph, wanted, notes = recipe.graph(), set(), []
    for name in dict.fromkeys(names):
        if user_code.is_reference(name) and not user_code.is_permitted(name):
            module = name.partition(":")[0]
            notes.append(f"{name} was not run, since capmill imports only code that you name. Add --code {module}.")
        elif user_code.is_reference(name):
            wanted.add(own_stage(name).stage)
        elif name == "tag" and not asked and not recipe.tag.knows(recipe.source.language):
            notes.append(
                f"The captions have no tags, since the portable tagger lacks the language {recipe.source.language}. "
                "Only the pos models need them; for those, set tag.tagger=stanza."
            )
        elif name in graph:
            wanted.add(name)
        elif name != "publish":
            raise DataError(f"There is no stage {name!r}. Use any of {', '.join(STAGES)}, or your own as module:Class")
    if recipe.source.captions_only:
        text_only = {"ingest", "vocabulary"} | {node.name for node in graph if "images" not in node.reads}
        if asked and (needing := sorted(wanted - text_only)):
            raise DataError(f"The {needing[0]} stage needs pictures, and source.captions_only is set")
        wanted &= text_only
    return frozenset(wanted), tuple(notes)
