"""A model-written caption for every picture, from the pretrained captioner or from a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from ...models.vlm.settings import UNTRAINED_DECODING, UNTRAINED_PROMPT
from ...storage.errors import DataError
from ...storage.keys import fingerprint
from ...storage.picture_features import StoredFeatures
from ...storage.runs import Run
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.step import ComputeSettings, Model, Step, load_once
from ..settings import differences, to_dict

if TYPE_CHECKING:
    from ..runs.family import Writer


@dataclass(frozen=True)
class DescribeSettings:
    run: str | None = None  # a finished run's name or folder, `latest` or `latest:MODEL`; unless set, no run


@dataclass(frozen=True)
class Describe(Step[DescribeSettings]):
    """Reads the features that other stages have stored, and never a picture's file."""

    run: Run | None = None
    table_names: tuple[str, ...] = ("vlm",)
    store: Store | None = field(default=None, compare=False)
    tables: Mapping[str, Table] = field(default_factory=dict, compare=False)  # by kind

    settings_class = DescribeSettings
    kind = "descriptions"
    stage = "describe"
    reads = "keys"
    shard_rows = 256
    batches = (32, 256)

    def in_store(self, store: Store) -> Self:
        """A run that cannot be found stops only a build that has this stage, so that is left to `find_revision`."""
        from ..runs.stored import StoredRun, find_run

        if self.settings.run is None:
            return self
        try:
            stored = StoredRun(find_run(self.settings.run, store))
            features = stored.record.features
        except DataError:
            return replace(self, table_names=())
        last = store.latest()
        names = (_table_name(kind, made_by, last.tables if last else {}) for kind, made_by in features.items())
        return replace(self, run=stored.run, table_names=tuple(names))

    @property
    def needs(self) -> tuple[str, ...]:
        return self.table_names

    @property
    def made_by(self) -> dict[str, Any]:
        return super().made_by | {"features": {kind: table.made_by for kind, table in self.tables.items()}}

    def given(self, store: Store, tables: Mapping[str, Table]) -> Self:
        return replace(
            self, store=store, tables={tables[name].kind: tables[name] for name in self.needs if name in tables}
        )

    def find_revision(self) -> str:
        from ..runs.stored import StoredRun, find_run

        if self.settings.run is None:
            return fingerprint([UNTRAINED_PROMPT, to_dict(UNTRAINED_DECODING)])
        run = self.run or find_run(self.settings.run, self.store)
        record = StoredRun(run).record
        if record.state != "finished":
            raise DataError(f"describe.run is {run.name}, which has not finished training. Name a finished run")
        for kind, made_by in record.features.items():
            changes = differences(self.tables[kind].made_by, made_by) if kind in self.tables else ["they are imported"]
            if changes:
                raise DataError(
                    f"{run.name} cannot describe these pictures: it needs other {kind} features than this build "
                    f"makes ({'; '.join(changes)}). Build with the run's settings, or set describe.run to another"
                )
        return f"{run.name} {run.checksum(run.checkpoint())}"

    def load(self, compute: ComputeSettings) -> Model:
        store = self.store
        assert store is not None
        if self.run:
            model = self.run.name
            writer = load_once(_run_writer, self.run, self.revision, compute)
        else:
            from ..runs.vlm_writer import untrained_writer

            model = self.tables["vlm"].made_by["settings"]["model"]
            writer = load_once(untrained_writer, model, self.tables["vlm"].made_by["revision"], compute)

        def describe(keys: list[str]) -> dict[str, Any]:
            written = writer.write([StoredFeatures(store, self.tables, pa.table({"key": keys}))], lambda count: None)
            return {"caption": [each.text for each in written], "model": [model] * len(keys)}

        return describe


def _table_name(kind: str, made_by: dict[str, Any], tables: Mapping[str, Table]) -> str:
    """The feature set that was made in this way, or else the default one."""
    alike = (name for name, table in tables.items() if (table.kind, table.made_by) == (kind, made_by))
    return min((name for name in alike if not tables[name].imported), default=kind)


def _run_writer(run: Run, revision: str, compute: ComputeSettings) -> "Writer":
    """The revision is there so that `load_once` tells apart two runs that have had one name."""
    from ..runs.family import family_of
    from ..runs.stored import StoredRun

    stored = StoredRun(run)
    return family_of(stored.record.model).writer([stored], "best", stored.settings.decode, compute)
