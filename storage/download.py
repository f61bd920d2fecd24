"""Fetches the public datasets: resumed where they broke off, verified, then unpacked."""

import hashlib
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock, Timeout

from .errors import DataError

type Progress = Callable[[str, int, int], None]  # what is happening, bytes done, bytes in all

_CHUNK = 1 << 20
_PAUSES = (1, 4, 15)  # seconds before each new try, when the last one brought nothing


class Archive(NamedTuple):
    url: str
    size: int
    checksum: str  # algorithm:hex
    members: str = "*"  # which files to unpack

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


# Sizes and SHA-256 sums are those that TensorFlow Datasets records. COCO's own addresses are plain HTTP.
_COCO = "http://images.cocodataset.org"
_KARPATHY = Archive(
    "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    36_745_453,
    "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
)
# Not the authors' own address: this is the mirror, with the MD5 sums, that torchvision for R uses.
_FLICKR8K = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"

DATASETS: dict[str, Sequence[Archive]] = {
    "coco": (
        _KARPATHY._replace(members="*dataset_coco.json"),
        Archive(
            f"{_COCO}/annotations/annotations_trainval2014.zip",
            252_872_794,
            "sha256:031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
            "annotations/captions_*",
        ),
        Archive(
            f"{_COCO}/zips/val2014.zip",
            6_645_013_297,
            "sha256:fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
        ),
        Archive(
            f"{_COCO}/zips/train2014.zip",
            13_510_573_713,
            "sha256:ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
        ),
    ),
    "karpathy": (_KARPATHY,),
    "flickr8k": (
        Archive(f"{_FLICKR8K}/Flickr8k_text.zip", 2_340_801, "md5:bf6c1abcb8e4a833b7f922104de18627"),
        Archive(f"{_FLICKR8K}/Flickr8k_Dataset.zip", 1_115_419_746, "md5:f18a1e2920de5bd84dae7cf08ec78978"),
    ),
}


def download(dataset: str, folder: Path, progress: Progress = lambda *_: None) -> None:
    """Safe to run again: finished archives are skipped, and a partial one goes on from its last byte."""
    if dataset not in DATASETS:
        raise DataError(f"There is no dataset called {dataset!r} to download. Use one of: {', '.join(DATASETS)}")
    work = folder / ".download"
    try:
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / "lock", timeout=0):
            for archive in DATASETS[dataset]:
                _install(archive, work / archive.name, folder, progress)
    except Timeout:
        raise DataError(f"Another download into {folder} is running. Wait for it to finish") from None
    except OSError as error:
        raise DataError(f"{folder} could not be written ({error}). Fix that, then run the command again") from error


def _install(archive: Archive, path: Path, folder: Path, progress: Progress) -> None:
    receipt = path.with_suffix(".unpacked")
    if _is_unpacked(archive, receipt, folder):
        return
    path.touch()
    needed, free = 2 * archive.size - path.stat().st_size, shutil.disk_usage(folder).free
    if free < needed:
        raise DataError(
            f"{archive.name} needs {needed / 1e9:.1f} GB to download and unpack, and {folder} has "
            f"{free / 1e9:.1f} GB free. Make room, or choose another folder"
        )
    _fetch(archive, path, progress)
    _verify(archive, path, progress)
    names = _unpack(archive, path, folder, progress)
    receipt.write_text("\n".join([archive.members, *names]), encoding="utf-8")
    path.unlink()


def _is_unpacked(archive: Archive, receipt: Path, folder: Path) -> bool:
    if not receipt.is_file():
        return False
    members, *names = receipt.read_text(encoding="utf-8").split("\n")
    return members in ("*", archive.members) and all((folder / name).exists() for name in names)


def _fetch(archive: Archive, path: Path, progress: Progress) -> None:
    pauses, furthest = iter(_PAUSES), path.stat().st_size
    while path.stat().st_size < archive.size:
        cause = _fetch_more(archive, path, progress)
        if path.stat().st_size > furthest:
            pauses, furthest = iter(_PAUSES), path.stat().st_size
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise _unreachable(archive, path, cause)


def _fetch_more(archive: Archive, path: Path, progress: Progress) -> str:
    """One request, for whatever is still missing. Returns why it ended."""
    request = Request(archive.url, headers={"Range": f"bytes={path.stat().st_size}-"})
    try:
        # A server that ignores the range answers 200 and starts over.
        with urlopen(request, timeout=60) as reply, path.open("ab" if reply.status == 206 else "wb") as file:
            while file.tell() <= archive.size and (chunk := reply.read1(_CHUNK)):
                file.write(chunk)
                progress(f"Downloading {archive.name}", file.tell(), archive.size)
    except HTTPError as error:
        if error.code < 500 and error.code not in (408, 429):
            raise _unreachable(archive, path, str(error)) from None
        return str(error)
    except (OSError, HTTPException) as error:
        return str(error)
    return f"the server stopped at {path.stat().st_size:,} of {archive.size:,} bytes"


def _unreachable(archive: Archive, path: Path, cause: str) -> DataError:
    return DataError(
        f"{archive.url} could not be downloaded ({cause}). "
        f"Run the command again to resume, after putting a copy at {path} if you have one"
    )


def _verify(archive: Archive, path: Path, progress: Progress) -> None:
    algorithm, _, expected = archive.checksum.partition(":")
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
            progress(f"Verifying {archive.name}", file.tell(), archive.size)
    if digest.hexdigest() != expected:
        path.unlink()
        raise DataError(
            f"{archive.name} has the {algorithm} sum {digest.hexdigest()}, not {expected}, and was deleted. "
            "Run the command again, from another network if it happens twice"
        )


def _unpack(archive: Archive, path: Path, folder: Path, progress: Progress) -> list[str]:
    with zipfile.ZipFile(path) as content:
        files = [file for file in content.infolist() if not file.filename.startswith("__MACOSX/")]
        for file in files:
            name = PureWindowsPath(file.filename)  # knows both separators, and drives
            if name.anchor or ".." in name.parts:
                raise DataError(f"{archive.name} would write {file.filename} outside {folder}. Do not use it")
        files = [file for file in files if fnmatch(file.filename, archive.members) and not file.is_dir()]
        for file in files:
            if _differs(folder / file.filename, file):
                raise DataError(
                    f"{folder / file.filename} exists, and differs from the one in {archive.name}, so it is not "
                    "overwritten. Move it away, then run the command again"
                )
        done, total = 0, sum(file.file_size for file in files)
        for file in files:
            # Beside the archive first, so that no half-written file is left to be taken for the user's own.
            unpacked = Path(content.extract(file, path.parent / "unpacking"))  # never makes a link
            (folder / file.filename).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(unpacked, folder / file.filename)
            done += file.file_size
            progress(f"Unpacking {archive.name}", done, total)
    shutil.rmtree(path.parent / "unpacking", ignore_errors=True)
    return [file.filename for file in files]


def _differs(path: Path, member: zipfile.ZipInfo) -> bool:
    return path.exists() and (path.stat().st_size != member.file_size or zlib.crc32(path.read_bytes()) != member.CRC)
