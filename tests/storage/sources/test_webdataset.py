import gzip
import json
import tarfile
from pathlib import PurePosixPath

import pytest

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
    assert read_image(dataset.pictures, column(dataset, "path")["00001.tar/100.jpg"]) == picture("100")


def test_splits_come_from_the_tars_names_or_the_json(tmp_path):
    write(tmp_path, {"train-0.tar": tar(sample("0") | sample("1", split="test")), "dev/0.tar": tar(sample("0"))})
    splits = {"train-0.tar/0.jpg": "train", "train-0.tar/1.jpg": "test", "dev/0.tar/0.jpg": "val"}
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
