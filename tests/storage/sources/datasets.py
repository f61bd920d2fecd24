"""Writes one small dataset in every layout, and ingests a folder."""

import csv
import io
import json
import tarfile
import zlib
from pathlib import PurePosixPath

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from capmill.storage.folder import Folder
from capmill.storage.sources.settings import SourceSettings
from capmill.storage.store import Store
from capmill.tasks.stages.ingest import ingest

CAPTIONS = {
    "007.jpg": ["NA", "Two cats; one box"],
    "a.jpg": ["A dog, running fast.", 'A "good" dog'],
    "café b.jpg": ["Un café près de l'été", "雪の中の犬"],
}
ROWS = [(name, caption) for name, captions in CAPTIONS.items() for caption in captions]


def picture(seed, size=(8, 6)):
    """Another seed gives other bytes."""
    content = io.BytesIO()
    Image.new("RGB", size, zlib.crc32(str(seed).encode()) & 0xFFFFFF).save(content, "JPEG", comment=repr(seed))
    return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def pictures(names=CAPTIONS, folder=""):
    return {folder + name: picture(name) for name in names}


def read(source, **settings):
    """The store is never made: without its cache, ingest writes nothing."""
    return ingest(Folder.at(source), SourceSettings(**settings), Store.at(f"{source}-store"), save_cache=False)


def captions_of(dataset):
    """By the last part of each picture's name."""
    names = {row["image_id"]: PurePosixPath(row["file_name"]).name for row in dataset.images.to_pylist()}
    found = {name: [] for name in names.values()}
    for row in dataset.captions.to_pylist():
        found[names[row["image_id"]]].append(row["raw"])
    return found


def column(dataset, name, by="image_id"):
    return dict(zip(dataset.images[by].to_pylist(), dataset.images[name].to_pylist(), strict=True))


def reasons(dataset):
    return {reject.item: reject.reason for reject in dataset.rejects + dataset.lost_images}


def delimited(rows, **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def workbook(rows, change=lambda book: None):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(content)
    return content.getvalue()


def parquet(**columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def tar(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, PurePosixPath):
                member.type, member.linkname, data = tarfile.SYMTYPE, str(data), b""
            data = data.encode() if isinstance(data, str) else data
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def coco(captions, ids=None):
    ids = ids or {name: number for number, name in enumerate(captions)}
    images = [{"id": ids[name], "file_name": name} for name in captions]
    annotations = [{"image_id": ids[name], "caption": text} for name, texts in captions.items() for text in texts]
    return json.dumps({"images": images, "annotations": annotations}, indent=1, ensure_ascii=False)


def karpathy(captions, **more):
    images = [
        {"filename": name, "sentences": [{"raw": text} for text in texts]} | more.get(name, {})
        for name, texts in captions.items()
    ]
    return json.dumps({"images": images}, indent=1, ensure_ascii=False)


def tokens(captions):
    return "".join(f"{name}#{n}\t{text}\n" for name, texts in captions.items() for n, text in enumerate(texts))


def _rows(captions, *header):
    return [header, *((name, text) for name, texts in captions.items() for text in texts)]


def _beside(captions, suffix, form):
    return {name.rpartition(".")[0] + suffix: form(texts) for name, texts in captions.items()}


def _kaggle_results(captions):
    lines = (f"{name}| {n}| {text}\n" for name, texts in captions.items() for n, text in enumerate(texts))
    return "image_name| comment_number| comment\n" + "".join(lines)


# Each gives the caption files for {name: captions}.
CAPTION_FILES = {
    "coco": lambda c: {"annotations/captions_train.json": coco(c)},
    "karpathy": lambda c: {"dataset_mine.json": karpathy(c)},
    "flickr": lambda c: {"Flickr8k.token.txt": tokens(c)},
    "flickr-30k": lambda c: {"results_20130124.token": tokens(c)},
    "flickr-renamed": lambda c: {"captions.txt": tokens(c)},
    "table-csv": lambda c: {"My photos.csv": delimited(_rows(c, "Image", "Caption"))},
    "table-tsv": lambda c: {"data.tsv": delimited(_rows(c, "filepath", "text"), delimiter="\t")},
    "table-xlsx": lambda c: {"Book1.xlsx": workbook(_rows(c, "File Name", "Description"))},
    "table-parquet": lambda c: {"data.parquet": parquet(image=list(c), captions=list(c.values()))},
    "table-json": lambda c: {"captions.json": json.dumps([{"image": n, "caption": t} for n, t in c.items()])},
    "table-imagefolder": lambda c: {"metadata.jsonl": json_lines({"file_name": n, "text": t} for n, t in c.items())},
    "table-kaggle": lambda c: {"captions.txt": delimited(_rows(c, "image", "caption"))},
    "table-kaggle-30k": lambda c: {"results.csv": _kaggle_results(c)},
    "sidecar": lambda c: _beside(c, ".txt", "\n".join),
}
LAYOUTS = [*CAPTION_FILES, "webdataset", "pictures"]


def layout(name, captions=CAPTIONS, contents=None):
    """Every file of the dataset. `contents` stands in for the pictures."""
    contents = pictures(captions) if contents is None else contents
    if name == "webdataset":
        return {"00000.tar": tar(contents | _beside(captions, ".json", lambda t: json.dumps({"caption": t})))}
    return contents if name == "pictures" else contents | CAPTION_FILES[name](captions)
