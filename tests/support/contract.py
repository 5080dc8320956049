"""What the rest of nightkv takes for granted of a `Storage`. Each check gets an absent folder."""

from concurrent.futures import ThreadPoolExecutor

import pytest


def absent_files(folder):
    for _ in ("an absent folder", "one that has another file"):
        assert not folder.exists("f") and "f" not in folder.names()
        for read in (folder.read, folder.map, lambda name: list(folder.stream(name))):
            with pytest.raises(FileNotFoundError):
                read("f")
        assert not (folder / "new").adopt(folder, "f")
        folder.delete("f")
        (folder / "f").clear()
        assert (folder / "f").names() == []
        folder.create("other", b"")


def a_file_is_created_once(folder):
    with ThreadPoolExecutor(4) as threads:
        won = list(threads.map(lambda number: folder.create("f", b"%d" % number), range(4)))
    assert won.count(True) == 1 and folder.read("f") == b"%d" % won.index(True)
    assert not folder.create_from(folder / "reserve", "f", b"later")
    folder.delete("f")
    folder.delete("f")
    assert folder.create("f", b"anew") and folder.read("f") == b"anew"


def files_read_alike_in_every_way(folder):
    for size in (0, 1, 1_100_000):
        data = bytes(number % 251 for number in range(size))
        for _ in ("once", "again, as a task that is retried does"):
            with folder.staging() as staged:
                staged.write(data)
                folder.keep(staged, name := f"{size}.sst")
        mapped = folder.map(name)
        mapped.need(0, size)
        assert (mapped.size, mapped.data[:size], folder.read(name)) == (size, data, data)
        assert folder.exists(name)


def a_folder_lists_and_clears_only_its_own(folder):
    with folder.staging() as staged:
        staged.write(b"never kept")
    for inner in ("v1", "v10"):
        (folder / inner).create(".hidden", b"")
        (folder / inner).create("é f", b"")
    folder.create("v", b"")
    assert sorted(folder.names()) == ["v", "v1", "v10"]
    assert (folder / "v").names() == []
    (folder / "v1").clear()
    assert (folder / "v1").names() == []
    assert set(folder.names()) - {"v1"} == {"v", "v10"}  # SeaweedFS lists an empty folder a while
    assert sorted((folder / "v10").names()) == [".hidden", "é f"]


CHECKS = [
    absent_files,
    a_file_is_created_once,
    files_read_alike_in_every_way,
    a_folder_lists_and_clears_only_its_own,
]
