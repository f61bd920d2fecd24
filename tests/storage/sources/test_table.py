import datetime
import io
import json
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capmill.storage.errors import DataError
from capmill.storage.sources import workbook as workbooks
from tests.storage.sources.datasets import (
    CAPTIONS,
    ROWS,
    captions_of,
    column,
    delimited,
    json_lines,
    parquet,
    picture,
    pictures,
    read,
    reasons,
    workbook,
    write,
)

HEADER = ("image", "caption")
CLEAN = delimited([HEADER, *ROWS])
GRIDS = {
    "title": [("Holiday photos, 2024",), (), ("Made by", "Ann"), HEADER, *ROWS],
    "empty-rows": [("", ""), HEADER, *ROWS[:2], ("", ""), (), *ROWS[2:], (" ", "")],
    "margin": [("", *row, "") for row in [HEADER, *ROWS]],
    "header-case": [(" FILE NAME ", "Image_Caption"), *ROWS],
    "no-header": ROWS,
    "no-header-swapped": [row[::-1] for row in ROWS],
    "repeated-header": [HEADER, *ROWS[:2], HEADER, *ROWS[2:]],
    "other-columns": [("id", "comment", "caption", "name", "image"), *((1, "ok", c, "Ann", n) for n, c in ROWS)],
    "padded": [HEADER, *((f" {name} ", f" {caption}\xa0") for name, caption in ROWS)],
    "no-break-space-in-a-name": [HEADER, *ROWS[:-1], (ROWS[-1][0].replace(" ", "\xa0"), ROWS[-1][1])],
    "dot-slash": [HEADER, *((f".\\{name}", caption) for name, caption in ROWS)],
    "numbered-columns": [
        ("Caption 2", "photo", "Caption 1", "Caption 3"),
        *((b, n, a) for n, (a, b) in CAPTIONS.items()),
    ],
    "repeated-columns": [("photo", "caption", "caption"), *((n, *c) for n, c in CAPTIONS.items())],
    "json-list": [HEADER, *((n, json.dumps(c)) for n, c in CAPTIONS.items())],
    "python-list": [HEADER, *((n, repr(c)) for n, c in CAPTIONS.items())],
    "numpy-list": [HEADER, *((n, f"[{a!r}\n {b!r}]") for n, (a, b) in CAPTIONS.items())],
}
SAVERS = {
    "c.csv": delimited,
    "semicolons.csv": lambda rows: delimited(rows, delimiter=";", lineterminator="\r\n"),
    "c.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "quoted.csv": lambda rows: delimited(rows, quoting=1),
    "c.xlsx": workbook,
}


@pytest.fixture
def table(tmp_path):
    write(tmp_path, pictures())
    return lambda content, name="c.csv", **settings: read(write(tmp_path, {name: content}), **settings)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(write(tmp_path_factory.mktemp("clean"), pictures() | {"c.csv": CLEAN}))


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("name", SAVERS)
def test_spreadsheets_as_people_lay_them_out(table, clean, grid, name):
    dataset = table(SAVERS[name](GRIDS[grid]), name)
    assert (dataset.images, dataset.captions, reasons(dataset)) == (clean.images, clean.captions, {})


@given(
    st.lists(
        st.text(" \t\n\"',;|\\aé0\u2028\x0c", max_size=8).map(lambda text: f"{text}a{text}"), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([0, 1]),
)
def test_any_caption_survives_any_separator(captions, separator, quoting):
    text = delimited([HEADER, *(("a.jpg", caption) for caption in captions)], delimiter=separator, quoting=quoting)
    with tempfile.TemporaryDirectory() as folder:
        dataset = read(write(Path(folder), {"c.csv": text}), captions_only=True)
    assert captions_of(dataset) == {"a.jpg": [caption.strip() for caption in captions]}


@pytest.mark.parametrize(
    ("text", "captions"),
    [
        ("sep=;\nimage;caption\na.jpg;One, two\n", ["One, two"]),
        ('image,caption\r\na.jpg,"One\r\ntwo"\r\n', ["One\ntwo"]),
        ('image , caption\na.jpg , "One, two" \n', ["One, two"]),
        ('image,caption\na.jpg,A 5" nail\n', ['A 5" nail']),
        ('image\tcaption\na.jpg\t"Stop" on a sign\n', ['"Stop" on a sign']),
        ('image\tcaption\na.jpg\t"Stop\na.jpg\tA nail of 5"\n', ['"Stop', 'A nail of 5"']),
        ("image,caption\na.jpg,[blurred] A dog\na.jpg,null\na.jpg,007\n", ["[blurred] A dog", "null", "007"]),
    ],
)
def test_quotes_padding_and_words_that_look_like_values(table, text, captions):
    assert captions_of(table(text)) == {"a.jpg": captions}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,caption\na.jpg,Fine\na.jpg,"A dog, cut sh', "c.csv, line 3: a quote opens"),
        ('image\tcaption\na.jpg\t"A dog, cut sh', "c.csv, line 2: a quote opens"),
        ('Title\n\nimage,caption\na.jpg,"Stop\n007.jpg,A nail of 5"\n', "c.csv, line 4: a quote opens"),
        ("image,caption\n", "c.csv has a header and no rows"),
        (
            "image,label,split\na.jpg,dog,train\n",
            r"no caption column \(found: image, label, split\).*column=label\. .*source\.query",
        ),
        ("image;description;comment\na.jpg;A dog;ok\n", r"no caption column \(found: image, description, comment\)"),
        ("Bild,caption\na,A dog\n", "no image column.*source.image_column=Bild"),
        ("left,right,caption\na.jpg,007.jpg,A dog\n", r"no image column \(found: left, right, caption\)"),
        ("Bild;Beschreibung\na.jpg;Ein Hund, der rennt\n", r"found: Bild, Beschreibung\).*column=Beschreibung"),
        ("Text (de);Bild\nRot, blau, gelb;a.jpg\n", r"no caption column \(found: Text \(de\), Bild\)"),
        ("Bild;Beschreibung\na;Ein Hund, der rennt\n", r"found: Bild, Beschreibung\)"),
        (
            "image,caption,split\na.jpg,A,train\na.jpg,B,dev\n",
            "a.jpg is train in c.csv, line 2 and val in c.csv, line 3",
        ),
        ("image,caption\na.jpg,A dog\n".encode("utf-16-le"), "c.csv, line 1, holds a NUL"),
    ],
)
def test_what_is_ambiguous_gets_a_message(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


def test_no_row_is_dropped_silently(table):
    dataset = table('image,caption\na.jpg,"Two\nlines"\na.jpg,A dog, running\n,Nobody\n007.jpg,\nTotal\nx.jpg,Gone\n')
    assert captions_of(dataset) == {"007.jpg": [], "a.jpg": ["Two\nlines"]}
    assert {item: reason.partition(":")[0] for item, reason in reasons(dataset).items()} == {
        "c.csv, line 4": "the row has more cells than the header",
        "c.csv, line 5": "the row names no picture",
        "c.csv, line 6": "the row has no caption",
        "c.csv, line 7": "the row has no caption",
        "x.jpg": "the file is missing",
    }
    assert "Pictures that no row names were left out: 1, as 'café b.jpg'." in dataset.notes


def test_columns_are_named_by_settings(table):
    text = delimited(
        [("caption", "Bild", "Text (de)", "更多", "Teil"), ("no", "a.jpg", "Ein Hund", "狗", "unassigned")]
    )
    dataset = table(text, image_column="bild", caption_column="Text (de),更多", split_column="Teil")
    assert (captions_of(dataset), column(dataset, "split")) == ({"a.jpg": ["Ein Hund", "狗"]}, {"a.jpg": "unassigned"})
    with pytest.raises(DataError, match="has no column album"):
        table(text, image_column="bild", group_column="album")


def test_the_usual_spellings_of_splits(tmp_path):
    words = {"Train.": "train", "restval": "train", "dev": "val", " Validation": "val", "\uff54est": "test"}
    words[""] = "unassigned"
    rows = [(f"{number}.jpg", "A dog", word) for number, word in enumerate(words)]
    write(tmp_path, {"c.csv": delimited([(*HEADER, "Split"), *rows])})
    assert list(column(read(tmp_path, captions_only=True), "split").values()) == list(words.values())


def test_a_group_is_never_split_apart(tmp_path):
    rows = [(f"{number}.jpg", "A dog", f"album {number % 12}") for number in range(60)]
    write(tmp_path, pictures(row[0] for row in rows) | {"c.csv": delimited([(*HEADER, "Album"), *rows])})

    def pairs(**settings):
        splits = column(read(tmp_path, val_share=0.3, test_share=0.3, **settings), "split")
        return {(album, splits[name]) for name, _, album in rows}

    assert len(pairs()) > len(pairs(group_column="album")) == 12
    assert {split for _, split in pairs(group_column="album")} == {"train", "val", "test"}


def test_ids_keep_their_zeros_and_need_no_suffix(tmp_path):
    write(tmp_path, pictures(["007.jpg", "7.jpg", "000042.png"]))
    write(tmp_path, {"c.csv": "image_id,caption\n007,Bond\n7,Seven\n42,Zeros lost in Excel\n"})
    assert column(read(tmp_path), "path") == {"007": "007.jpg", "7": "7.jpg", "42": "000042.png"}


def test_spellings_of_one_file_are_one_picture(tmp_path):
    source = write(tmp_path / "Trip", {"photos/a.jpg": picture(0)})
    names = ["photos\\a.jpg", "A.JPG", f"{source}/photos/a.jpg", "C:\\Users\\ann\\Trip\\photos\\a.jpg"]
    dataset = read(write(source, {"c.csv": delimited([HEADER, *zip(names, "wxyz", strict=True)])}))
    assert column(dataset, "file_name") == {"photos/a.jpg": "photos/a.jpg"}
    assert captions_of(dataset) == {"a.jpg": list("wxyz")}


def test_a_name_that_fits_two_files_or_is_an_address_is_rejected(tmp_path):
    write(tmp_path, pictures(["x/a.jpg", "y/a.jpg"]) | {"c.csv": "image,caption\na.jpg,A\nhttps://x/a.jpg,B\n"})
    found = reasons(read(tmp_path))
    assert found["a.jpg"] == "several files have this name: x/a.jpg, y/a.jpg"
    assert "is an address" in found["https://x/a.jpg"]


def test_coco_pictures_keep_their_ids_in_a_table(tmp_path):
    name = "val2014/COCO_val2014_000000000042.jpg"
    dataset = read(write(tmp_path, pictures([name]) | {"c.csv": f"image,caption\n{name},A dog\n"}))
    assert (column(dataset, "path"), dataset.coco) == ({"42": name}, True)


def test_kaggles_flickr30k_with_its_broken_row_and_its_copy_of_itself(tmp_path):
    text = 'image_name| comment_number| comment\na.jpg| 3| " Go " , he says .\na.jpg| 4   A dog runs .\n'
    inner = {"results.csv": text, "flickr30k_images/a.jpg": picture(0)}
    dataset = read(write(tmp_path, inner | {f"flickr30k_images/{path}": content for path, content in inner.items()}))
    assert captions_of(dataset) == {"a.jpg": ['" Go " , he says .', "A dog runs ."]}
    assert not reasons(dataset)


def test_an_imagefolder_takes_splits_from_its_folders_and_never_borrows_a_picture(tmp_path):
    files = {
        "train/metadata.csv": "file_name,text\n1.jpg,One\n2.jpg,Lost\n",
        "validation/metadata.jsonl": json_lines([{"file_name": "1.jpg", "text": "Two"}]),
        "test/metadata.parquet": parquet(file_name=["2.jpg"], text=["Three"]),
    }
    dataset = read(write(tmp_path, files | pictures(["train/1.jpg", "validation/1.jpg", "test/2.jpg"])))
    assert column(dataset, "split") == {"train/1.jpg": "train", "validation/1.jpg": "val", "test/2.jpg": "test"}
    assert dataset.captions["raw"].to_pylist() == ["Three", "One", "Two"]
    assert reasons(dataset) == {"2.jpg": "the file is missing"}


def test_one_metadata_file_above_the_split_folders(tmp_path):
    write(tmp_path, pictures(["train/1.jpg", "test/1.jpg"]))
    write(tmp_path, {"metadata.csv": "file_name,text\ntrain/1.jpg,A\ntest/1.jpg,B\n"})
    assert column(read(tmp_path), "split") == {"train/1.jpg": "train", "test/1.jpg": "test"}


def test_a_table_for_each_split_beside_one_that_holds_no_captions(table, tmp_path):
    write(tmp_path, {"train.csv": "image,caption\na.jpg,A\n", "budget.csv": "item,cost\nfilm,3\n", "~$dev.xlsx": "x"})
    dataset = table(workbook([HEADER, ("007.jpg", "B")]), "dev.xlsx")
    assert column(dataset, "split") == {"a.jpg": "train", "007.jpg": "val"}
    assert any(note.startswith("budget.csv was not read") for note in dataset.notes)
    with pytest.raises(DataError, match=r"test\.csv is empty"):
        table("", "test.csv")


def test_two_tables_of_the_same_pictures_are_not_joined(table, tmp_path):
    table(CLEAN)
    with pytest.raises(DataError, match=r"several tables of captions \(c.csv; c.xlsx"):
        table(workbook([HEADER, *ROWS]), "c.xlsx")
    assert captions_of(read(tmp_path / "c.xlsx")) == CAPTIONS


def test_cells_as_excel_shows_them(table):
    def change(book):
        book.active["A2"].number_format = "000"
        book.active.merge_cells("A3:A4")

    rows = [(7, 1984), ("a.jpg", "One_x000D_\ntwo"), (None, "Merged", "a remark"), ("a.jpg", "#NAME?")]
    dataset = table(workbook([HEADER, *rows, ("a.jpg", datetime.date(2024, 1, 2))], change), "c.xlsx")
    assert captions_of(dataset) == {"007": ["1984"], "a.jpg": ["One\ntwo", "Merged"]}
    assert reasons(dataset) == {f"c.xlsx, sheet Sheet, row {row}": "a caption is not text" for row in (5, 6)}
    assert "c.xlsx, sheet Sheet: cells with no heading, as in row 4, were not read." in dataset.notes


def test_a_worksheet_for_each_split(table):
    def change(book):
        for title, name in (("Train", "a.jpg"), ("Test", "007.jpg"), ("Old", "a.jpg")):
            book.create_sheet(title).append(HEADER)
            book[title].append((name, title))
        book["Old"].sheet_state = "hidden"

    dataset = table(workbook([("Read me first",)], change), "c.xlsx")
    assert column(dataset, "split") == {"a.jpg": "train", "007.jpg": "test"}
    assert captions_of(dataset) == {"a.jpg": ["Train"], "007.jpg": ["Test"]}


def test_workbooks_past_the_limits_are_refused(table, monkeypatch):
    with pytest.raises(DataError, match="spans more than 10,000 cells"), monkeypatch.context() as patch:
        patch.setattr(workbooks, "MAX_CELLS", 10_000)
        table(workbook([HEADER], lambda book: book.active.cell(2**20, 2**14, "x")), "c.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(2**21))
    with pytest.raises(DataError, match="unpacks to more than 1 MiB"):
        table(content.getvalue(), "c.xlsx")


def test_json_lines_whose_keys_vary(table):
    records = [{"image": "a.jpg", "caption": "A", "size": [1]}, {"Caption": ["B", None, {}], "IMAGE": "a.jpg"}]
    dataset = table(json_lines(records), "c.jsonl")
    assert captions_of(dataset) == {"a.jpg": ["A", "B"]}
    assert reasons(dataset) == {"c.jsonl, line 2": "a caption is not text"}
    with pytest.raises(DataError, match=r"c\.jsonl, line 4, is not JSON.*cut short"):
        table(json_lines(records) + '\n{"image": "a.j', "c.jsonl")


def test_parquet_as_pandas_and_the_hub_write_it(table):
    dataset = table(parquet(id=[7.0, 7.0], text=["A", None], vector=[[1.0], [2.0]]), "c.parquet")
    assert column(dataset, "path") == {"7": "007.jpg"}
    assert reasons(dataset) == {"c.parquet, row 2": "the row has no caption"}


def test_merged_columns_cost_only_the_cells_that_are_filled(table, clean):
    merges = '</sheetData><mergeCells><mergeCell ref="D1:XFD1048576"/></mergeCells>'
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook([HEADER, *ROWS]))) as plain, zipfile.ZipFile(content, "w") as merged:
        for name in plain.namelist():
            merged.writestr(name, plain.read(name).replace(b"</sheetData>", merges.encode()))
    assert table(content.getvalue(), "c.xlsx").captions == clean.captions


@pytest.mark.parametrize("numbers", ["id", "image_id", "photo", "name"])
def test_row_numbers_are_not_names_while_another_column_has_names(tmp_path, numbers):
    write(
        tmp_path, pictures(["001.jpg", "002.jpg"]) | {"c.csv": f"{numbers},Datei,caption\n1,002.jpg,A\n2,001.jpg,B\n"}
    )
    assert captions_of(read(tmp_path)) == {"001.jpg": ["B"], "002.jpg": ["A"]}


def test_a_column_of_masks_does_not_displace_the_ids(tmp_path):
    write(tmp_path, pictures(["a.jpg", "m.png"]) | {"c.csv": "image_id,mask,caption\na,m.png,A dog\n"})
    assert column(read(tmp_path), "path") == {"a": "a.jpg"}


@pytest.mark.parametrize(
    "name",
    [
        "/home/ann/trip/photos/sea view.jpg",
        "train/sea view.jpg",
        "/data/local-files/?d=trip/photos/sea%20view.jpg",
        "http://localhost:8080/data/local-files/?d=photos/sea%20view.jpg",
        "/data/upload/4/7c1e90a0-sea view.jpg",
    ],
)
def test_names_from_another_computer_or_from_label_studio(tmp_path, name):
    write(tmp_path, pictures(["photos/sea view.jpg"]) | {"c.csv": delimited([HEADER, (name, "The sea")])})
    assert read(tmp_path).images["path"].to_pylist() == ["photos/sea view.jpg"]


@pytest.mark.parametrize("names", [["cats/1.jpg", "dogs/1.jpg"], ["cats/1.jpg", "mice/1.jpg"], ["birds/1.jpg"]])
def test_a_lost_picture_never_borrows_a_namesake_that_could_be_another(tmp_path, names):
    write(tmp_path, pictures(["dogs/1.jpg", "birds/2.jpg"]) | {"c.csv": delimited([HEADER, *((n, n) for n in names)])})
    assert set(reasons(read(tmp_path))) == set(names) - {"dogs/1.jpg"}
