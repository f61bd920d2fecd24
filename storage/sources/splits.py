"""Which split each picture is in: from split lists, from the source's own word, or from a hash."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from ..errors import DataError
from ..folder import Folder
from ..keys import fraction, key_of
from .files import Files, coco_id, folder_of, is_picture, last_part, normal_name
from .listing import Listing, SourceSettings, Split
from .text import numbered_lines, parse_json, read_text

KARPATHY_FILE = r"dataset_\w+\.json"
_SPELLINGS = {
    "train": ("train", "training", "restval"),
    "val": ("val", "valid", "validation", "dev", "development"),
    "test": ("test", "testing"),
    "unassigned": ("unassigned",),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}
_WORDS = "|".join(_SPLITS)
LIST_FILE = rf"((coco|karpathy|flickr_?\d+k?|splits?)[._-])*({_WORDS})([._-]?(images|split|list|ids))?\.(txt|lst)"
_SPLIT_FOLDER = re.compile(rf"(?:^|/)({_WORDS})[ _-]?(?:\d+|images|set|data)?(?=/|$)", re.IGNORECASE)


def split_called(word: str, where: str) -> Split:
    try:
        return _SPLITS[unicodedata.normalize("NFKC", str(word)).strip().rstrip(".").lower()]
    except KeyError:
        raise DataError(f"{where}: {word!r} is not a split. Use train, val or test") from None


def split_in_name(name: str) -> Split | None:
    """`val` for `captions_val2017.json` and for `Flickr_8k.devImages.txt`."""
    words = re.findall(r"[a-z]+", name.lower().replace("images", " "))
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def split_of_folder(path: str) -> Split | None:
    """`val` for a file anywhere below `validation/` or `val2017/`."""
    match = _SPLIT_FOLDER.search(folder_of(path))
    return _SPLITS.get(match[1].lower()) if match else None


def apply_lists(listing: Listing, files: Files, captions: list[str], settings: SourceSettings) -> None:
    """Split lists overrule what the caption files say. `captions` are those files, which are not lists."""
    lists = _named(files, settings) or _found(listing, files, captions)
    if not lists:
        if listing.coco and not _is_karpathy(captions):
            listing.notes.append("No Karpathy split lists were found, so the splits are not Karpathy's.")
        return
    listed = _listed(listing, lists, settings.encoding)
    names = ", ".join(path for _, path in lists)
    if not listed and not listing.coco:
        raise DataError(f"The split lists ({names}) name none of the pictures. Mend them, or set source.splits")
    has_train = any(split == "train" for split, _ in listed.values())
    rest = "train" if listing.coco or not has_train else "unassigned"
    for image_id, item in listing.items.items():
        item.split = listed.get(image_id, (rest,))[0]
    listing.notes.append(f"Splits are from {names}; pictures not listed there are {rest}.")


def complete(listing: Listing, keys: Mapping[str, str], settings: SourceSettings) -> None:
    """Splits a source that has no splits, or only one. `keys` holds the content key of each usable picture."""
    given = {item.split for item in listing.items.values()} - {None, "unassigned"}
    for image_id, key in keys.items():
        item = listing.items[image_id]
        if len(given) > 1 or item.split == "unassigned":
            item.split = item.split or "unassigned"
            continue
        # Salted, because shards are ordered by the key itself.
        place = fraction(key_of(f"split {item.group or key}"))
        held_out = settings.val_share + settings.test_share
        item.split = "val" if place < settings.val_share else "test" if place < held_out else "train"
    if len(given) > 1 and settings.group_column:
        listing.notes.append("The source has splits of its own, so source.group_column had no effect.")
    if len(given) <= 1:
        listing.notes.append(
            f"The source has {'one split' if given else 'no splits'}, "
            f"so a hash of each {'group' if settings.group_column else 'picture'} chose "
            f"{settings.val_share:.0%} for val and {settings.test_share:.0%} for test."
        )


def _listed(listing: Listing, lists: list[tuple[Folder, str]], encoding: str) -> dict[str, tuple[Split, str]]:
    """For each picture that a list names: its split, and that list."""
    known, listed = _by_alias(listing), {}
    for folder, path in lists:
        strangers = []
        for name, split in _entries(folder, path, encoding):
            name = normal_name(name).lower()
            aliases = (listing.coco and coco_id(name), name, _stem(name))
            image_ids = next((known[alias] for alias in aliases if alias in known), [])
            strangers += [] if image_ids else [name]
            for image_id in image_ids:
                other, where = listed.setdefault(image_id, (split, path))
                if other != split:
                    raise DataError(f"{name} is {other} in {where} and {split} in {path}. Keep it in one split")
        # Karpathy's lists are often used with a part of COCO.
        if strangers and not listing.coco:
            listing.notes.append(f"Names in {path} that are not in the source: {len(strangers):,}, as {strangers[0]}.")
    return listed


def _by_alias(listing: Listing) -> dict[str, list[str]]:
    known: dict[str, list[str]] = {}
    for image_id, item in listing.items.items():
        name = normal_name(item.file_name).lower()
        for alias in {image_id.lower(), name, _stem(name)}:
            known.setdefault(alias, []).append(image_id)
    return known


def _named(files: Files, settings: SourceSettings) -> list[tuple[Folder, str]]:
    lists = []
    for location in settings.splits:
        place = Folder.at(location)
        place = place if place.exists() else files.root / location
        inside = [(place, name) for name in place.names() if re.fullmatch(LIST_FILE, name, re.IGNORECASE)]
        if not inside and not place.is_file():
            raise DataError(f"source.splits names {location}, which is neither a split list nor a folder of them")
        lists += inside or [(place.parent, place.name)]
    return lists


def _is_karpathy(captions: list[str]) -> bool:
    return any(re.fullmatch(KARPATHY_FILE, last_part(path), re.IGNORECASE) for path in captions)


def _found(listing: Listing, files: Files, captions: list[str]) -> list[tuple[Folder, str]]:
    if _is_karpathy(captions):
        return []
    dataset = "coco" if listing.coco else "flickr8k" if "8k" in "".join(captions).lower() else "flickr30k"
    found = files.matching(LIST_FILE) or files.matching(rf"dataset_{dataset}\.json")
    return [(files.root, path) for path in found if path not in captions]


def _entries(folder: Folder, path: str, encoding: str) -> Iterator[tuple[str, Split]]:
    text = read_text(folder, path, encoding)
    if not text.strip():
        raise DataError(f"The split list {folder.path(path)} is empty. Was it cut short? If not, delete it")
    if path.lower().endswith(".json"):
        try:
            images = parse_json(text, folder.path(path))["images"]
            yield from ((image["filename"], split_called(image["split"], path)) for image in images)
        except (KeyError, TypeError):
            raise DataError(f"{folder.path(path)} needs `images`, each with a filename and a split") from None
    elif split := split_in_name(last_part(path)):
        yield from ((line.strip(' \t,;"\xa0'), split) for _, line in numbered_lines(text))
    else:
        raise DataError(f"The name of {folder.path(path)} does not say which split it lists: train, val or test")


def _stem(name: str) -> str:
    last = last_part(name)
    return last.rpartition(".")[0] if is_picture(last) else last
