"""Stores whose pages are not in memory."""

import os
import random
import resource
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from nightkv.server import Reader
from nightkv.server.swap import loader
from nightkv.store import Store
from support import program, put, tables_of, wait_for
from support.resp import Line, packed
from support.serving import serving

PAIRS = {f"k{number}": f"{number}," * 1_000 for number in range(8_000)}  # about a block each


def cached_share(store, version):
    (table,) = tables_of(store, version)
    listing = [program("fincore"), "--bytes", "--noheadings", "--output", "RES", table]
    return int(subprocess.check_output(listing)) / table.stat().st_size


def evict(store, version):
    with tables_of(store, version)[0].open() as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(store, version) > 0.1:
        pytest.skip("this file system lives in memory")


def waits_of_the_loop(worker):
    """The page faults at which its main thread stood still for the disk."""
    fields = Path(f"/proc/{worker.pid}/task/{worker.pid}/stat").read_text().rpartition(")")[2]
    return int(fields.split()[9])


def some_keys(count, seed=1):
    return random.Random(seed).choices([*PAIRS, "absent"], k=count)


def test_the_reads_of_a_multi_get_overlap(store):
    put(store, PAIRS, "v1")
    evict(store, "v1")
    keys, snapshot = some_keys(2_000), store.snapshot()
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
    assert snapshot.get_many(keys) == [PAIRS[k].encode() if k in PAIRS else None for k in keys]
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_majflt - before < 200


@pytest.mark.parametrize("protocol", ["redis", "http"])
def test_a_worker_does_not_stand_still_for_the_disk(root, store, protocol):
    put(store, PAIRS, "v1")
    with serving(root, "--redis-port", 0) as server, Line(server.redis_port) as line:
        server.wait_until_serving("v1")
        evict(store, "v1")
        (worker,) = server.workers
        before = waits_of_the_loop(worker)
        batches = [some_keys(200, seed) for seed in range(10)]
        if protocol == "http":
            for keys in batches:
                found = server.ask("/v1/shop/lookup", "POST", {"keys": keys}).json["values"]
                assert found == list(map(PAIRS.get, keys))
        else:
            for keys in batches:  # each arrives while an earlier one waits
                line.socket.sendall(packed("MGET", *(f"shop:{key}" for key in keys)))
            for keys in batches:
                assert line.read() == ("*", [("$", PAIRS.get(k, "-1").encode()) for k in keys])
        assert waits_of_the_loop(worker) - before < 200
        assert server.metric("hits_total") + server.metric("misses_total") == 2_000


def test_clients_that_leave_while_the_disk_is_read_do_no_harm(root, store):
    put(store, PAIRS, "v1")
    with serving(root, "--redis-port", 0) as server:
        server.wait_until_serving("v1")
        evict(store, "v1")
        for seed in range(20):
            with Line(server.redis_port) as hasty:
                hasty.socket.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                hasty.socket.sendall(packed("MGET", *(f"shop:{k}" for k in some_keys(200, seed))))
        with Line(server.redis_port) as line:
            assert line.ask("GET", "shop:k7") == ("$", PAIRS["k7"].encode())


@pytest.mark.parametrize(("versions_that_fit", "is_warmed"), [(0.5, False), (1.5, True)])
def test_a_version_is_cached_only_as_far_as_there_is_room(
    root, monkeypatch, versions_that_fit, is_warmed
):
    store = Store(root / "shop")
    size = put(store, PAIRS, "v1").manifest.size
    put(store, PAIRS | {"new": "1"}, "v2", publish=False)
    evict(store, "v2")
    monkeypatch.setattr(loader, "page_cache_limit", lambda: versions_that_fit * size)
    with Reader(store.location) as reader:
        store.log.change(lambda release: (release.make_live("v2"), release.describe("publish")))
        wait_for(lambda: reader.version == "v2")
        if is_warmed:
            wait_for(lambda: cached_share(store, "v2") > 0.9)
        else:
            assert cached_share(store, "v2") < 0.1
        assert reader.get("new") == b"1"
