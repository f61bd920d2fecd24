import gzip
import json
import tarfile
from pathlib import PurePosixPath

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from capmill.storage.errors import DataError
from capmill.storage.images import read_image
from tests.storage.sources.datasets import captions_of, column, parquet, picture, read, reasons, tar, write


def sample(key, caption="A dog", **more):
    record = json.dumps({"caption": "older", "key": key, "url": "x"} | more)
    return {f"{key}.jpg": picture(key), f"{key}.json": record, f"{key}.txt": caption}


def test_img2datasets_output(tmp_path, monkeypatch):
    log = {"00000.parquet": parquet(caption=["A"], url=["x"], key=["0"]), "00000_stats.json": "{}"}
    tars = {"00000.tar": tar(sample("000", "One\r\ntwo\n") | {"._000.jpg": "mac"}), "00001.tar": tar(sample("100"))}
    dataset = read(write(tmp_path, log | tars))
    assert captions_of(dataset) == {"000.jpg": ["One\ntwo"], "100.jpg": ["A dog"]}
    assert not reasons(dataset)
    monkeypatch.delattr(tarfile, "open")
    assert read_image(dataset.pictures, column(dataset, "path")["00001/100.jpg"]) == picture("100")


def test_splits_come_from_the_tars_names_or_the_json(tmp_path):
    write(tmp_path, {"train-0.tar": tar(sample("0") | sample("1", split="test")), "dev/0.tar": tar(sample("2"))})
    write(tmp_path, {"holdout-0.tar": tar(sample("3"))})
    splits = {"train-0/0.jpg": "train", "train-0/1.jpg": "test", "dev/0/2.jpg": "val", "holdout-0/3.jpg": "unassigned"}
    assert column(read(tmp_path), "split") == splits


def test_settings_name_fields_of_the_json(tmp_path):
    samples = [sample(str(key), blip="A cat", site="one") for key in range(20)]
    write(tmp_path, {"0.tar": tar({name: content for members in samples for name, content in members.items()})})
    dataset = read(tmp_path, caption_column="blip", group_column="site", val_share=0.4)
    assert set(dataset.captions["raw"].to_pylist()) == {"A cat"}
    assert len(set(column(dataset, "split").values())) == 1


def test_links_outside_names_and_incomplete_samples_are_rejected(tmp_path):
    write(tmp_path, {"x.jpg": picture("outside")})
    odd = {"../x.jpg": picture(1), "/y.jpg": picture(2), "z.jpg": PurePosixPath(tmp_path, "x.jpg")}
    odd |= {"bare.jpg": picture(3), "long.txt": "a" * (2**20 + 1)}
    dataset = read(write(tmp_path / "data", {"0.tar": tar(sample("0") | odd)}))
    assert captions_of(dataset) == {"0.jpg": ["A dog"], "bare.jpg": []}
    assert set(reasons(dataset)) == {f"0.tar/{name}" for name in odd}


@pytest.mark.parametrize("damage", [lambda t: t[:700], lambda t: t[:1536], lambda t: t[:1600], gzip.compress])
def test_a_tar_that_is_not_whole_stops_the_build(tmp_path, damage):
    with pytest.raises(DataError, match=r"0\.tar is cut short, damaged or compressed"):
        read(write(tmp_path, {"0.tar": damage(tar(sample("0")))}))


def test_the_archive_that_loose_pictures_came_from_is_passed_over(tmp_path):
    write(tmp_path, {"images.tar": tar(sample("0")), "a.jpg": picture(0), "c.csv": "image,caption\na.jpg,A cat\n"})
    assert captions_of(read(tmp_path)) == {"a.jpg": ["A cat"]}


def test_the_same_bytes_under_several_keys_are_one_picture_and_stay_out_of_train(tmp_path):
    again = sample("1", "A hound") | {"1.jpg": picture("0")}
    write(tmp_path, {"train-0.tar": tar(sample("0") | sample("2")), "test-0.tar": tar(again)})
    dataset = read(tmp_path)
    assert captions_of(dataset) == {"1.jpg": ["A hound", "A dog"], "2.jpg": ["A dog"]}
    assert column(dataset, "split", by="file_name") == {"1.jpg": "test", "2.jpg": "train"}


def test_loose_samples_give_the_tables_of_the_same_samples_in_a_tar(tmp_path):
    samples = sample("0", "One\nTwo") | sample("1") | {"1.jpg": picture("0")} | sample("2", split="val")
    packed = read(write(tmp_path / "packed", {"00000.tar": tar(samples)}))
    loose = read(write(tmp_path / "loose/00000", samples).parent)
    assert captions_of(loose) == {"0.jpg": ["One\nTwo", "A dog"], "2.jpg": ["A dog"]}
    assert (loose.images.drop_columns("path"), loose.captions) == (packed.images.drop_columns("path"), packed.captions)


def test_a_tar_in_an_object_store_is_fetched_in_one_request(tmp_path, monkeypatch):
    members = {name: content for key in range(50) for name, content in sample(str(key)).items()}
    fsspec.filesystem("memory").pipe(f"{tmp_path}/0.tar", tar(members))
    cat_file, requests = MemoryFileSystem.cat_file, []

    def counted(self, path, **options):
        requests.append(path)
        return cat_file(self, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", counted)
    assert len(read(f"memory://{tmp_path}").images) == 50
    assert len([path for path in requests if path.endswith(".tar")]) == 1
