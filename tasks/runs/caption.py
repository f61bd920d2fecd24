"""Captions picture files with a run, from features made exactly as its store made them."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...models.captioners.vocabulary import END, sentence
from ...models.text import TAGS
from ...storage import shards
from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.images import SUFFIXES, UnreadableError, read_image
from ...storage.keys import key_of
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.jobs import Job, in_batches, run_job
from ..stages.clip import ClipImages
from ..stages.regions import Regions
from ..transfer.imports import IMPORTED
from .rerank import Reranker
from .stored import decoding_settings, ensemble, home_of, tables_made_by

if TYPE_CHECKING:
    from ...training.predict import Prediction

Location = str | os.PathLike[str]
_STEPS = {"clip": ClipImages, "regions": Regions}
_AT_ONCE = 1024


@dataclass(frozen=True)
class Caption:
    """The lists have an entry for each word, and are none where the model has no such thing."""

    image: str
    caption: str
    tags: list[str] | None = None  # as the model predicted them
    gates: list[float] | None = None  # the weight that the last layer gave to vision
    boxes: list[list[float] | None] | None = None  # the region that the last layer attended to most
    patches: list[int | None] | None = None  # or the grid's patch, counted along its rows
    error: str | None = None  # why there is no caption


class _Source(NamedTuple):
    store: Store
    tables: dict[str, Table]
    images: pa.Table


class Captioner:
    """Loads a run once, and each extractor at most once."""

    def __init__(
        self,
        run: Location,
        store: Location | None = None,
        *,
        checkpoint: str = "best",
        settings: Mapping[str, Any] | None = None,
        recompute: bool = False,
    ) -> None:
        """`run` is a name in `store` or a run's folder. With `recompute`, stored features are not looked up."""
        self.members = ensemble(os.fspath(run), None if store is None else Store.at(store))
        self.decode, self.compute = decoding_settings(self.members[0], settings or {})
        self.models = [member.model(self.compute.hardware(), checkpoint) for member in self.members]
        self.rerank = Reranker(self.members[0], self.compute) if self.decode.rerank else None
        self.recompute = recompute
        self.extractors: dict[Any, Any] = {}

    def __call__(self, images: Location | Iterable[Location]) -> list[Caption]:
        """Takes files, or folders of them."""
        files = picture_files([images] if isinstance(images, str | os.PathLike) else images)
        return [caption for batch in in_batches(files, _AT_ONCE) for caption in self._caption(list(batch))]

    def stored(self, store: Store, tables: dict[str, Table], images: pa.Table) -> list[Caption]:
        """Captions rows of `images` from their stored features, which needs no picture file."""
        found = self._from_features([_Source(store, tables, images)])
        return [Caption(image["file_name"], **found[image["key"]]) for image in images.to_pylist()]

    def _caption(self, files: list[str]) -> list[Caption]:
        keys, errors, paths = {}, {}, {}
        for file in files:
            try:
                keys[file] = key_of(read_image(Folder(""), str(Path(file).absolute())))
                paths[keys[file]] = str(Path(file).absolute())
            except UnreadableError as error:
                errors[file] = str(error)
        found = self._from_stores(set() if self.recompute else set(paths))
        new = {key: path for key, path in paths.items() if key not in found}
        with tempfile.TemporaryDirectory() as scratch:
            sources, failed = self._extract(new, Store.at(scratch))
            if usable := sorted(new.keys() - failed.keys()):
                found |= self._from_features(
                    [_Source(store, tables, pa.table({"key": usable})) for store, tables in sources]
                )
        errors |= {file: failed[key] for file, key in keys.items() if key in failed}
        return [Caption(f, "", error=errors[f]) if f in errors else Caption(f, **found[keys[f]]) for f in files]

    def _from_stores(self, keys: set[str]) -> dict[str, dict[str, Any]]:
        """Captions the pictures whose features are in every member's own snapshot."""
        sources = []
        for member in self.members:
            if not keys or not (store := home_of(member.run)):
                return {}
            try:
                snapshot = store.snapshot(member.record.snapshot)
                tables = tables_made_by(member.record.features, store, snapshot)
                images = store.read(snapshot.tables["images"], ["key", "image_id"]).filter(
                    pc.field("key").isin(list(keys))
                )
                for table in tables.values() if len(images) else ():
                    images = images.filter(shards.among(table.keyed_by, store.read(table, ["key"])["key"]))
            except DataError:  # the run's own folder is all that captioning needs
                return {}
            keys = set(images["key"].to_pylist())
            sources.append(_Source(store, tables, images))
        chosen = sorted(keys)
        return (
            self._from_features([s._replace(images=shards.lookup(s.images, chosen)) for s in sources]) if keys else {}
        )

    def _extract(self, paths: dict[str, str], scratch: Store) -> tuple[list[Any], dict[str, str]]:
        """A small build of its own, through the very steps that filled the run's store."""
        made, failed, sources = {}, {}, []
        for member in self.members if paths else ():
            tables = {}
            for kind, made_by in member.record.features.items():
                if made_by["settings"].get("extractor") == IMPORTED:
                    raise DataError(
                        f"{member.run.name} was trained on imported features, which cannot be computed for "
                        f"{next(iter(paths.values()))}. To caption new pictures, train on features that a build made"
                    )
                step = _STEPS[kind].that_made(made_by)
                if step not in made:
                    self.extractors[step] = step.load(self.compute)  # held, so that it stays loaded
                    done = run_job(Job(step, tuple(paths.items()), scratch, Folder(""), self.compute))
                    made[step], failed = (
                        Table(kind, (done.shard,) if done.shard else ()),
                        failed | done.failed,
                    )
                tables[kind] = made[step]
            sources.append((scratch, tables))
        return sources, failed

    def _from_features(self, sources: list[_Source]) -> dict[str, dict[str, Any]]:
        from ...training.predict import predict

        loaders = [member.loader(*source) for member, source in zip(self.members, sources, strict=True)]
        found = predict(list(zip(self.models, loaders, strict=True)), self.decode, rerank=self.rerank, explain=True)
        store, tables, images = sources[0]
        keys, sees = images["key"].to_pylist(), self.members[0].settings.model.sees

        def column(kind: str, name: str) -> list[Any]:
            table = tables[kind]
            return shards.lookup(store.read(table, ["key", name]), images[table.keyed_by])[name].to_pylist()

        items: dict[str, list[Any]] = {"embedding": [[None]] * len(keys)}
        if "regions" in sees:
            items["regions"] = [boxes or [] for boxes in column("regions", "boxes")]
        if "grid" in sees:
            items["grid"] = [range(count) for count in column("clip", "patches")]
        return {
            key: self._described(found[place], {n: v[place] for n, v in items.items()})
            for place, key in enumerate(keys)
        }

    def _described(self, prediction: "Prediction", items: dict[str, Any]) -> dict[str, Any]:
        words, trace, sees = (
            prediction.candidates[0].words,
            prediction.trace,
            self.members[0].settings.model.sees,
        )
        described: dict[str, Any] = {"caption": sentence(words, self.members[0].words)}
        count = len(words) - (END in words)
        if trace and trace.tags:
            described["tags"] = [TAGS[tag] for tag in trace.tags[:count]]
        if trace and trace.gates:
            described["gates"] = trace.gates[:count]
        if trace and trace.attended:
            sequence = [(sight, item) for sight in sees for item in items[sight]]
            attended = [sequence[index] if index < len(sequence) else (None, None) for index in trace.attended[:count]]
            for sight, name in (("regions", "boxes"), ("grid", "patches")):
                if sight in sees:
                    described[name] = [item if seen == sight else None for seen, item in attended]
        return described


def picture_files(locations: Iterable[Location]) -> list[str]:
    files = []
    for path in map(Path, locations):
        if not path.exists():
            raise DataError(f"There is no file or folder {path}")
        inside = [name for name in Folder.at(path).walk() if name.lower().endswith(SUFFIXES)] if path.is_dir() else [""]
        if not inside:
            raise DataError(f"{path} holds no pictures")
        files += [str(path / name) for name in sorted(inside)]
    return files
