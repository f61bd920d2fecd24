import os

import pytest

from capmill.storage.errors import DataError
from capmill.storage.outputs import check_new, write_output
from capmill.tasks.scenes import write_scenes


def test_only_what_we_wrote_there_and_nobody_edited_is_overwritten(tmp_path):
    ours, copy = tmp_path / "new" / "results.json", tmp_path / "copy.json"
    write_output(ours, b"first")
    write_output(ours, b"second")
    copy.write_bytes(ours.read_bytes())
    ours.write_bytes(b"edited")
    (link := tmp_path / "link.json").symlink_to(copy)
    for path in (ours, copy, link):
        with pytest.raises(DataError, match="not overwritten"):
            write_output(path, b"third")
    assert (ours.read_bytes(), copy.read_bytes()) == (b"edited", b"second")
    write_output(copy, b"third", recognise=lambda content: content == b"second")
    assert copy.read_bytes() == b"third"


def test_a_device_is_written_to_and_not_replaced():
    assert write_output(os.devnull, b"anything") == os.devnull and not os.path.isfile(os.devnull)  # noqa: PTH113


def test_a_folder_with_only_hidden_files_is_not_new(tmp_path):
    check_new(tmp_path)
    (tmp_path / ".env").touch()
    with pytest.raises(DataError, match="not empty"):
        check_new(tmp_path)
    with pytest.raises(DataError, match="is a folder"):
        write_output(tmp_path, b"")


def test_the_demo_leaves_a_users_captions(tmp_path):
    (tmp_path / "captions.json").write_text("[]")
    with pytest.raises(DataError, match="not overwritten"):
        write_scenes(tmp_path, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["captions.json"]
