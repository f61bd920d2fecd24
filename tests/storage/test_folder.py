import itertools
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


def test_folders_that_all_link_to_each_other_are_each_listed_once_and_under_each_link(tmp_path):
    for name in "abcdefghi":
        Folder.at(tmp_path).write(f"{name}/{name}.jpg", b"x")
    for name, other in itertools.permutations("abcdefghi", 2):
        (tmp_path / name / other).symlink_to(tmp_path / other)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    found = Folder.at(tmp_path).walk()
    assert sorted(path for path, stat in found.items() if not stat.repeat) == [f"{n}/{n}.jpg" for n in "abcdefghi"]
    assert len(found) == 9 + 9 * 8 and found["b/c/c.jpg"].repeat


def test_a_walk_says_which_files_lie_outside(tmp_path):
    Folder.at(tmp_path).write("away/a.txt", b"x")
    Folder.at(tmp_path).write("data/b.txt", b"x")
    for link, target in {"file": "away/a.txt", "folder": "away", "near": "data/b.txt"}.items():
        (tmp_path / "data" / link).symlink_to(tmp_path / target)
    found = {path: stat.outside for path, stat in Folder.at(tmp_path / "data").walk().items()}
    assert found == {"b.txt": False, "near": False, "file": True, "folder/a.txt": True}


@pytest.mark.parametrize("remote", [False, True])
def test_a_walk_leaves_out_any_store(remote, tmp_path):
    folder = Folder(f"memory://{tmp_path.name}") if remote else Folder.at(tmp_path)
    for name in ("a.txt", "snapshots/b.txt", "old/views.sql", "old/snapshots/000001.json", "old/runs/r/words.json"):
        folder.write(name, b"x")
    assert sorted(path.lstrip("/") for path in folder.walk()) == ["a.txt", "snapshots/b.txt"]


def test_asking_whether_a_lock_is_held_writes_nothing(tmp_path):
    folder = Folder.at(tmp_path)
    assert not folder.is_locked("a") and not list(tmp_path.iterdir())
    with folder.lock("a"):
        assert folder.is_locked("a")
    assert not folder.is_locked("a")
