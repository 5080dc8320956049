"""Buckets as they really are: behind gateways that lie, with odd keys, and across a fork."""

import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest

from nightkv.builder import BuildOptions, Load, build, forget
from nightkv.server import Reader
from nightkv.store import NightkvError, RefusedError, Store
from nightkv.store.releases.commands import rollback
from nightkv.store.storage import services
from nightkv.store.storage.objects import find_objects, open_object
from support import contents, put, wait_for
from support.browser import browsing
from support.buckets import SERVICE, delete_all, s3_client, upload
from support.logs import run
from support.serving import serving

only_s3 = pytest.mark.skipif(SERVICE != "moto", reason="it needs S3's own freedom with keys")


@pytest.fixture
def remote(bucket):
    return Store(f"{bucket}/data/shop")


@pytest.fixture
def server(tmp_path, bucket, remote):
    put(remote, {"k": "v1"}, "v1")
    with serving(f"{bucket}/data", "--cache", tmp_path / "cache", "--poll", 0.03) as running:
        running.wait_until_serving("v1")
        yield running


def test_a_cache_is_given_up_only_on_the_services_own_word(tmp_path, gateway, bucket, server):
    for fault in ("shows a page", "has lost its way", "lists nothing"):
        gateway.fault = fault
        gateway.requests.clear()
        wait_for(lambda: len(gateway.requests) > 40)
        assert server.ask("/v1/shop/keys/k").body == b"v1"
        assert server.metric("load_error") or fault == "lists nothing"
    gateway.fault = None
    delete_all(bucket)
    wait_for(lambda: server.ask("/v1/shop").status == 404)
    assert not list(tmp_path.glob("cache/*/shop"))


def test_the_page_says_that_the_bucket_is_down(gateway, server):
    gateway.fault = "down"
    wait_for(lambda: server.status()["last_error"])
    with browsing() as browser:
        browser.get(f"{server.url}/?key=k")
        assert browser.texts(".verdict")[1].startswith("The bucket can't be followed")
        assert (len(browser.texts(".troubles li")), browser.texts(".found pre")) == (1, ["v1"])


def test_an_empty_listing_is_not_taken_for_an_empty_store(gateway, remote, tmp_path):
    put(remote, {"k": "v", "a": "", "b": ""})
    forget(remote, ["a"], str(tmp_path)), forget(remote, ["b"], str(tmp_path))
    gateway.fault = "lists nothing"
    for read in (remote.state, lambda: forget(remote, ["k"], str(tmp_path))):
        with pytest.raises(NightkvError, match=r"leaves out|is missing from|invalid list"):
            read()


def test_builds_swaps_and_rollbacks_through_a_gateway_that_fails_at_random(
    tmp_path, gateway, bucket, remote, server
):
    def ask():
        with server.connect() as connection:
            while not done.wait(0.005):
                reply = server.ask("/v1/shop/keys/k", connection=connection)
                assert reply.status == 200 and reply.body.decode().strip("v.") in made
                troubles.add(server.status()["last_error"])

    def eventually(step):
        for _ in range(30):
            with suppress(NightkvError):
                return step()
        raise AssertionError("it never got through")

    done, made, troubles = threading.Event(), {"1"}, set()
    options = BuildOptions(force=True, work_dir=str(tmp_path), workers=1)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            for night in map(str, range(2, 6)):
                made.add(night)
                gateway.fault, value = None, night + "." * 100_000
                upload(f"{bucket}/{night}.csv", f"key,value\nk,{value}\n".encode())
                gateway.fault = "at random"
                source = f"{bucket}/{night}.csv"
                eventually(partial(build, Load(value="value"), remote, source, options))
                wait_for(
                    lambda value=value: server.ask("/v1/shop/keys/k").body == value.encode(), 90
                )
            eventually(lambda: rollback(remote))
            gateway.fault = None
            server.wait_until_serving(remote.live())
        finally:
            done.set()
        asking.result()
    assert any("cache is served" in trouble for trouble in troubles - {None})
    wait_for(lambda: server.status()["last_error"] is None)


def test_an_input_that_is_garbled_on_its_way_is_noticed(gateway, bucket):
    upload(f"{bucket}/pairs.csv", b"key,value\nk," + b"v" * 10_000)
    ((url, _, stamp),) = find_objects(f"{bucket}/pairs.csv")
    assert open_object(url, stamp).read().endswith(b"v" * 10_000)
    gateway.fault = "garbles"
    with pytest.raises(NightkvError, match="garbles"):
        open_object(url, stamp).read()


@only_s3
def test_an_upload_may_take_longer_than_a_read(gateway, remote, monkeypatch):
    monkeypatch.setattr(services, "_READ_TIMEOUT", "1s")
    gateway.fault, value = "takes its time", random.Random(1).randbytes(2_000_000)
    put(remote, {"k": value}, value_type="bytes")
    assert contents(remote) == {"k": value}


def in_a_child(reader, location, results):
    put(location, {"k": "v2"}, "v2")
    results.put(wait_for(lambda: reader.get("k") == b"v2"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_store_and_a_reader_survive_a_fork(tmp_path, remote):
    put(remote, {"k": "v1"}, "v1")
    context = multiprocessing.get_context("fork")
    with (
        Reader(remote.location, cache=str(tmp_path)) as reader,
        closing(context.SimpleQueue()) as results,
    ):
        child = context.Process(target=in_a_child, args=(reader, remote.location, results))
        child.start()
        child.join(40)
        child.kill()
        assert child.exitcode == 0 and results.get()
        wait_for(lambda: reader.get("k") == b"v2")


@only_s3
def test_folder_markers_and_odd_keys(gateway, bucket):
    def write(*keys):
        for key in keys:
            body = b"" if key.endswith(("/", "$")) else f"key,value\n{key},1\n".encode()
            client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=body)

    with closing(s3_client(gateway.upstream)) as client:
        data = ["t.parquet/a[1].csv", "t.parquet/day=1/b.csv"]
        write(
            "t.parquet/", "t.parquet/day=1/", "t.parquet/day=2/", "t.parquet/day=1_$folder$", *data
        )
        write("t.parquet/out/")
        put(f"{bucket}/t.parquet/out", {"k": "v"})
        for source, keys in (("t.parquet", data), ("t.*", data), (data[0], data[:1])):
            url = f"{bucket}/{source}".replace("s3:", "s3a:")
            assert sorted(run(Load(value="value"), url)) == keys
        write("other/a.csv._COPYING_")
        with pytest.raises(NightkvError, match="still being written"):
            run(Load(), f"{bucket}/other")
        write("t.parquet//c.csv")
        with pytest.raises(NightkvError, match=r"t.parquet//c.csv.*rename"):
            run(Load(), f"{bucket}/t.parquet")


def test_a_store_that_no_server_would_find(tmp_path, bucket, remote):
    put(remote, {"k": "v"})
    for location in (f"{remote.location}/inner", bucket):
        with pytest.raises(RefusedError, match="within"):
            put(location, {"k": "v"})
    with serving(bucket, "--cache", tmp_path) as server:
        wait_for(lambda: f"{remote.location} is not served" in server.log)
