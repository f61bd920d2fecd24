import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from capmill.storage.errors import DataError
from capmill.storage.folder import Folder


def test_only_one_of_many_creates_a_file(tmp_path):
    folder = Folder.at(tmp_path)

    def create(number):
        try:
            folder.write("a/file", b"%d" % number, replace=False)
        except FileExistsError:
            return None
        return b"%d" % number

    with ThreadPoolExecutor(8) as pool:
        assert [won for won in pool.map(create, range(32)) if won] == [folder.read("a/file")]
    assert not list(tmp_path.rglob("*.partial"))


def test_brackets_in_a_path_are_not_a_pattern(tmp_path):
    ours, neighbour = Folder.at(tmp_path / "store[1]"), Folder.at(tmp_path / "store1")
    for folder in (ours, neighbour):
        folder.write("a/file", b"x")
    ours.remove("a")
    assert (list(ours.walk()), list(neighbour.walk())) == ([], ["a/file"])


def test_removing_a_link_leaves_what_it_points_to(tmp_path):
    Folder.at(tmp_path).write("real/file", b"x")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    Folder.at(tmp_path).remove("link")
    assert list(Folder.at(tmp_path).walk()) == ["real/file"]


def test_a_failed_write_names_the_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="file/below could not be written"):
        Folder.at(tmp_path).write("file/below", b"")


def test_a_lock_ends_with_its_process(tmp_path):
    code = "import sys; from capmill.storage.folder import Folder\nwith Folder(sys.argv[1]).lock('a'): print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", code, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with Folder.at(tmp_path).lock("a", 0) as held:
            assert not held
        holder.kill()
    with Folder.at(tmp_path).lock("a", 0) as held:
        assert held
