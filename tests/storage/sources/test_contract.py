"""What holds for every layout. A new one inherits these tests through a line in `datasets.CAPTION_FILES`."""

import tempfile
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st

from capmill.storage import remote
from capmill.storage.errors import DataError, UnreachableError
from capmill.storage.folder import Folder
from capmill.storage.images import read_image
from capmill.storage.keys import key_of
from capmill.storage.sources.formats import FORMATS
from capmill.storage.sources.settings import SourceSettings
from capmill.storage.store import Store
from capmill.tasks.stages.ingest import ingest
from tests.storage.sources.datasets import (
    CAPTION_FILES,
    CAPTIONS,
    LAYOUTS,
    captions_of,
    column,
    layout,
    picture,
    pictures,
    read,
    reasons,
    write,
)

NAMING = [name for name in CAPTION_FILES if name != "sidecar"]
TEXT = [name for name in CAPTION_FILES if name not in ("table-xlsx", "table-parquet", "table-json")]
every_layout = pytest.mark.parametrize("name", LAYOUTS)


def expected(name):
    return {file: [] for file in CAPTIONS} if name == "pictures" else CAPTIONS


def test_every_format_is_under_contract():
    assert {name.partition("-")[0] for name in LAYOUTS} == set(FORMATS)


@every_layout
@pytest.mark.parametrize("stated", [False, True])
def test_gives_the_pictures_and_their_captions(tmp_path, name, stated):
    dataset = read(write(tmp_path, layout(name)), format=name.partition("-")[0] if stated else None)
    assert captions_of(dataset) == expected(name)
    assert not reasons(dataset)
    for row in dataset.images.to_pylist():
        content = read_image(dataset.pictures, row["path"])
        assert content == picture(row["file_name"])
        assert (row["width"], row["height"], row["key"]) == (8, 6, key_of(content))


@pytest.mark.parametrize("name", [*NAMING, "webdataset"])
def test_the_caption_file_may_be_the_source(tmp_path, name):
    files = layout(name)
    assert captions_of(read(write(tmp_path, files) / list(files)[-1])) == CAPTIONS


@every_layout
def test_reads_from_an_object_store(tmp_path, name):
    url = f"memory://{tmp_path}"
    fsspec.filesystem("memory").pipe({f"{url}/{p}": _bytes(content) for p, content in layout(name).items()})
    assert captions_of(read(url)) == expected(name)


@every_layout
def test_an_outage_at_any_read_stops_the_build_and_rejects_nothing(tmp_path, monkeypatch, name):
    url = f"memory://{tmp_path}"
    fsspec.filesystem("memory").pipe({f"{url}/{p}": _bytes(content) for p, content in layout(name).items()})
    dataset = read(url)
    cat_file = MemoryFileSystem.cat_file
    monkeypatch.setattr(remote, "PAUSES", ())
    for failing in layout(name):

        def fetch(self, path, failing=failing, **options):
            if path.endswith(f"/{failing}"):
                raise PermissionError("The token has expired")
            return cat_file(self, path, **options)

        monkeypatch.setattr(MemoryFileSystem, "cat_file", fetch)
        with pytest.raises(UnreachableError):
            read(url)
        for path in (path for path in column(dataset, "path").values() if path.startswith(failing)):
            with pytest.raises(UnreachableError):
                read_image(dataset.pictures, path)


@pytest.mark.parametrize("name", [*CAPTION_FILES, "webdataset"])
def test_a_caption_file_that_links_out_of_the_dataset_is_not_read(tmp_path, name):
    files = layout(name)
    source, path = write(tmp_path / "set", files), list(files)[-1]
    (source / path).symlink_to((source / path).rename(tmp_path / "private"))
    with pytest.raises(DataError, match=rf"{path} is reached by a link that leads out.*follow_links"):
        read(source)
    assert captions_of(read(source, follow_links=True)) == CAPTIONS


@pytest.mark.parametrize("name", [*CAPTION_FILES, "pictures"])
def test_linked_pictures_are_read(tmp_path, name):
    source = write(tmp_path / "set", layout(name, contents={}) | {"README": ""})
    for path in write(tmp_path / "elsewhere", pictures()).iterdir():
        (source / path.name).symlink_to(path)
    assert captions_of(read(source)) == expected(name)


@every_layout
def test_the_source_is_never_written_to(tmp_path, name):
    source = write(tmp_path / "source", layout(name))

    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in [source, *source.rglob("*")]}

    before = state()
    ingest(Folder.at(source), SourceSettings(), Store.at(tmp_path / "store"))
    assert state() == before


@every_layout
@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (picture(0)[:-20], "damaged"), (b"<html>", "not a")])
def test_an_unreadable_picture_is_rejected_and_the_rest_go_on(tmp_path, name, content, cause):
    dataset = read(write(tmp_path, layout(name, contents=pictures() | {"a.jpg": content})))
    assert captions_of(dataset) == {file: texts for file, texts in expected(name).items() if file != "a.jpg"}
    assert cause in reasons(dataset)["a.jpg"]


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "pictures"])
def test_a_missing_picture_is_rejected(tmp_path, name):
    dataset = read(write(tmp_path, layout(name, contents=pictures(["007.jpg", "café b.jpg"]))))
    assert len(dataset.images) == 2
    assert [Path(item).stem for item in reasons(dataset)] == ["a"]


@pytest.mark.parametrize("name", NAMING)
def test_pictures_are_found_in_a_subfolder_or_elsewhere(tmp_path, name):
    write(tmp_path / "inside", layout(name, contents=pictures(folder="Images/")))
    write(tmp_path / "apart", layout(name, contents={}))
    assert captions_of(read(tmp_path / "inside")) == CAPTIONS
    assert captions_of(read(tmp_path / "apart", images=str(tmp_path / "inside/Images"))) == CAPTIONS
    assert captions_of(read(tmp_path / "apart", captions_only=True)) == CAPTIONS


@pytest.mark.parametrize("name", NAMING)
@pytest.mark.parametrize("way", ["../../other/x.jpg", "..\\..\\other\\x.jpg", "{root}/other/x.jpg"])
def test_a_name_leaves_the_dataset_only_for_an_allowed_root(tmp_path, name, way):
    way = way.format(root=tmp_path)
    way = f"../{way}" if name == "coco" and way.startswith(".") else way
    write(tmp_path, {"other/x.jpg": picture("outside")})
    source = write(tmp_path / "data/set", layout(name, {way: ["A secret"]}, {"x.jpg": picture("inside")}))
    assert "outside the dataset" in "".join(reasons(read(source)).values())
    assert not len(read(source).images)
    assert read(source, images=str(tmp_path / "other")).images["key"].to_pylist() == [key_of(picture("outside"))]


@pytest.mark.parametrize("name", TEXT)
@pytest.mark.parametrize(
    ("save", "encoding"),
    [
        (lambda text: "\ufeff" + text, "utf-8"),
        (lambda text: text.replace("\n", "\r\n"), "utf-8"),
        (lambda text: text.replace("\n", "\r"), "utf-8"),
        (lambda text: "\n" + text.replace("\n", "\n\n"), "utf-8"),
        (lambda text: text.replace("\n", "  \n"), "utf-8"),
        (lambda text: text.rstrip(), "utf-8"),
        (lambda text: text.replace("café b", "cafe\u0301 b"), "utf-8"),
        (lambda text: text, "utf-16"),
    ],
    ids=["bom", "crlf", "cr", "empty-lines", "trailing-spaces", "no-last-newline", "decomposed-name", "utf-16"],
)
def test_text_as_people_save_it(tmp_path, name, save, encoding):
    files = {path: save(text).encode(encoding) for path, text in CAPTION_FILES[name](CAPTIONS).items()}
    # In a text file beside a picture, a blank line is taken to part the paragraphs of one caption.
    per = "line" if "\n\n" in save("a\nb") else None
    dataset = read(write(tmp_path / "saved", pictures() | files), encoding="cp1252", caption_per=per)
    clean = read(write(tmp_path / "clean", layout(name)))
    assert dataset.captions == clean.captions
    assert dataset.images.drop_columns("file_name") == clean.images.drop_columns("file_name")
    assert not reasons(dataset)


@pytest.mark.parametrize("name", TEXT)
def test_another_encoding_is_named_and_never_guessed(tmp_path, name):
    captions = {"a.jpg": ["A dog", "Un café"]}
    [(path, text)] = CAPTION_FILES[name](captions).items()
    write(tmp_path, pictures(captions) | {path: text.encode("cp1252")})
    line = text[: text.index("é")].count("\n") + 1
    with pytest.raises(DataError, match=rf"{path}, line {line}, is not utf-8 text.*source\.encoding"):
        read(tmp_path)
    assert captions_of(read(tmp_path, encoding="cp1252")) == captions


@pytest.mark.parametrize("name", [*NAMING, "webdataset"])
@pytest.mark.parametrize("kept", [0, 5])
def test_a_caption_file_cut_short_stops_the_build(tmp_path, name, kept):
    files = layout(name)
    path = list(files)[-1]
    with pytest.raises(DataError, match=path):
        read(write(tmp_path, files | {path: _bytes(files[path])[:kept]}))


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_a_misnamed_caption_file_does_not_give_a_dataset_without_captions(tmp_path, name):
    write(tmp_path, pictures() | {f"{path}.bak": text for path, text in CAPTION_FILES[name](CAPTIONS).items()})
    with pytest.raises(DataError, match=r"\.bak.*source\.format=pictures"):
        read(tmp_path)
    assert captions_of(read(tmp_path, format="pictures")) == expected("pictures")


@every_layout
@settings(max_examples=5)
@given(seeds=st.lists(st.integers(0, 999), min_size=8, max_size=12, unique=True), shuffled=st.randoms())
def test_adding_renaming_and_duplicating_files_moves_nothing_across_splits(name, seeds, shuffled):
    def splits(seeds):
        contents = {f"{place}.jpg": picture(seed) for place, seed in enumerate(seeds)}
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), layout(name, {file: ["A dog"] for file in contents}, contents))
            dataset = read(folder, val_share=0.3, test_share=0.3)
        assert len(column(dataset, "split")) == len(set(seeds) if name == "webdataset" else seeds)
        return {(row["key"], row["split"]) for row in dataset.images.to_pylist()}

    grown = seeds + seeds[:3]
    shuffled.shuffle(grown)
    after = splits(grown)
    assert splits(seeds[:6]) < after
    assert len(after) == len(seeds)


def _bytes(content):
    return content.encode() if isinstance(content, str) else content
