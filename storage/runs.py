"""A training run's folder. It holds all that captioning needs, so a copy of it works with no store."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from . import shards
from .errors import DataError
from .folder import PARTIAL, Folder
from .keys import key_of
from .outputs import check_new
from .snapshots import FORMAT, NewerError, read_versioned

State = Literal["running", "finished", "failed"]
UNSEALED = "?" * 32
IMPORTED = "imported"  # the model of a run that holds only another system's captions
EVALUATION_TABLES = ("predictions", "scores", "evaluations")
_COMPANIONS = ("trained.parquet", "curves.parquet", "concept_model.parquet", "index.safetensors")
EVENTS_FILE = re.compile(r"events\.out\.tfevents\.\d{8}")  # in `tensorboard/`
_OWN_FILE = re.compile(
    r"(run|words)\.json|(trained|curves|concept_model|selection)\.parquet|(xe|scst|last|start|index)\.safetensors"
    rf"|tensorboard/{EVENTS_FILE.pattern}"
    rf"|evaluations/[0-9a-f]{{16}}/({'|'.join(EVALUATION_TABLES)})\.parquet"
)
_LONGEST_HEADER = 2**24


@dataclass(frozen=True)
class RunRecord:
    run: str
    model: str
    snapshot: int
    preset: str
    changes: dict[str, str]  # to the preset, as they were asked for
    settings: dict[str, Any]
    features: dict[str, dict[str, Any]]  # what made each table that the model reads
    concepts: str | None  # the fingerprint of its concept model
    widths: dict[str, int]  # of each input
    data: str  # the fingerprint of what it trains and validates on
    state: State = "running"
    error: str | None = None
    best: dict[str, float] = field(default_factory=dict)  # validation CIDEr of each phase's checkpoint
    caveat: str | None = None  # to be shown with its validation scores
    parent: str | None = None
    created: str = ""
    finished: str | None = None  # when; format 1 did not record it
    condition: str | None = None  # the SQL that chose its train captions
    cleaning: str | None = "papers"  # the rule that made its words, unless it learns raw captions
    tagging: str | None = None  # the fingerprint of what made its tags; format 1 did not record it
    code: str | None = None  # the revision of a user's own captioner

    @property
    def imported(self) -> bool:
        return self.model == IMPORTED


@dataclass(frozen=True)
class Run:
    folder: Folder

    @property
    def name(self) -> str:
        return self.folder.name

    def exists(self) -> bool:
        return self.folder.exists("run.json")

    def record(self) -> RunRecord:
        return read_versioned(self.read_bytes("run.json"), self.folder.path("run.json"), RunRecord)

    def save_record(self, record: RunRecord) -> None:
        self.folder.write("run.json", json.dumps({"format": FORMAT, **asdict(record)}, indent=1).encode())

    def is_live(self) -> bool:
        return self.folder.is_locked("train")

    def check_has_model(self) -> None:
        if self.record().imported:
            raise DataError(f"{self.name} holds only another system's captions: it has no model")

    def state(self) -> str:
        state = self.record().state
        return "interrupted" if state == "running" and not self.is_live() else state

    def words(self) -> list[str]:
        """Empty for a run that has no word list."""
        try:
            return json.loads(self.read_bytes("words.json"))
        except ValueError:
            raise shards.DamagedError(self.folder.path("words.json"), "it is not JSON") from None

    def save_words(self, words: list[str]) -> None:
        self.folder.write("words.json", json.dumps(words, ensure_ascii=False).encode())

    def table(self, kind: str) -> pa.Table:
        return shards.read(self.folder, f"{kind}.parquet")

    def save_table(self, kind: str, table: pa.Table) -> None:
        self.folder.write(f"{kind}.parquet", shards.encode(table))

    def checkpoint(self, name: str = "best") -> str:
        """The file of `last`, of a phase's best, or of the `best` among those."""
        best = self.record().best
        if name == "best" and best:
            name = max(best, key=lambda phase: best[phase])
        if name not in (*best, "last") or not (name in best or self.folder.exists("last.safetensors")):
            have = f"It has: best, {', '.join(best)}" if best else "It has not finished an epoch"
            raise DataError(f"Run {self.name} has no checkpoint {name!r}. {have}")
        return f"{name}.safetensors"

    def checksum(self, file: str) -> str:
        """The hash of a checkpoint's tensors, which is read from its header."""
        try:
            with self.folder.open(file) as opened:
                length = int.from_bytes(opened.read(8), "little")
                return json.loads(opened.read(min(length, _LONGEST_HEADER)))["__metadata__"]["checksum"]
        except FileNotFoundError:
            raise shards.DamagedError(self.folder.path(file), "no such file") from None
        except (ValueError, KeyError, TypeError):
            raise shards.DamagedError(self.folder.path(file), "its header cannot be read") from None

    def delete(self) -> list[str]:
        """Removes the files that a run writes, and returns the names of any others, which stay."""
        self.folder.remove("run.json")  # first, so that what is left is no run
        if self.folder.local and Path(self.folder.url).is_symlink():
            Path(self.folder.url).unlink()
            return []
        for name in filter(_OWN_FILE.fullmatch, self.folder.walk()):
            self.folder.remove(name)
        self.folder.remove(".train.lock")
        if self.folder.local:
            _remove_leftovers(Path(self.folder.url))
        return sorted(self.folder.walk())

    def export(self, destination: Folder, checkpoint: str = "best") -> None:
        """A folder with one checkpoint, and all else that captioning needs."""
        self.check_has_model()
        check_new(destination.url)
        file, record = self.checkpoint(checkpoint), self.record()
        for name in (file, "words.json", *filter(self.folder.exists, _COMPANIONS)):
            destination.write(name, self.read_bytes(name))
        phase = file.removesuffix(".safetensors")
        Run(destination).save_record(replace(record, best={phase: record.best.get(phase, 0.0)}))

    def save_sealed(self, name: str, content: bytes) -> None:
        """For a safetensors file whose header holds `UNSEALED`, which becomes the hash of the tensors."""
        start = _payload_start(content)
        header = content[:start].replace(UNSEALED.encode(), key_of(memoryview(content)[start:]).encode())
        self.folder.write(name, header + content[start:])

    def read_sealed(self, name: str) -> bytes:
        content = self.read_bytes(name)
        start = _payload_start(content)
        if key_of(memoryview(content)[start:]).encode() not in content[:start]:
            raise shards.DamagedError(self.folder.path(name), "its checksum is wrong")
        return content

    def damaged_files(self, thorough: bool) -> list[str]:
        """Checkpoints are large, so they are read only when `thorough`."""
        present, wanted = set(self.folder.walk()), {"run.json", "words.json", "trained.parquet"}
        with suppress(DataError):
            record = self.record()
            wanted |= {f"{phase}.safetensors" for phase in record.best}
            wanted |= {"concept_model.parquet"} if "concepts" in record.widths else set()
            wanted |= {"selection.parquet"} if record.condition else set()
        wanted |= {f"evaluations/{name}/{kind}.parquet" for name in self.evaluations() for kind in EVALUATION_TABLES}
        return sorted(file for file in wanted | present if file not in present or not self._reads(file, thorough))

    def _reads(self, file: str, thorough: bool) -> bool:
        try:
            if file.endswith(".parquet"):
                shards.read(self.folder, file)
            elif file.endswith(".safetensors") and thorough:
                self.read_sealed(file)
            elif read := {"run.json": self.record, "words.json": self.words}.get(file):
                read()
        except NewerError:
            raise
        except DataError:
            return False
        return True

    def read_bytes(self, name: str) -> bytes:
        try:
            return self.folder.read(name)
        except FileNotFoundError:
            raise shards.DamagedError(self.folder.path(name), "no such file") from None

    def evaluations(self) -> list[str]:
        names = self.folder.names("evaluations")
        return [name for name in names if self.folder.exists(f"evaluations/{name}/evaluations.parquet")]

    def evaluation_table(self, evaluation_id: str, kind: str) -> pa.Table:
        return shards.read(self.folder, f"evaluations/{evaluation_id}/{kind}.parquet")

    def save_evaluation(self, evaluation_id: str, tables: dict[str, pa.Table]) -> None:
        """`evaluations.parquet` is written last, and marks the others as whole."""
        for kind in EVALUATION_TABLES:
            self.folder.write(f"evaluations/{evaluation_id}/{kind}.parquet", shards.encode(tables[kind]))

    def remove_evaluation(self, evaluation_id: str) -> None:
        for kind in reversed(EVALUATION_TABLES):
            self.folder.remove(f"evaluations/{evaluation_id}/{kind}.parquet")


def _remove_leftovers(folder: Path) -> None:
    """A killed run's half-written files, and then each of its folders that is empty."""
    for place in (*folder.glob("evaluations/*"), folder / "evaluations", folder / "tensorboard", folder):
        for partial in place.glob(f".*{PARTIAL}"):
            partial.unlink()
        with suppress(OSError):
            place.rmdir()


def _payload_start(safetensors: bytes) -> int:
    return 8 + int.from_bytes(safetensors[:8], "little")
