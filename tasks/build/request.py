"""What a build was asked to do."""

from dataclasses import dataclass

from ...storage.folder import Folder
from ...storage.store import Store
from .recipe import Recipe


@dataclass(frozen=True)
class Request:
    source: Folder
    store: Store
    recipe: Recipe
    stages: frozenset[str]  # what they need is added
    allow_shrink: bool = False
    refit_concepts: bool = False
    verify: bool = False
    dry_run: bool = False
    notes: tuple[str, ...] = ()  # for the summary
