"""JSON objects with the same members are stored as rows, and no reader can tell."""

import json
import random
import struct

import polars as pl
import pytest

from nightkv.store import NightkvError
from nightkv.store.storage import Folder
from nightkv.store.table.columns import batches_of
from nightkv.store.table.json_values import dump_lines
from nightkv.store.table.lookup import members_of
from nightkv.store.table.writer import write_table
from support import batch_of, put, tables_of

NAMES = ["a", "", "é", 'quo"te', "a long name that takes several words", *"bcdefg"]
MEMBERS = [0, -1.5, None, True, "", 'x"\\', "é" * 200, "y" * 70_000, [1, {"}": "]"}], {}]


def a_value(chance):
    if chance.random() < 0.1:
        return json.dumps(chance.choice(MEMBERS)).encode()
    names = NAMES[: chance.randrange(4)] if chance.random() < 0.5 else chance.sample(NAMES, 2)
    row = {name: chance.choices(MEMBERS, [30] * 7 + [1, 30, 30])[0] for name in names}
    style = chance.choice([{}, {"separators": (",", ":")}, {"indent": 1}, {"ensure_ascii": False}])
    return json.dumps(row, **style).encode()


@pytest.fixture(scope="module")
def pairs():
    """They have more shapes than a table can."""
    chance = random.Random(1)
    return {b"k%04d" % number: a_value(chance) for number in range(3_000)}


@pytest.mark.parametrize("compress", [False, True])
def test_every_reader_gets_the_json_as_it_was(store, pairs, compress):
    manifest = put(store, pairs, "v1", value_type="json", compress=compress).manifest
    snapshot = store.snapshot()
    assert snapshot.get_many(pairs) == [snapshot.get(key) for key in pairs] == [*pairs.values()]
    assert dict(snapshot.scan()) == pairs
    whole = pl.concat(batches_of(store.folder("v1"), manifest.tables[0]))
    assert dict(whole.select("key", "value").rows()) == pairs
    lines = b"".join(b'{"key":"%b","value":%b}\n' % pair for pair in pairs.items())
    assert dump_lines(snapshot.scan(), "json", len(lines)) == lines
    for key, value in pairs.items():
        members = members_of(snapshot, key)
        parsed = members and {name.decode(): json.loads(text) for name, text in members.items()}
        assert parsed == (json.loads(value) if value.startswith(b"{") else None)


def test_the_bytes_do_not_depend_on_batch_bounds(tmp_path, pairs):
    folder, batch = Folder(str(tmp_path)), batch_of(pairs)
    in_pieces = write_table(folder, 0, batch.iter_slices(7), "json")
    assert in_pieces == write_table(folder, 0, [batch], "json")


def test_a_member_costs_one_byte_besides_its_value(store):
    row = json.dumps({f"feature_{number}": 1234 for number in range(50)})
    manifest = put(store, {f"{n:04}": row for n in range(5_000)}, value_type="json").manifest
    assert manifest.size / 5_000 < 4 + 50 * (4 + 1) + 14


def test_they_lie_as_the_specification_says(store):
    put(store, dict.fromkeys("ab", '{"x": 12,"y":"z"}'), "v1", value_type="json")
    data = tables_of(store, "v1")[0].read_bytes()
    records = b'\x01\x11a{"x": 12,"y":"z"}' + b'\x01\x08b\x80\x02\x0312"z"'
    shapes = b'\x0e\0\0\0{"x": 0,"y":0}'
    assert data.startswith(records + shapes)
    assert struct.unpack("<4Q", data[-80:-48]) == (2, len(records), 2, len(shapes))
    assert struct.unpack("<I", data[-12:-8]) == (3,)


def test_bytes_that_could_pass_for_a_row_are_not_stored_as_json(store):
    with pytest.raises(NightkvError, match="is none"):
        put(store, {"k": b"\x80\x01a"}, value_type="json")
