"""Captions picture files with a run, from features made exactly as its store made them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...models import user_code
from ...storage import shards
from ...storage.errors import DataError
from ...storage.folder import Folder
from ...storage.images import SUFFIXES, UnreadableError, read_image
from ...storage.keys import key_of
from ...storage.picture_features import ComputedFeatures, Features, StoredFeatures
from ...storage.snapshots import Table
from ...storage.store import Store
from ..build.jobs import Job, compute_rows, in_batches
from ..build.step import Step
from ..stages.clip import ClipImages
from ..stages.patches import Patches
from ..stages.regions import Regions
from ..stages.vlm import VlmTokens
from ..transfer.imports import IMPORTED
from .family import Written, family_of
from .stored import StoredRun, decoding_settings, ensemble, home_of
from .untrained import means_untrained, untrained_settings

type Location = str | os.PathLike[str]
_STEPS = {step.kind: step for step in (ClipImages, Regions, Patches, VlmTokens)}
_AT_ONCE = 1024
_ANYWHERE = Folder("")  # in which a path is absolute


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
    # By sight, each word's weight on each of that sight's items. Only `Captioner.stored` gives it.
    attention: dict[str, list[list[float]]] | None = None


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
        code: str | Iterable[str] = (),
    ) -> None:
        """`run` is a name in `store`, a run's folder, or `vlm` for the pretrained model as it comes.

        With `recompute`, stored features are not looked up.
        `code` names the modules of one's own that the run needs. No other is ever imported.
        """
        user_code.permit([code] if isinstance(code, str) else code)
        opened = None if store is None else Store.at(store)
        self.recompute = recompute
        self.extractors: dict[Step, Any] = {}
        if means_untrained(os.fspath(run), opened):
            self._load_untrained(opened, settings or {})
            return
        self.members = ensemble(os.fspath(run), opened)
        self.decode, self.compute = decoding_settings(self.members[0], settings or {})
        family = family_of(self.members[0].record.model)
        self.writer = family.writer(self.members, checkpoint, self.decode, self.compute)
        self.made_by = [member.record.features for member in self.members]

    def _load_untrained(self, store: Store | None, changes: Mapping[str, Any]) -> None:
        from .vlm_writer import untrained_writer

        use = untrained_settings(store, changes)
        step = VlmTokens(use.vlm).resolved()
        self.members = []
        self.decode = use.decode
        self.compute = use.compute
        self.writer = untrained_writer(use.vlm.model, step.made_by["revision"], use.compute, use.decode)
        self.made_by = [{step.kind: step.made_by}]

    def __call__(self, images: Location | Iterable[Location]) -> list[Caption]:
        """Takes files, or folders of them."""
        files = picture_files([images] if isinstance(images, str | os.PathLike) else images)
        return [caption for batch in in_batches(files, _AT_ONCE) for caption in self._caption(batch)]

    def stored(self, store: Store, tables: dict[str, Table], images: pa.Table) -> list[Caption]:
        """Captions rows of `images` from their stored features, which needs no picture file."""
        found = self._write([StoredFeatures(store, tables, images)])
        return [_caption(image["file_name"], found[image["key"]]) for image in images.to_pylist()]

    def _caption(self, files: Sequence[str]) -> list[Caption]:
        keys, errors = {}, {}
        for file in files:
            try:
                keys[file] = key_of(read_image(_ANYWHERE, str(Path(file).absolute())))
            except UnreadableError as error:
                errors[file] = str(error)
        found = {} if self.recompute else self._write(self._look_up(set(keys.values())))
        if new := {key: str(Path(file).absolute()) for file, key in keys.items() if key not in found}:
            features, failed = self._extract(new)
            found |= self._write(features)
            errors |= {file: failed[key] for file, key in keys.items() if key in failed}
        return [
            Caption(file, "", error=errors[file])
            if file in errors
            else replace(_caption(file, found[keys[file]]), attention=None)
            for file in files
        ]

    def _write(self, features: Sequence[Features]) -> dict[str, Written]:
        """By each picture's key."""
        if not features or not features[0].keys:
            return {}
        return dict(zip(features[0].keys, self.writer.write(features, lambda count: None, explain=True), strict=True))

    def _look_up(self, keys: set[str]) -> list[StoredFeatures]:
        """The features of those pictures that every member's own snapshot has."""
        found = []
        for member in self.members:
            if not keys or not (features := _in_own_snapshot(member, keys)):
                return []
            keys = set(features.keys)
            found.append(features)
        return [replace(each, images=shards.lookup(each.images, sorted(keys))) for each in found]

    def _extract(self, paths: dict[str, str]) -> tuple[list[ComputedFeatures], dict[str, str]]:
        """Runs the very steps that filled the run's store. Also returns why any picture failed, by its key."""
        steps = [{kind: _step(kind, made_by) for kind, made_by in each.items()} for each in self.made_by]
        rows, failed = {}, {}
        for step in dict.fromkeys(step for each in steps for step in each.values()):
            if step not in self.extractors:
                self.extractors[step] = step.load(self.compute)  # held, so that it stays loaded
            job = Job(step, tuple(paths.items()), Store(_ANYWHERE), _ANYWHERE, self.compute)  # no store is touched
            rows[step], reasons = compute_rows(job)
            failed |= reasons
        usable = sorted(paths.keys() - failed.keys())
        return [ComputedFeatures({kind: rows[step] for kind, step in each.items()}, usable) for each in steps], failed


def _caption(image: str, written: Written) -> Caption:
    return Caption(image, written.text, **written.explanation)


def _step(kind: str, made_by: dict[str, Any]) -> Step:
    if made_by["settings"].get("extractor") == IMPORTED:
        raise DataError(
            "The run was trained on imported features, which cannot be computed for a picture that its store lacks. "
            "To caption new pictures, train on features that a build made"
        )
    return _STEPS[kind].that_made(made_by)


def _in_own_snapshot(member: StoredRun, keys: set[str]) -> StoredFeatures | None:
    if not (store := home_of(member.run)):
        return None
    try:
        snapshot = store.snapshot(member.record.snapshot)
        images = store.read(snapshot.tables["images"], ["key", "image_id"]).filter(pc.field("key").isin(list(keys)))
        features = member.features_in(store, snapshot, images)
        for table in features.tables.values() if len(images) else ():
            images = images.filter(shards.among(table.keyed_by, store.read(table, ["key"])["key"]))
    except DataError:  # the run's own folder is all that captioning needs
        return None
    return replace(features, images=images)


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
