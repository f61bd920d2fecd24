"""The words for splits, in cells and in the names of files and folders."""

import re
import unicodedata

from .files import Files, folder_of, last_part
from .listing import Item, Listing, Mark, Split

_SPELLINGS = {
    "train": ("train", "training", "restval"),
    "val": ("val", "valid", "validation", "dev", "development"),
    "test": ("test", "testing"),
    "unassigned": ("unassigned",),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}
_WORDS = "|".join(_SPLITS)
_SPLIT_FOLDER = re.compile(rf"(?:^|/)({_WORDS})[ _-]?(?:\d+|images|set|data)?(?=/|$)", re.IGNORECASE)
KARPATHY_FILE = r"dataset_(?!(infos?|dict)\.)\w+\.json"
LIST_FILE = rf"((coco|karpathy|flickr_?\d+k?|splits?)[._-])*({_WORDS})([._-]?(images|split|list|ids))?\.(txt|lst)"


def is_split(word: str) -> bool:
    return word.lower() in _SPLITS


def stated_mark(word: str | None, where: str, listing: Listing) -> Mark | None:
    """What a cell says. A word that names no split is counted, and leaves its picture unassigned."""
    if not word:
        return None
    split = _SPLITS.get(unicodedata.normalize("NFKC", word).strip().rstrip(".").lower())
    if split is None:
        listing.unknown_splits[word[:40]] += 1
    return Mark(split or "unassigned", where, stated=True)


def unknown_mark(name: str, listing: Listing) -> Mark:
    """For a file or folder beside one that is named train, whose own name is no split that we know."""
    listing.unknown_splits[name] += 1
    return Mark("unassigned", name)


def split_in_name(name: str) -> Split | None:
    """`val` for `captions_val2017.json`, `Flickr_8k.devImages.txt` and `myValSet.csv`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = (re.sub(r"(images|set|data)$", "", word) for word in reversed(re.findall(r"[a-z]+", spaced)))
    return next((_SPLITS[word] for word in words if word in _SPLITS), None)


def caption_files_of_splits(files: Files, suffixes: str) -> list[str]:
    """Those whose names have both words, as `val_captions.txt` has."""
    return [path for path in files.matching(rf".*caption.*\.({suffixes})") if split_in_name(last_part(path))]


def split_of_folder(path: str) -> Split | None:
    """`val` for a file anywhere below `validation/` or `val2017/`."""
    match = _SPLIT_FOLDER.search(folder_of(path))
    return _SPLITS.get(match[1].lower()) if match else None


def mark_of_file(path: str) -> Mark | None:
    """What the name of a caption file or a tar, or of its folder, says of the pictures in it."""
    split = split_in_name(last_part(path)) or split_of_folder(path)
    return Mark(split, path) if split else None


def declare_file(item: Item, mark: Mark | None, file: str, splits: set[Split | None], listing: Listing) -> None:
    """`mark` is that of the file which holds the item, and `splits` are those of all the dataset's files."""
    # Where all have one name, such as `test-00001.parquet`, that says nothing of rows that give their own split.
    if len(splits) > 1 or not item.mark:
        item.declare(mark)
    if not item.mark and "train" in splits:
        item.mark = unknown_mark(file, listing)
