"""Any flipped or cut byte gives the right answer, or an error that names the file."""

import random
import shutil
from pathlib import Path

import pytest

from nightkv.store import DamagedError, NightkvError
from support import flipped, overwrite, put, tables_of

SMALL = {b"key%d" % n: b"value %d" % n for n in range(12)}
LARGE = {b"key%d" % n: b"value %d, " % n * 8 for n in range(3_000)}


def damaged_copies(data, places):
    for at in places:
        yield flipped(data, at, 1 << at % 8)
        yield data[:at]
    yield data + b"\0"


def check_right_or_named(store, model, file):
    wanted = [*model, b"absent", b"key"]
    reads = [
        (lambda snapshot: snapshot.get_many(wanted), [model.get(key) for key in wanted]),
        (lambda snapshot: list(snapshot.scan(prefix=b"k")), sorted(model.items())),
    ]
    for read, right in reads:
        try:
            answer = read(store.snapshot())
        except NightkvError as error:
            assert str(file) in str(error)
        else:
            assert answer == right
    with pytest.raises(NightkvError, match=file.name):
        store.verify(store.live())


@pytest.mark.parametrize("pattern", ["*.sst", "manifest.json", "0000000002.json"])
def test_every_byte_of_a_small_store(store, pattern):
    put(store, SMALL)
    (file,) = Path(store.location).rglob(pattern)
    data = file.read_bytes()
    for copy in damaged_copies(data, range(len(data))):
        overwrite(file, copy)
        check_right_or_named(store, SMALL, file)


@pytest.mark.parametrize("compress", [False, True])
def test_bytes_all_over_a_table_of_many_blocks(store, compress):
    put(store, LARGE, "v1", compress=compress)
    (file,) = tables_of(store, "v1")
    data = file.read_bytes()
    places = [*random.Random(1).sample(range(len(data)), 60), *range(len(data) - 200, len(data), 5)]
    for copy in damaged_copies(data, places):
        overwrite(file, copy)
        check_right_or_named(store, LARGE, file)


def test_a_scan_does_not_step_over_damage_when_asked_again(store):
    put(store, LARGE, "v1")
    (file,) = tables_of(store, "v1")
    overwrite(file, flipped(file.read_bytes(), 20_000))
    scan = store.snapshot().scan()
    for _ in range(2):
        with pytest.raises(DamagedError):
            list(scan)


def test_a_missing_or_foreign_shard_stops_the_load(store):
    put(store, {"a": "1"}, "v1")
    put(store, {"a": "2"}, "v2")
    ((old,), (new,)) = tables_of(store, "v1"), tables_of(store, "v2")
    new.unlink()
    with pytest.raises(DamagedError, match="missing"):
        store.snapshot()
    shutil.copy(old, new)
    with pytest.raises(DamagedError, match="not the table that the manifest lists"):
        store.snapshot()
