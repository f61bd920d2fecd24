"""WebDataset tars, as img2dataset writes them. Each is read once, from start to end."""

import io
import os
import re
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from ..errors import DataError
from ..images import Examined, UnreadableError, examine, path_in_tar, within_limit
from .files import Files, is_picture, last_part, leads_outside, normal_name, without_suffix
from .listing import Item, Listing, Split
from .samples import describe
from .settings import SourceSettings
from .split_names import declare_file, mark_of_file
from .text import decode, parse_json

MAX_MEMBER_BYTES = 2**20  # of a `.txt` or a `.json`
_BUFFER_BYTES = 8 * 2**20
_NUMBERED = re.compile(r"(.*[_.-])?\d+\.tar", re.IGNORECASE)


class _Member(NamedTuple):
    kind: str  # picture, txt, json or reject
    name: str
    found: Any  # what examining a picture found, a text, or the reason for rejecting it
    offset: int = 0
    size: int = 0


@dataclass
class _Sample:
    pictures: list[_Member] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # by suffix


def find(files: Files) -> list[str]:
    """Beside loose pictures, a tar that has no shard number is more likely the archive that they came from."""
    return [path for path in files.matching(r".*\.tar") if not files.pictures or _NUMBERED.fullmatch(last_part(path))]


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    def members_of(tar: str) -> list[_Member]:
        with files.reading(tar):
            return [_Member(*each) for each in files.once(tar, files.encoding, lambda: _stream(files, tar))]

    listing = Listing()
    splits = {mark and mark.split for mark in map(mark_of_file, paths)}
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        contents = files.counted("tars", pool.map(members_of, paths), len(paths))
        for tar, members in zip(paths, contents, strict=True):
            for key, sample in _samples(tar, members, listing).items():
                if len(sample.pictures) == 1:
                    _add(listing, files, tar, sample, splits, settings)
                else:
                    listing.reject(f"{tar}/{key}", f"the sample has {len(sample.pictures)} pictures, and needs one")
    finally:
        pool.shutdown(cancel_futures=True)
    return listing


def _samples(tar: str, members: list[_Member], listing: Listing) -> dict[str, _Sample]:
    samples: dict[str, _Sample] = {}
    for member in members:
        if member.kind == "reject":
            listing.reject(f"{tar}/{member.name}", member.found)
            continue
        sample = samples.setdefault(without_suffix(member.name), _Sample())
        if member.kind == "picture":
            sample.pictures.append(member)
        else:
            sample.texts[member.kind] = member.found
    return samples


def _add(
    listing: Listing, files: Files, tar: str, sample: _Sample, splits: set[Split | None], settings: SourceSettings
) -> None:
    member = sample.pictures[0]
    where = f"{tar}/{member.name}"
    item = Item(member.name, path=path_in_tar(tar, member.name, member.offset, member.size), sample=True)
    item.examined = member.found if isinstance(member.found, str) else Examined(*member.found)
    record = parse_json(sample.texts.get("json", "{}"), f"The .json of {files.root.path(where)}")
    describe(item, sample.texts.get("txt"), record, where, listing, settings)
    declare_file(item, mark_of_file(tar), tar, splits, listing)
    if not item.captions:
        listing.reject(where, "the sample has no caption in a .txt or a .json")
    # The tar stands for the folder that it would unpack to.
    listing.add(item, where, f"{without_suffix(tar)}/{member.name}")


def _stream(files: Files, tar: str) -> list[_Member]:
    found = []
    with files.root.open(tar) as raw:
        file = io.BufferedReader(raw, _BUFFER_BYTES)  # pyright: ignore[reportArgumentType]
        for member in _members(file, files.root.path(tar)):
            name = normal_name(member.name)
            suffix = name.rpartition(".")[2].lower()
            file.seek(member.offset_data)
            if leads_outside(name) or not member.isfile():
                found.append(_Member("reject", member.name, "the member is a link, or its name leads outside the tar"))
            elif is_picture(name):
                found.append(_Member("picture", name, _examined(file, member.size), member.offset_data, member.size))
            elif suffix in ("txt", "json") and member.size > MAX_MEMBER_BYTES:
                found.append(_Member("reject", name, "the member is larger than 1 MiB"))
            elif suffix in ("txt", "json"):
                text = decode(file.read(member.size), files.root.path(f"{tar}/{name}"), files.encoding)
                found.append(_Member(suffix, name, text))
    return found


def _examined(file: IO[bytes], size: int) -> Examined | str:
    try:
        return examine(file.read(within_limit(size)))
    except UnreadableError as error:
        return str(error)


def _members(file: IO[bytes], path: str) -> Iterator[tarfile.TarInfo]:
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            # macOS adds a hidden `._name` for every file.
            yield from (m for m in archive if not m.isdir() and not last_part(m.name).startswith("."))
            # tarfile takes a cut or damaged header for the end of the archive.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it has no end mark")
    except tarfile.TarError as error:
        raise DataError(f"{path} is cut short, damaged or compressed ({error}). Fetch it again, or unzip it") from None
