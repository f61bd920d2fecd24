"""Cleaning: each caption's tokens."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ...models import text
from ...storage.snapshots import Table
from ..build.step import ComputeSettings, Model, Step


@dataclass(frozen=True)
class CleanSettings:
    rule: text.Rule | None = None  # unless set, a store keeps the rule that it has, and a new one takes `facts`


def rule_of(tokens: Table) -> text.Rule:
    return tokens.made_by["settings"].get("rule", "papers")


def recorded(rule: text.Rule) -> dict[str, Any]:
    """In `made_by`, no rule means the papers'."""
    return {} if rule == "papers" else {"rule": rule}


class Clean(Step[CleanSettings]):
    settings_class = CleanSettings
    kind = "tokens"
    stage = "clean"
    reads = "captions"
    shard_rows = 131072
    batches = (16384, 16384)

    @property
    def rule(self) -> text.Rule:
        return self.settings.rule or "facts"

    @property
    def made_by(self) -> dict[str, Any]:
        return {"settings": recorded(self.rule), "revision": self.revision}

    @property
    def uses_torch(self) -> bool:
        return False

    def pinned(self, published: Table | None) -> Self:
        rule = rule_of(published) if published and self.settings.rule is None else self.rule
        return replace(self, settings=CleanSettings(rule)).resolved()

    def find_revision(self) -> str:
        return "1"

    def load(self, compute: ComputeSettings) -> Model:
        return lambda captions: {"tokens": [text.clean(caption, self.rule) for caption in captions]}
