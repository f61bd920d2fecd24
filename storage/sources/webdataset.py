"""WebDataset tars, as img2dataset writes them: a picture, a `.txt` and a `.json` for each key."""

import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from ..errors import DataError
from ..folder import Stat
from ..images import path_in_tar
from .columns import Columns, as_text
from .files import Files, is_picture, last_part, leads_outside, normal_name
from .listing import Item, Listing, SourceSettings
from .splits import split_called, split_in_name, split_of_folder
from .text import decode, parse_json

MAX_MEMBER_BYTES = 2**20  # of a `.txt` or a `.json`
_NUMBERED = re.compile(r"(.*[_.-])?\d+\.tar", re.IGNORECASE)


@dataclass
class _Sample:
    pictures: list[tarfile.TarInfo] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # by suffix


def find(files: Files) -> list[str]:
    """Beside loose pictures, a tar that has no shard number is more likely the archive that they came from."""
    return [path for path in files.matching(r".*\.tar") if not files.pictures or _NUMBERED.fullmatch(last_part(path))]


def read(files: Files, paths: list[str], settings: SourceSettings) -> Listing:
    listing = Listing()
    for tar in paths:
        for key, sample in _samples(files, tar, listing).items():
            if len(sample.pictures) == 1:
                _add(listing, files, tar, sample, settings)
            else:
                listing.reject(f"{tar}/{key}", f"the sample has {len(sample.pictures)} pictures, and needs one")
    return listing


def _add(listing: Listing, files: Files, tar: str, sample: _Sample, settings: SourceSettings) -> None:
    member = sample.pictures[0]
    name = normal_name(member.name)
    where, path = f"{tar}/{name}", path_in_tar(tar, name, member.offset_data, member.size)
    files.stats[path] = Stat(member.size, files.stats[tar].stamp)
    item = Item(name, split=split_in_name(last_part(tar)) or split_of_folder(where), folder=tar, confined=True)
    record = parse_json(sample.texts.get("json", "{}"), f"The .json of {files.root.path(where)}")
    if isinstance(record, dict):
        columns, cells = Columns.among(list(record), settings), list(record.values())
        item.captions, item.group = columns.captions_in(cells)[0], columns.cell(cells, columns.group) or None
        if split := columns.cell(cells, columns.split):
            item.split = split_called(split, files.root.path(where))
    if (caption := as_text(sample.texts.get("txt"))) and not settings.caption_column:
        item.captions = [caption]
    if not item.captions:
        listing.reject(where, "the sample has no caption in a .txt or a .json")
    listing.add(item, where)
    item.path = path


def _samples(files: Files, tar: str, listing: Listing) -> dict[str, _Sample]:
    samples: dict[str, _Sample] = {}
    with files.root.open(tar) as file:
        for member in _members(file, files.root.path(tar)):
            name = normal_name(member.name)
            suffix = name.rpartition(".")[2].lower()
            if leads_outside(name) or not member.isfile():
                listing.reject(f"{tar}/{member.name}", "the member is a link, or its name leads outside the tar")
            elif is_picture(name):
                samples.setdefault(name.rpartition(".")[0], _Sample()).pictures.append(member)
            elif suffix in ("txt", "json") and member.size > MAX_MEMBER_BYTES:
                listing.reject(f"{tar}/{name}", "the member is larger than 1 MiB")
            elif suffix in ("txt", "json"):
                file.seek(member.offset_data)
                text = decode(file.read(member.size), files.root.path(f"{tar}/{name}"), files.encoding)
                samples.setdefault(name.rpartition(".")[0], _Sample()).texts[suffix] = text
    return samples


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
