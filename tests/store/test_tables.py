import itertools
import os
import random
import threading
from pathlib import Path

import msgspec
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightkv.store import LimitError, Manifest, NightkvError, Snapshot, Store
from nightkv.store.storage import Folder
from nightkv.store.table.columns import batches_of
from nightkv.store.table.json_values import pairs_as_json
from nightkv.store.table.writer import hash_keys, write_table
from support import batch_of, put, tables_of

alphabet = st.lists(st.sampled_from(b"\x00ab\xff"), max_size=5).map(bytes)
keys = alphabet.filter(bool) | st.binary(min_size=1, max_size=300)
values = st.binary(max_size=40) | st.integers(0, 20_000).map(lambda size: b"v" * size)


@given(
    model=st.dictionaries(keys, values, max_size=60),
    strangers=st.lists(keys, max_size=10),
    bounds=st.tuples(alphabet, st.none() | alphabet, st.none() | alphabet),
    shards=st.sampled_from([1, 2, 3, 8]),
    compress=st.booleans(),
)
def test_a_snapshot_behaves_as_a_dict(tmp_path_factory, model, strangers, bounds, shards, compress):
    store = Store(tmp_path_factory.mktemp("store"))
    put(store, model, shards=shards, compress=compress)
    prefix, start, end = bounds
    wanted = [*model, *strangers]
    with store.snapshot() as snapshot:
        assert [snapshot.get(key) for key in wanted] == [model.get(key) for key in wanted]
        assert snapshot.get_many(wanted) == [model.get(key) for key in wanted]
        assert list(snapshot.scan()) == sorted(model.items())
        assert list(snapshot.scan(prefix=prefix, start=start, end=end)) == [
            (key, value)
            for key, value in sorted(model.items())
            if key.startswith(prefix) and key >= (start or b"") and (end is None or key < end)
        ]


@pytest.fixture(scope="module")
def many():
    chance = random.Random(1)
    return {b"k%d" % chance.getrandbits(40): b"item %d " % n * (n % 9) for n in range(30_000)}


@pytest.mark.parametrize("compress", [False, True])
def test_many_keys_from_many_threads(store, many, compress):
    put(store, many, shards=4, compress=compress)
    snapshot, ordered, answers = store.snapshot(), sorted(many), []
    threads = [
        threading.Thread(target=lambda: answers.append(snapshot.get_many(many))) for _ in range(3)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert answers == [list(many.values())] * 3
    for place in range(0, len(ordered) - 1, 97):
        assert next(snapshot.scan(start=ordered[place]))[0] == ordered[place]
        assert next(snapshot.scan(start=ordered[place] + b"\0"))[0] == ordered[place + 1]


@pytest.mark.parametrize("compress", [False, True])
def test_bytes_do_not_depend_on_batch_bounds(tmp_path, many, compress):
    folder, batch = Folder(str(tmp_path)), batch_of(many)
    tables = {
        write_table(folder, 0, batch.iter_slices(rows), compress=compress)
        for rows in (101, 7_000, 30_000)
    }
    assert len(tables) == 1


def test_overhead_is_under_twelve_bytes_a_key(store, many):
    size = put(store, many).manifest.size
    assert size - sum(len(key) + len(value) for key, value in many.items()) < 12 * len(many)


def test_the_hash_is_murmur3_x64_128():
    hashes = hash_keys(pl.Series([b"hello", b"The quick brown fox jumps over the lazy dog"]))
    assert hashes.to_list() == [0xCBD8A7B341BD9B02, 0xE34BBC7BBC071B6C]


def test_limits(store):
    largest = {b"k" * 4096: b"v" * (64 << 20)}
    put(store, largest)
    snapshot = store.snapshot()
    assert dict(snapshot.scan()) == largest
    for key in (b"", b"k" * 4097):
        with pytest.raises(LimitError, match="1 to 4,096 bytes"):
            put(store, {key: b""})
        with pytest.raises(LimitError, match="1 to 4,096 bytes"):
            snapshot.get(key)
    with pytest.raises(LimitError, match="64 MiB"):
        put(store, {b"k": b"v" * ((64 << 20) + 1)})
    for name in ("../x", ".x", "", "a b", "a\n"):
        with pytest.raises(LimitError, match="letters, digits"):
            store.snapshot(name)


def test_the_writer_refuses_disorder(tmp_path):
    with pytest.raises(NightkvError, match="'a' is repeated or out of order"):
        write_table(Folder(str(tmp_path)), 0, [batch_of({"b": ""}), batch_of({"a": ""})])
    assert not os.listdir(tmp_path)


def test_a_snapshot_outlives_a_swap_and_refuses_use_once_closed(store):
    put(store, {"é": "old", "z": "old"}, "v1")
    with store.snapshot() as snapshot:
        put(store, {"é": "new"}, "v2")
        assert (snapshot.version, snapshot.get("é")) == ("v1", b"old")
        running = snapshot.scan()
        with pytest.raises(TypeError):
            snapshot.get(7.5)
    assert len(list(running)) == 2
    with pytest.raises(NightkvError, match="closed"):
        snapshot.get("é")


def test_published_files_are_read_only(store):
    put(store, {"a": "1"}, "v1")
    files = [*tables_of(store, "v1"), *Path(store.location).rglob("*.json")]
    assert len(files) == 4
    assert not any(file.stat().st_mode & 0o222 for file in files)


def test_a_table_past_four_gibibytes(tmp_path):
    folder, filler = Folder(str(tmp_path)), b"x" * (4 << 20)
    batches = (batch_of({b"%04d" % n: b"%04d" % n + filler}) for n in range(1030))
    table = write_table(folder, 0, batches)
    try:
        snapshot = Snapshot(folder, Manifest("v", "", "bytes", [table]))
        assert table.size > 1 << 32
        assert snapshot.get(b"1029") == b"1029" + filler
        assert [key for key, _ in snapshot.scan(start=b"1028")] == [b"1028", b"1029"]
    finally:
        folder.clear()


@pytest.mark.parametrize("value_type", ["text", "bytes"])
def test_pairs_as_json_are_what_an_encoder_gives(value_type):
    chance = random.Random(7)
    letters = 'aaaaaaaaaaaaaaaa !#[]"\\\x7f' * 5 + "\n\x1f\0é"
    texts = ["".join(chance.choices(letters, k=chance.randrange(40))) for _ in range(4_000)]
    pairs = [(key.encode(), value.encode()) for key, value in itertools.pairwise(texts)]
    spell = bytes.decode if value_type == "text" else bytes
    expected = [{"key": key.decode(), "value": spell(value)} for key, value in pairs]
    assert pairs_as_json(pairs, value_type) == msgspec.json.encode(expected)


@pytest.mark.parametrize("compress", [False, True])
def test_one_large_value_leaves_the_other_batches_long(store, compress):
    pairs = {f"k{n:04}": b"y" for n in range(2_000)} | {"k0500": b"x" * 20_000_000}
    put(store, pairs, "v1", value_type="bytes", compress=compress)
    [table] = store.manifest("v1").tables
    batches = list(batches_of(store.folder("v1"), table))
    assert len(batches) == 2
    assert {k.decode(): v for batch in batches for k, v, _ in batch.rows()} == pairs
