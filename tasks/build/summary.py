"""What a build did, or would do."""

from dataclasses import dataclass, field

_SPLITS = ("train", "val", "test", "unassigned")


@dataclass(frozen=True)
class Work:
    table: str
    computed: int
    reused: int
    why: str


@dataclass(frozen=True)
class Change:
    added: int = 0
    changed: int = 0
    removed: int = 0

    def __str__(self) -> str:
        return f"{self.added:,} added, {self.changed:,} changed, {self.removed:,} removed"


@dataclass(frozen=True)
class Summary:
    store: str
    snapshot: int | None  # none for a dry run
    published: bool
    splits: dict[str, int]
    captions: int
    rejects: int
    changes: dict[str, Change]  # of `images` and `captions`, since the last snapshot
    uncaptioned: int  # pictures
    work: list[Work]
    notes: list[str] = field(default_factory=list)

    def headline(self) -> str:
        splits = ", ".join(f"{self.splits[name]:,} {name}" for name in _SPLITS if name in self.splits)
        outcome = "published" if self.published else "is up to date"
        state = "Dry run" if self.snapshot is None else f"Snapshot {self.snapshot} {outcome}"
        images = f"{sum(self.splits.values()):,} images ({splits})"
        return f"{state}: {images}, {self.captions:,} captions, {self.rejects:,} rejected."

    def news(self) -> str:
        changes = [f"{name.capitalize()}: {change}." for name, change in self.changes.items()]
        return " ".join([*changes, f"Images with no caption: {self.uncaptioned:,}."])

    def table(self) -> tuple[list[str], list[list[object]]]:
        rows: list[list[object]] = [[work.table, work.computed, work.reused, work.why] for work in self.work]
        return ["table", "to compute" if self.snapshot is None else "computed", "reused", "why"], rows
