"""Plants faults in a copy of Flickr8k, and counts what `capmill audit` finds and what else it reports.

python -m benchmarks.audit FLICKR8K_STORE [--seed 1] [--set min_fit=0.21]
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from PIL import Image

from capmill.cli.options import pairs
from capmill.storage.store import Store
from capmill.tasks.inspect.audit import AuditSettings, audit
from capmill.tasks.settings import override

from .harness import data, table, timed

COPIES, SWAPS = 50, 100
PICTURES, CAPTIONS, TRAIN, DEV = (
    "Flicker8k_Dataset",
    "Flickr8k.token.txt",
    "Flickr_8k.trainImages.txt",
    "Flickr_8k.devImages.txt",
)
Planted = dict[str, set]  # by the kind of fault: pairs of file names, or caption ids


def copy_picture(kind: str, original: Path, copy: Path, chance: random.Random) -> None:
    image = Image.open(original)
    if kind == "exact copy":
        shutil.copyfile(original, copy)
    elif kind == "re-encoded, quality 20 to 70":
        image.save(copy, quality=chance.randint(20, 70))
    elif kind == "resized, 0.5 to 1.5 times":
        scale = chance.uniform(0.5, 1.5)
        image.resize((round(image.width * scale), round(image.height * scale))).save(copy)
    else:
        width, height = (round(side * chance.uniform(0.65, 0.95)) for side in image.size)
        left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
        image.crop((left, top, left + width, top + height)).save(copy)


def plant(folder: Path, seed: int) -> Planted:
    """Copies of train pictures go into dev, and pairs of other pictures exchange one caption."""
    source, chance, planted = data() / "flickr8k", random.Random(seed), defaultdict(set)
    shutil.copytree(source / PICTURES, folder / PICTURES, copy_function=os.symlink)
    (folder / PICTURES).chmod(0o755)
    shutil.copyfile(source / TRAIN, folder / TRAIN)
    captions = dict(line.split("\t") for line in (source / CAPTIONS).read_text().splitlines())
    train, dev = ((source / name).read_text().split() for name in (TRAIN, DEV))
    chance.shuffle(train)
    kinds = ("exact copy", "re-encoded, quality 20 to 70", "resized, 0.5 to 1.5 times", "cropped to 65-95% a side")
    for number, kind in enumerate(kinds * COPIES):
        original, copy = train.pop(), f"copy_{number}.jpg"
        copy_picture(kind, source / PICTURES / original, folder / PICTURES / copy, chance)
        captions[f"{copy}#0"] = captions[f"{original}#0"]
        dev.append(copy)
        planted[kind].add(frozenset((original, copy)))
    for _ in range(SWAPS):
        first, second = (f"{train.pop()}#{chance.randrange(5)}" for _ in range(2))
        captions[first], captions[second] = captions[second], captions[first]
        planted["swapped caption"] |= {first, second}
    (folder / CAPTIONS).write_text("".join(f"{name}\t{text}\n" for name, text in captions.items()))
    (folder / DEV).write_text("\n".join(dev))
    return planted


def build(source: Path, start: Path, store: Path) -> None:
    """From a copy of the clean store, so that only what was planted is computed."""
    shutil.copytree(start, store, copy_function=os.link, ignore=shutil.ignore_patterns("runs", ".*"))
    command = [sys.executable, "-m", "capmill.cli", "build", source, "--store", store, "--stages", "clean,clip"]
    subprocess.run(command, check=True, stdout=sys.stderr)


def count(store: Path, planted: Planted, settings: AuditSettings) -> None:
    opened = Store.at(store)
    seconds, found = timed(lambda: audit(opened, opened.snapshot(), settings))
    copies = {frozenset((each.image_id, each.other_id)): each for each in found.duplicates}
    captions = {each.caption_id: each for each in found.misfits}
    everything = set().union(*planted.values())
    rows = [[kind, len(faults), len(faults & {*copies, *captions})] for kind, faults in planted.items()]
    print(f"{settings}, in {seconds:.0f} s\n")
    table(["Planted", "Number", "Found"], rows)
    for name, reported in (("pairs of pictures", copies), ("captions", captions)):
        alarms = [each for item, each in reported.items() if item not in everything]
        print(f"\nFalse alarms among {name}: {len(alarms)}", *alarms[:5], sep="\n  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a store of Flickr8k, with the clean and clip stages")
    parser.add_argument("--seed", type=int, default=1, help="the default thresholds were chosen on seed 0")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="the audit's settings")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.store.resolve().parent) as scratch:
        faults = plant(Path(scratch, "source"), arguments.seed)
        build(Path(scratch, "source"), arguments.store, Path(scratch, "store"))
        count(Path(scratch, "store"), faults, override(AuditSettings(), pairs(arguments.set)))
