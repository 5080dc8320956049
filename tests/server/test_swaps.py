"""What a client sees over time."""

import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from nightkv.server import Reader
from nightkv.server.swap.stamps import stamps_of
from nightkv.store import NotFoundError, Store
from nightkv.store.releases.commands import hold, publish, resume, rollback
from nightkv.store.releases.draft import Draft
from nightkv.store.retention.pruning import Retention, prune
from support import NIGHTKV, flip, overwrite, program, put, tables_of, wait_for
from support.serving import serving

KEY = "/v1/shop/keys/k"
doors = pytest.mark.parametrize("door", ["fast", "flask"])


def night(store, name, **options):
    name = name or os.urandom(4).hex()
    return put(store, {"k": name, "other": name}, name, shards=2, **options)


@doors
def test_a_hundred_swaps_under_load(root, store, door):
    night(store, "v0")
    done, lock, highest = threading.Event(), threading.Lock(), 0

    def client(path):
        nonlocal highest
        seen = set()
        with server.connect() as connection:
            while not done.is_set():
                floor = highest  # from any connection, and so from any worker
                reply = server.ask(path, connection=connection)
                assert reply.status == 200
                assert (
                    reply.body.decode() == reply.version
                    or reply.json["values"] == [reply.version] * 2
                )
                release = int(reply.headers["Nightkv-Release"])
                assert release >= floor
                with lock:
                    highest = max(highest, release)
                seen.add(reply.version)
        return seen

    def descriptors():
        return sum(process.num_fds() for process in psutil.Process(server.process.pid).children())

    with serving(root, "--workers", 2, door=door) as server, ThreadPoolExecutor(6) as pool:
        wait_for(lambda: door == "flask" or len(server.workers) == 2)
        clients = [
            pool.submit(client, path) for path in [KEY, "/v1/shop/lookup?key=k&key=other"] * 3
        ]
        try:
            for n in range(1, 101):
                rollback(store, hold=False) if n % 3 == 0 else night(store, f"v{n}")
                prune(store, Retention(3, 0))
                server.wait_until_serving(store.live())
                if n == 20:
                    early = descriptors()
        finally:
            done.set()
        assert len(set().union(*(client.result() for client in clients))) > 30
        wait_for(lambda: descriptors() <= early)


def test_a_file_that_is_seen_as_it_is_deleted_has_not_changed(tmp_path):
    with (tmp_path / ".table").open("w") as file:
        (tmp_path / "table").symlink_to(f"/proc/self/fd/{file.fileno()}")  # so it is still listed
        before = stamps_of(str(tmp_path))
        (tmp_path / ".table").unlink()
        assert (list(before), stamps_of(str(tmp_path))) == (["table"], {})


@doors
def test_a_damaged_version_stays_out_until_it_is_mended(root, store, door):
    night(store, "v1")
    with serving(root, door=door) as server:
        server.wait_until_serving("v1")
        night(store, "v2", publish=False)
        table = tables_of(store, "v2")[0]
        sound = table.read_bytes()
        flip(table, 3)
        store.log.change(lambda release: (release.make_live("v2"), release.describe("publish")))
        assert table.name in wait_for(lambda: server.status()["last_error"])
        assert (server.ask(KEY).body, server.ask(f"{KEY}?version=v2").status) == (b"v1", 410)
        assert server.metric("load_failures_total") >= 1 == server.metric("behind")
        with serving(root, door=door) as restarted:
            assert restarted.ask(KEY).body == b"v1"
        overwrite(table, sound)
        server.wait_until_serving("v2")
        assert server.status()["last_error"] is None


def test_a_cold_version_is_warm_before_it_is_served(root, store):
    def cached():
        listing = [program("fincore"), "--bytes", "--noheadings", "--output", "RES", table]
        return int(subprocess.check_output(listing))

    night(store, "v1")
    put(store, {str(n): "v" * 1_000 for n in range(20_000)}, "cold", publish=False)
    (table,) = tables_of(store, "cold")
    with table.open() as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached():
        pytest.skip("this file system lives in memory")
    with serving(root) as server:
        store.log.change(lambda release: (release.make_live("cold"), release.describe("publish")))
        server.wait_until_serving("cold")
        assert cached() >= table.stat().st_size


def test_a_rollback_target_that_was_damaged_since_its_check_stays_out(root, store):
    night(store, "v1")
    with serving(root) as server:
        night(store, "v2")
        server.wait_until_serving("v2")
        flip(tables_of(store, "v1")[0], 3)
        store.log.change(
            lambda release: (
                release.withdraw_live(),
                release.make_live("v1"),
                release.describe("rollback"),
            )
        )
        wait_for(lambda: server.status()["last_error"] and server.status()["released"] == "v1")
        assert server.ask(KEY).status == 503  # and v2 has been withdrawn


def test_a_damaged_or_deleted_record_changes_nothing(root, store):
    night(store, "v1"), night(store, "v2")
    with serving(root) as server:
        record = Path(store.location, "releases/0000000005.json")
        record.write_text("{")
        assert record.name in wait_for(lambda: server.status()["last_error"])
        assert server.ask(KEY).body == b"v2"
        with serving(root) as restarted:
            assert restarted.ask(KEY).status == restarted.ask("/readyz").status == 503
        rollback(store, "v1", force=True)
        server.wait_until_serving("v1")
        for number in (7, 6, 5):
            record.with_name(f"{number:010}.json").unlink()
        wait_for(lambda: "missing" in (server.status()["last_error"] or ""))
        assert server.ask(KEY).body == b"v1"


def many(name):
    return {f"{n:05}": name * 50 for n in range(5_000)}


HARM = {
    "a flipped bit": lambda table, other: flip(table, 50),
    "other tables": lambda table, other: overwrite(table, other.read_bytes()),
    "cut": lambda table, other: os.truncate(table, 100),
    "deleted": lambda table, other: table.unlink(),
    "replaced": lambda table, other: shutil.copy(other, table.with_name("x")).rename(table),
    "its manifest": lambda table, other: flip(table.with_name("manifest.json"), 90),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_server_whose_files_change_falls_back_and_says_so(root, store, harm):
    def ask():
        reply = server.ask("/v1/shop/keys/00000")
        assert reply.status in (500, 503) or reply.body.decode() == reply.version * 50
        return reply

    for name in ("v1", "v2", "v3"):
        put(store, many(name), name)
        if name == "v2":
            rollback(store, hold=False)
    (table,), (other,) = tables_of(store, "v3"), tables_of(store, "v2")
    sound = shutil.copytree(table.parent, root / ".sound")
    with serving(root) as server, Reader(store.location) as reader:
        release = ask().headers["Nightkv-Release"]
        assert reader.get("00000") == b"v3" * 50
        HARM[harm](table, other)
        time.sleep(0.002)
        wait_for(lambda: ask().version == "v1")
        wait_for(lambda: reader.status()["live"] == "v1")
        assert ask().headers["Nightkv-Release"] == release
        assert "v1 is served instead" in server.status()["last_error"]
        assert server.metric("behind") == server.metric("load_error") == 1
        shutil.rmtree(table.parent), sound.rename(table.parent)
        wait_for(lambda: ask().version == "v3" and not server.status()["last_error"])


def test_with_no_other_version_the_sound_blocks_are_served(root, store):
    put(store, many("v1"), "v1")
    (table,) = tables_of(store, "v1")
    with serving(root) as server:
        assert server.ask("/v1/shop/keys/00000").status == 200
        with table.open("r+b") as file:
            os.pwrite(file.fileno(), b"?", 50)
        time.sleep(0.002)
        damaged = server.ask("/v1/shop/keys/00000")
        assert damaged.status == 500 and table.name in damaged.json["detail"]
        assert server.ask("/v1/shop/keys/04999").status == 200
        assert table.name in wait_for(lambda: server.status()["last_error"])


def test_a_damaged_rollback_target_shows_before_it_is_needed(root, store):
    night(store, "v1"), night(store, "v2")
    with serving(root) as server:
        flip(table := tables_of(store, "v1")[0], 3)
        assert table.name in wait_for(lambda: server.status()["rollback_error"])
        assert server.metric("rollback_error") == 1


@pytest.mark.parametrize("lost", ["a version", "a hold"])
def test_a_store_that_is_restored_from_a_backup_is_followed(root, store, lost):
    night(store, "v1")
    backup = shutil.copytree(store.location, root / ".backup")
    for _ in range(3):
        night(store, None) if lost == "a version" else (hold(store), resume(store))
    with serving(root) as server:
        server.wait_until_serving(store.live())
        server.process.send_signal(signal.SIGSTOP)
        shutil.rmtree(store.location), backup.rename(store.location)
        server.process.send_signal(signal.SIGCONT)
        wait_for(lambda: server.status()["last_error"] or server.status()["live"] == "v1")
        if lost == "a version":
            server.wait_until_serving("v1")
        night(store, "v2")
        server.wait_until_serving("v2")
        assert server.status()["last_error"] is None


def test_a_damaged_newcomer_leaves_a_server_ready(root, store):
    night(store, "v1"), night(other := Store(root / ".new/other"), "v1")
    flip(tables_of(other, "v1")[0])
    with serving(root) as server:
        Path(other.location).rename(root / "other")
        wait_for(lambda: server.status("other").get("last_error"))
        with serving(root) as restarted:
            assert server.ask("/readyz").status == restarted.ask("/readyz").status == 200


def test_more_tables_and_connections_than_descriptors(root, store):
    few = ["prlimit", "--nofile=100"]
    for name in ("v1", "v2"):
        put(store, many(name), name, shards=128)
    got = subprocess.check_output([*few, NIGHTKV, "get", store.location, "00007"])
    with serving(root, prefix=few) as server, server.connect() as first, ExitStack() as stack:
        assert server.ask("/v1/shop/keys/00007", connection=first).body == got == b"v2" * 50
        for _ in range(150):
            stack.enter_context(server.socket())
        subprocess.run([*few, NIGHTKV, "rollback", store.location], check=True)
        wait_for(lambda: server.ask("/v1/shop/keys/00007", connection=first).body == b"v1" * 50)


def test_a_record_that_is_written_anew_is_followed(root, store):
    night(store, "v1"), night(store, "v2"), hold(store)
    with serving(root) as server:
        server.wait_until_serving("v2")
        Path(store.location, "releases/0000000005.json").unlink()
        rollback(store)
        server.wait_until_serving("v1")


def test_text_that_is_not_utf8_stops_nothing(root, store):
    night(store, "v1"), night(store, "v2")
    with serving(root) as server:
        rollback(store, reason=os.fsdecode(b"pre\xe7o"))
        server.wait_until_serving("v1")
        assert b"pre\\udce7o" in server.ask("/").body


def test_stores_come_and_go_without_a_restart(root, store):
    with serving(root) as server:
        assert (
            server.ask(KEY).status,
            server.ask("/readyz").status,
            server.ask("/healthz").status,
        ) == (404, 503, 200)
        with Draft(store):
            wait_for(lambda: server.ask(KEY).status == 503)
        night(store, "v1"), night(store, "v2")
        server.wait_until_serving("v2")
        assert server.ask("/readyz").status == 200
        Path(store.location).rename(root / ".gone")
        put(store, {"k": "anew"}, "v2")
        wait_for(lambda: server.ask(KEY).body == b"anew")
        shutil.rmtree(store.location)
        wait_for(lambda: server.ask(KEY).status == 404)


def test_a_cursor_stays_on_its_version_and_no_idle_process_maps_an_old_one(root, store):
    def mapped():
        processes = [psutil.Process(server.process.pid), *server.workers]
        return {
            Path(m.path).parent.name for p in processes for m in p.memory_maps() if ".sst" in m.path
        }

    night(store, "v1")
    with serving(root, "--allow-scan", "--workers", 2) as server:
        following = f"/v1/shop/scan?cursor={server.ask('/v1/shop/scan?limit=1').json['next']}"
        night(store, "v2"), night(store, "v3")
        server.wait_until_serving("v3")
        assert server.ask(following).json == {
            "version": "v1",
            "items": [{"key": "other", "value": "v1"}],
            "next": None,
        }
        wait_for(lambda: mapped() == {"v3"})
        prune(store, Retention(1))
        wait_for(lambda: server.ask(following).status == 410)


def test_serving_needs_no_write_permission(root, store):
    night(store, "v1")
    folders = [root, *(path for path in root.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(0o555)
    powerless = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    with serving(root, prefix=powerless) as server:
        assert server.ask(KEY).body == b"v1"
    for folder in folders:
        folder.chmod(0o755)


def test_the_embedded_reader_follows_releases(store):
    with Reader(store.location) as reader, pytest.raises(NotFoundError):
        reader.get("k")
    put(store, {"popular": '[{"item":"a"},{"item":"b"}]'}, "v1", value_type="json")
    with Reader(store.location) as reader, reader.snapshot() as first:
        assert reader.recommendations("x", exclude=["a"]) == {
            "version": "v1",
            "source": "popular",
            "items": [{"item": "b"}],
        }
        night(store, "v2")
        wait_for(lambda: reader.get("k") == b"v2")
        assert (first.get("k"), reader.get_many(["k"]), len(list(reader.scan()))) == (
            None,
            [b"v2"],
            2,
        )
        publish(store, "v1")
        wait_for(lambda: reader.version == reader.status()["live"] == "v1")
