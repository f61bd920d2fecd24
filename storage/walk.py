"""Lists a folder on a disk, through its links, in time that no tangle of links can blow up."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple


class Stat(NamedTuple):
    size: int
    stamp: str  # changes whenever the content may have
    outside: bool = False  # a link leads to it, out of the folder that was walked
    repeat: bool = False  # a link leads to its folder, which is listed under another path too


def is_store(names: Collection[str]) -> bool:
    """From the names directly inside a folder. The lock is there from the first build's start."""
    return ".build.lock" in names or ("snapshots" in names and "views.sql" in names)


def walk_disk(top: str, skip: str | None) -> Iterator[tuple[str, Stat]]:
    """Real folders come first, so that they are not the repeats. Each link to a folder is followed once."""
    root = Path(top).resolve()
    waiting = deque([(root, "")])
    listed: set[Path] = set()
    followed: set[str] = set()
    while waiting:
        folder, prefix = waiting.popleft()
        if str(folder) == skip or not os.access(folder, os.R_OK):
            continue
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        if prefix and is_store({entry.name for entry in entries}):
            continue
        repeat = folder in listed
        listed.add(folder)
        is_inside = folder.is_relative_to(root)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            target = Path(os.path.realpath(entry.path)) if entry.is_symlink() else None
            if target and not os.path.exists(target):  # noqa: PTH110
                continue
            if entry.is_file():
                stat = entry.stat()
                # ctime also catches a file replaced by one of the same size whose mtime was preserved.
                stamp = f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
                outside = not (target.is_relative_to(root) if target else is_inside)
                yield prefix + entry.name, Stat(stat.st_size, stamp, outside, repeat)
            elif entry.is_dir() and not target:
                waiting.appendleft((Path(entry.path), f"{prefix}{entry.name}/"))
            elif entry.is_dir() and target and entry.path not in followed and not folder.is_relative_to(target):
                followed.add(entry.path)
                waiting.append((target, f"{prefix}{entry.name}/"))
