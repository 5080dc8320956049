import gzip
import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest

from nightkv.builder import BuildOptions, InputError, Top, build
from nightkv.server import Client, Reader
from nightkv.store import RefusedError, Store
from nightkv.store.releases.commands import hold, publish, rollback
from nightkv.store.retention.pruning import Retention, prune
from nightkv.store.storage.services import request
from support import contents, nightkv, put, traces, wait_for
from support.buckets import delete_all, upload
from support.logs import run, shop_events, write_csv
from support.serving import serving


@pytest.fixture
def remote(bucket):
    return Store(f"{bucket}/data/shop")


def night(store, name, **options):
    return put(store, {"k": name}, name, **options)


def downloads(gateway):
    return sum(method == "GET" and path.endswith(".sst") for method, path in gateway.requests)


def test_a_night_from_a_bucket_to_a_bucket(tmp_path, gateway, bucket, remote):
    log = write_csv(tmp_path / "log.csv", shop_events())
    pl.read_csv(log).write_parquet(tmp_path / "log.parquet")
    upload(f"{bucket}/logs/a/1.csv.gz", gzip.compress(log.read_bytes()))
    upload(f"{bucket}/logs/b/2.parquet", (tmp_path / "log.parquet").read_bytes())
    upload(f"{bucket}/logs/_SUCCESS", b"done")
    options = ["--key", "user_id", "--work-dir", tmp_path / "work"]
    nightkv("build", "top", remote.location, f"{bucket}/logs/*/*.gz", *options, "--version", "v1")
    nightkv("build", "top", remote.location, f"{bucket}/logs", *options)
    assert contents(remote) == run(Top(key="user_id"), [log, tmp_path / "log.parquet"])
    assert run(Top(key="user_id"), f"{bucket}/logs/a/1.csv.gz") == contents(remote, "v1")
    assert "match" in nightkv("build", "top", remote.location, "--like", "v1", *options[2:]).stdout
    assert "2.parquet" in nightkv("rollback", remote.location).stdout
    assert nightkv("get", remote.location, "u1").stdout.startswith('[{"item"')
    assert "sound" in nightkv("verify", remote.location).stdout
    upload(f"{bucket}/logs/_temporary/0/x", b"")
    with pytest.raises(InputError, match="still being written"):
        build(Top(), remote, f"{bucket}/logs", BuildOptions(work_dir=str(tmp_path)))


def test_a_table_of_several_parts_is_read_in_ranges(gateway, remote):
    chance = random.Random(1)
    pairs = {f"{n:03}": chance.randbytes(100_000) for n in range(400)}
    put(remote, pairs, "v1", value_type="bytes")
    assert sum("partNumber" in path or "blockid" in path for _, path in gateway.requests) == 3
    gateway.requests.clear()
    assert remote.snapshot().get("200") == pairs["200"]
    assert downloads(gateway) <= 4
    assert contents(remote) == pairs


def test_a_log_longer_than_one_page_of_a_listing(tmp_path, gateway, bucket, remote):
    night(remote, "v1")
    release = remote.state()
    for release.number in range(3, 1_011):
        upload(remote.log.folder.locate(f"{release.number:010}.json"), release.encode())
    hold(remote)
    assert remote.state().number == 1_011
    with serving(f"{bucket}/data", "--cache", tmp_path, "--poll", 0.02) as server:
        server.wait_until_serving("v1")
        wait_for(lambda: gateway.requests[-1][1].endswith("1012.json"))
        gateway.requests.clear()
        wait_for(lambda: len(gateway.requests) > 100)
    polls = [path for _, path in gateway.requests if path.endswith("1012.json")]
    assert len(gateway.requests) < 1.2 * len(polls)
    assert not any("releases" in path.partition("?")[2] for _, path in gateway.requests)


@pytest.mark.parametrize("fault", ["commits, then fails", "conflicts once"])
def test_a_rollback_happens_once_whatever_its_create_reports(gateway, remote, fault):
    night(remote, "v1"), night(remote, "v2"), night(remote, "v3")
    gateway.fault = fault
    rollback(remote)
    assert (gateway.fault, remote.live(), remote.state().number) == (None, "v2", 7)


def test_a_service_that_ignores_the_condition_is_refused(gateway, remote):
    gateway.fault = "ignores the condition"
    with pytest.raises(RefusedError, match="ignores If-None-Match"):
        night(remote, "v1")
    assert not remote.log.highest()


def test_failures_are_told_plainly(gateway, bucket, remote):
    assert "no store" in nightkv("versions", remote.location, status=1).stderr
    absent = nightkv("versions", f"{bucket}-absent/shop", status=1).stderr
    gateway.fault = "down"
    for told in (absent, nightkv("versions", remote.location, status=1).stderr):
        assert bucket in told and "Traceback" not in told


def publisher(location, name, barrier):
    barrier.wait()
    publish(Store(location), name)


def test_ten_processes_publish_at_once(remote):
    names = [f"v{n}" for n in range(10)]
    for name in names:
        night(remote, name, publish=False)
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(names))
    processes = [
        context.Process(target=publisher, args=(remote.location, name, barrier)) for name in names
    ]
    [process.start() for process in processes]
    assert [process.join() or process.exitcode for process in processes] == [0] * 10
    history = list(remote.log.history())
    assert [release.number for release in history] == list(range(30, 0, -1))
    assert [release.subject for release in history[:10]] == remote.state().published
    assert sorted(remote.state().published) == names


def test_a_store_moves_to_a_bucket_and_back_with_its_history(root, store, remote):
    for name in ("v1", "v2", "v3", "v4"):
        night(store, name)
    rollback(store, reason="bad")
    prune(store, Retention(2))
    nightkv("copy", store.location, remote.location)
    nightkv("copy", remote.location, root / "back")
    for copy in (remote, Store(root / "back")):
        assert list(copy.log.history()) == list(store.log.history())
        assert [contents(copy, name) for name in ("v2", "v3", "v4")] == [
            {"k": v} for v in ("v2", "v3", "v4")
        ]
    with pytest.raises(RefusedError, match="pruned"):
        night(remote, "v1")
    rollback(remote)
    assert "history of its own" in nightkv("copy", store.location, remote.location, status=1).stderr


def test_three_servers_follow_through_a_publish_damage_an_outage_and_a_rollback(
    tmp_path, gateway, bucket, remote
):
    def start(number):
        return serving(f"{bucket}/data", "--cache", tmp_path / f"cache-{number}", "--poll", 0.2)

    def everywhere(condition):
        wait_for(lambda: all(condition(server.status()) for server in servers))

    def load(server):
        seen = []
        with server.connect() as connection:
            while not done.wait(0.002):
                reply = server.ask("/v1/shop/keys/k", connection=connection)
                assert (reply.status, reply.body.decode()) == (200, reply.version)
                seen += [reply.version] * (seen[-1:] != [reply.version])
                assert client.get("k") != b"bad"
        return seen

    night(remote, "v1")
    done = threading.Event()
    with ExitStack() as stack:
        servers = [stack.enter_context(start(number)) for number in range(3)]
        everywhere(lambda status: status["live"] == "v1")
        client = stack.enter_context(Client([server.url for server in servers], "shop"))
        loads = stack.enter_context(ThreadPoolExecutor(3)).map(load, servers)
        stack.callback(done.set)

        night(remote, "v2")
        everywhere(lambda status: status["live"] == "v2")
        (table,) = night(remote, "bad", publish=False).manifest.tables
        upload(
            remote.folder("bad").locate(table.file),
            b"?" + remote.folder("bad").read(table.file)[1:],
        )
        remote.log.change(lambda release: (release.make_live("bad"), release.describe("publish")))
        everywhere(lambda status: table.file in (status["last_error"] or ""))
        rollback(remote, hold=False)
        everywhere(lambda status: not status["last_error"])
        night(remote, "v3")
        everywhere(lambda status: status["live"] == "v3")

        gateway.fault = "down"
        everywhere(lambda status: "cache is served" in (status["last_error"] or ""))
        gateway.fault = None
        gateway.requests.clear()
        remote.log.change(lambda r: (r.withdraw_live(), r.make_live("v2"), r.describe("rollback")))
        everywhere(lambda status: status["live"] == "v2" and not status["last_error"])
        done.set()
        assert [seen[:3] for seen in loads] == [["v1", "v2", "v3"]] * 3
        assert not any("/v2/" in path for _, path in gateway.requests)  # it was still in the caches
    gateway.fault = "down"
    with start(0) as restarted:
        wait_for(lambda: restarted.ask("/readyz").status == 200)
        assert restarted.ask("/v1/shop/keys/k").body == b"v2"
        assert wait_for(lambda: restarted.ask("/v1").json["source_error"])


def test_known_tables_are_not_fetched_and_a_full_cache_keeps_the_old_version(
    tmp_path, gateway, bucket, remote
):
    pairs = {str(n): "v" for n in range(50)}
    put(remote, pairs, "v1", shards=4)
    with serving(
        f"{bucket}/data",
        "--cache",
        tmp_path / "cache",
        "--poll",
        0.1,
        prefix=["prlimit", "--fsize=200000"],
    ) as server:
        server.wait_until_serving("v1")
        put(remote, pairs | {"1": "w"}, "v2", shards=4, publish=False)
        gateway.requests.clear()
        remote.log.change(lambda release: (release.make_live("v2"), release.describe("publish")))
        server.wait_until_serving("v2")
        assert downloads(gateway) == 1
        put(remote, {"1": "x" * 300_000}, "v3")
        assert "too large" in wait_for(lambda: server.status()["last_error"])
        assert server.ask("/v1/shop/keys/1").body == b"w"
        put(remote, {"1": "y"}, "v4"), put(remote, {"1": "z"}, "v5")
        server.wait_until_serving("v5")
        wait_for(
            lambda: (
                {path.name for path in Path(tmp_path, "cache").glob("*/shop/versions/*")}
                == {"v4", "v5"}
            )
        )


def test_a_restarted_replica_is_ready_only_with_the_live_version(tmp_path, bucket, remote):
    def start(*options, **more):
        return serving(f"{bucket}/data", "--cache", tmp_path, "--poll", 0.1, *options, **more)

    def until_ready():
        """The versions that it served up to then."""
        seen = set()
        while True:
            is_ready = server.ask("/readyz").status == 200
            seen.add(server.ask("/v1/shop/keys/k").version)
            if is_ready:
                return seen - {None}, server.status()["live"]

    night(remote, "v1"), night(remote, "bad")
    with start() as server:
        wait_for(lambda: len(list(tmp_path.glob("*/shop/versions/*/manifest.json"))) == 2)
    rollback(remote, hold=False)
    put(remote, {"k": "x" * 1_400_000}, "large")
    with start(prefix=["prlimit", "--fsize=200000"]) as server:
        assert until_ready() == ({"v1"}, "v1")
        assert server.ask("/readyz?strict=1").status == 503
    put(remote, {"k": "y" * 1_400_000}, "larger")
    prune(remote, Retention(2))
    with start("--fetch-rate", "200kB") as server:
        seen, live = until_ready()  # the download may have ended before the first request
        assert (seen - {"v1"}, live) == ({"larger"}, "larger")


def test_a_large_download_delays_no_other_store(tmp_path, bucket, remote):
    night(small := Store(f"{bucket}/data/small"), "v1"), night(remote, "v1")
    options = "--cache", tmp_path, "--poll", 0.1, "--fetch-rate", "300kB"
    with serving(f"{bucket}/data", *options) as server:
        server.wait_until_serving("v1")
        put(remote, {"k": "x" * 30_000_000}, "large")
        wait_for(lambda: list(tmp_path.glob("*/shop/versions/large/.*.tmp")))
        night(small, "v2")
        server.wait_until_serving("v2", "small")
        assert server.status()["live"] == "v1"
        fetched = wait_for(lambda: server.metric("download_bytes"))
        whole = remote.manifest("large").size
        assert fetched < server.metric("download_total_bytes") == whole
        assert server.metric("cache_bytes") >= fetched + server.metric("version_bytes")


def test_the_fetch_rate_and_the_embedded_reader(tmp_path, bucket, remote):
    put(remote, {"k": "x" * 2_000_000}, "v1")
    with Reader(remote.location, cache=str(tmp_path / "reader")) as reader:
        assert len(reader.get("k")) == 2_000_000
    started = time.monotonic()
    with serving(
        f"{bucket}/data", "--cache", tmp_path / "cache", "--fetch-rate", "700kB"
    ) as server:
        server.wait_until_serving("v1")
        assert time.monotonic() - started > 2.8


def test_forgetting_reaches_the_bucket_and_the_servers_cache(tmp_path, bucket, remote):
    rows = [*shop_events(), ("erase-me", "i1", "view", 0)]
    log, work = write_csv(tmp_path / "log.csv", rows), ["--work-dir", tmp_path / "work"]
    build = ["build", "top", remote.location, log, "--key", "user_id", *work]
    nightkv(*build, "--version", "v1"), nightkv(*build, "--top", 1)
    with serving(f"{bucket}/data", "--cache", tmp_path / "cache", "--poll", 0.1) as server:
        wait_for(lambda: len(list(tmp_path.glob("cache/*/shop/versions/*/*.sst"))) == 2)
        nightkv("forget", remote.location, "erase-me", *work)
        server.wait_until_serving(remote.live())
        wait_for(lambda: all(".f1" in v.name for v in tmp_path.glob("cache/*/shop/versions/*")))
        nightkv("rollback", remote.location, "--no-hold"), nightkv(*build, "--top", 2)
    with request(bucket) as (client, _):
        objects = [bytes(client.get(entry["path"]).bytes()) for entry in client.list().collect()]
    assert len(objects) > 20 and not any(b"erase-me" in data for data in objects)
    assert not traces("erase-me", tmp_path / "cache", tmp_path / "work")


@pytest.mark.parametrize("how", ["made anew", "restored"])
def test_a_cache_follows_a_store_that_starts_again(tmp_path, root, bucket, remote, how):
    def start():
        return serving(f"{bucket}/data", "--cache", tmp_path / "cache", "--poll", 0.1)

    night(remote, "v1")
    nightkv("copy", remote.location, root / "backup")
    night(remote, "v2"), night(remote, "v3")
    with start() as server:
        server.wait_until_serving("v3")
    delete_all(bucket)
    if how == "restored":
        nightkv("copy", root / "backup", remote.location)
        with start() as server:
            server.wait_until_serving("v1")
    else:
        night(remote, "v1")
    put(remote, {"k": "other"}, "v2"), put(remote, {"k": "anew"}, "v3")
    with start() as server:
        wait_for(lambda: server.ask("/v1/shop/keys/k").body == b"anew")
