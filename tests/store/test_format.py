"""A committed store of each format. Every later release must open them: never regenerate one."""

import json
import shutil
import struct

import mmh3
import pytest
import xxhash

from nightkv.builder import BuildOptions, Recommend, forget
from nightkv.server import Reader
from nightkv.store import Store
from nightkv.store.erasure.forgotten import Forgotten
from nightkv.store.releases.commands import resume, rollback
from support import PROJECT, put
from support.logs import night, shop_events, write_csv

FIXTURE = PROJECT / "tests/fixtures/format-1"
TEXTS = {b"key/%d" % n: "é".encode() * (n % 90) for n in range(250)}
LISTS = {b"key/%d" % n: b'[{"item":"item %d","score":0.%d}]' % (n % 7, n) for n in range(400)}
VERSIONS = {"text": TEXTS, "compressed": LISTS, "bytes": {b"\xff\0": b"\0\xff"}}


@pytest.mark.parametrize("name", VERSIONS)
def test_every_version_opens_whole(name):
    store, pairs = Store(FIXTURE), VERSIONS[name]
    store.verify(name)
    assert dict(store.snapshot(name).scan()) == pairs
    assert store.snapshot(name).get_many(pairs) == list(pairs.values())


def test_its_history_reads_and_goes_on(tmp_path):
    store = Store(shutil.copytree(FIXTURE, tmp_path / "shop"))
    assert [release.action for release in store.log.history()] == [
        "rollback",
        *["publish", "begin"] * 3,
    ]
    assert (store.live(), store.state().hold.reason) == ("compressed", "a test")
    assert rollback(store).live == "text"


def test_the_writer_still_gives_these_bytes(store):
    assert put(store, TEXTS, shards=2).manifest.tables == Store(FIXTURE).manifest("text").tables


def test_a_reader_written_from_the_specification():
    folder = FIXTURE / "versions/text"
    first_line, _, rest = (folder / "manifest.json").read_bytes().partition(b"\n")
    assert xxhash.xxh3_128_hexdigest(rest).encode() in first_line
    tables = json.loads(first_line + rest)["tables"]

    def varint(data, at):
        number, rest = (0, at + 1) if data[at] < 128 else varint(data, at + 1)
        return number << 7 | data[at] & 127, rest

    def get(key):
        hashed = mmh3.hash64(key, signed=False)[0]
        data = (folder / tables[(hashed >> 48) * len(tables) >> 16]["file"]).read_bytes()
        keys, records, _, dictionary, homes, _, checksum = struct.unpack("<6Q16s", data[-80:-16])
        assert xxhash.xxh3_128_digest(data[:-80]) == checksum
        offset_bits = records.bit_length()
        size = -(-(offset_bits + 6) // 8)
        strides = -(-records // min(8192, 16 * records // keys))
        at = records + dictionary + 8 * strides + size * (hashed % 2**32 * homes >> 32)
        while slot := int.from_bytes(data[at : at + size], "little"):
            if slot >> offset_bits == (hashed >> 32) % 2 ** (8 * size - offset_bits):
                key_size, start = varint(data, slot % 2**offset_bits - 1)
                value_size, start = varint(data, start)
                if data[start : start + key_size] == key:
                    return data[start + key_size :][:value_size]
            at += size
        return None

    assert {key: get(key) for key in [*TEXTS, b"absent"]} == TEXTS | {b"absent": None}


def test_it_takes_a_new_version_a_rollback_and_a_forget(tmp_path):
    store = Store(shutil.copytree(FIXTURE, tmp_path / "shop"))
    resume(store)
    renamed = {b"other/" + key: value for key, value in LISTS.items()}
    assert "sample" in put(store, renamed, force=False, value_type="json").objections[0]
    assert put(store, LISTS | {b"new": b"[]"}, force=False, value_type="json").status == "published"
    assert rollback(store).live == "compressed"
    forget(store, ["key/7"])
    assert store.snapshot().get_many(["key/7", "key/8"]) == [None, LISTS[b"key/8"]]


def test_a_store_of_format_2_opens_whole_with_its_model(tmp_path):
    store = Store(shutil.copytree(FIXTURE.with_name("format-2"), tmp_path / "shop"))
    assert [store.verify(name).keys for name in store.state().versions] == [6]
    with Reader(store.location) as shop:
        assert shop.value("user/v") == [
            {"item": "b", "score": 1},
            {"item": "c", "score": 5.4517e-7},
        ]
        assert shop.recommendations("phone", 20, where="aisle:1", explain=True)["items"] == [
            {"item": "b", "score": 1, "because": "a"}
        ]
        assert shop.together("a", 1)["items"] == [{"item": "b", "score": 1}]
        assert [entry["item"] for entry in shop.again("u")["items"]] == ["a", "b"]
    assert Forgotten.load(store, store.log.current().forgotten).flags([b"gone", b"u"]) == [
        True,
        False,
    ]


def test_format_1_takes_a_version_with_a_model_and_goes_back(tmp_path):
    store = Store(shutil.copytree(FIXTURE, tmp_path / "shop"))
    resume(store)
    log = write_csv(tmp_path / "log.csv", shop_events())
    assert night(Recommend(tune=False), store, log, BuildOptions(force=True)).manifest.model
    assert rollback(store).live == "compressed" and dict(store.snapshot().scan()) == LISTS
