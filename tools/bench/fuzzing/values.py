"""Feeds an input to the codec of rows, and to the code that reads and cuts stored JSON."""

import json
import tempfile
from contextlib import suppress

import polars as pl

from ....store import NightkvError
from ....store.model.entries import cut
from ....store.storage import Folder
from ....store.table.lookup import members_of
from ....store.table.writer import hash_keys, write_table
from .files import opened

VALUES = [
    b'{"a":1,"long name of a member":"\\u00e9\\n\\"","c":[1,{"d":"]"}],"e":null}',
    b'{ "a" : "' + b"x" * 300 + b'" ,\n"\\u0061":{},"":-1e9} ',
    b'[{"item":"a","score":1},{"item":"b\\"","score":0.5,"more":{"x":"}"}}]',
]


def table_of(values: list[bytes]) -> bytes:
    keys = pl.Series("key", [b"%03d" % number for number in range(len(values))])
    batch = pl.DataFrame([keys, pl.Series("value", values, pl.Binary), hash_keys(keys)])
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        return Folder(folder).read(write_table(Folder(folder), 0, [batch], "json").file)


def one_input(data: bytes) -> None:
    """Whatever is stored comes back byte for byte. If it is an object, so do its members."""
    cut(data, 1, 3, {b"a"}, {b"c"})
    values = [data, data, data.replace(b"1", b"22"), data[:-1], data]
    try:
        shards = opened(table_of(values))
    except NightkvError:
        assert not data[:1].isascii()
        return
    assert [value for _, value in shards.scan()] == values
    plain, row = members_of(shards, b"000"), members_of(shards, b"004")
    assert plain == row
    with suppress(ValueError, RecursionError):  # it is no JSON, or has a lone surrogate
        expected = json.loads(data.decode(), parse_constant=str)
        if data.startswith(b"{") and json.dumps(expected, ensure_ascii=False).encode():
            assert row is not None
            found = {n.decode(): json.loads(text, parse_constant=str) for n, text in row.items()}
            assert found == expected
