"""A server says that it is ready only when it is, and one store's trouble is no other's."""

import shutil
import time

import psutil
import pytest

from nightkv.builder import BuildOptions, Gates, Load, Recommend, forget
from nightkv.server import Client, Reader
from nightkv.store import NotFoundError, Store
from nightkv.store.releases.commands import rollback
from support import flip, put, tables_of, wait_for
from support.logs import items_of, night, write_csv
from support.resp import Line
from support.serving import serving


def probes(server):
    with Line(server.redis_port) as line:
        pong, info = line.ask("PING"), line.ask("INFO", "persistence")
    statuses = [server.ask(path).status for path in ("/readyz", "/readyz?strict=1")]
    return *statuses, pong[1].split()[0], b"loading:1" in info[1]


def test_each_protocol_says_whether_anything_is_served(root, store):
    with serving(root, "--redis-port", 0) as server:
        assert probes(server) == (503, 503, b"LOADING", True)
        put(store, {"k": "v"}, "v1")
        server.wait_until_serving("v1")
        assert probes(server) == (200, 200, b"PONG", False)
        put(other := Store(root.parent / "other"), {"k": "v"}, "v1")
        flip(tables_of(other, "v1")[0])
        shutil.move(other.location, root)
        wait_for(lambda: probes(server) == (200, 503, b"PONG", False))


def test_a_folder_that_cannot_be_read_hides_no_other(root):
    for number in range(6):
        put(root / f"shop-{number}", {"k": "v"})
        (root / f"loop-{number}").symlink_to(f"loop-{number}")  # even root can't read these
    with serving(root) as server:
        wait_for(lambda: server.ask("/readyz").status == 200)
        assert len(server.ask("/v1").json["stores"]) == 6
        assert (server.ask("/readyz?strict=1").status, server.metric("load_error")) == (503, 6)
        assert "loop-3" in server.log and b"loop-3" in server.ask("/").body


@pytest.mark.parametrize("command", [rollback, lambda store: forget(store, ["k"])])
def test_what_was_withdrawn_or_erased_is_not_served_for_want_of_better(root, store, command):
    put(store, {"k": "v1", "other": ""}, "v1"), put(store, {"k": "v2", "other": ""}, "v2")
    with serving(root) as server:
        server.wait_until_serving("v2")
        (supervisor := psutil.Process(server.process.pid)).suspend()
        command(store)
        for name in store.state().published:
            flip(tables_of(store, name)[0])
        supervisor.resume()
        wait_for(lambda: server.ask("/v1/shop/keys/k").status == 503)


def test_hundreds_of_stores_are_followed(root, store):
    put(store, {"k": "v"}, "v1")
    for number in range(300):
        shutil.copytree(store.location, root / f"s{number}", ignore=shutil.ignore_patterns(".*"))
    with serving(root) as server:
        wait_for(lambda: server.ask("/readyz").status == 200)
        put(root / "s7", {"k": "w"}, "v2")
        server.wait_until_serving("v2", "s7")


def shop_hiding(root, items):
    rows = [(user, item) for user in range(9) for item in range(100, 100 + user + 2)]
    log = write_csv(root.parent / "log.csv", rows, ("user", "item"))
    night(Recommend(tune=False, hide_from="out"), root / "shop", log)
    if items is not None:
        hide(root, items)


def hide(root, items):
    path = write_csv(root.parent / "out.csv", [[item] for item in items], ["key"])
    night(Load(), root / "out", path, BuildOptions(gates=Gates(min_share=0)))


def test_no_list_is_given_until_it_is_known_what_to_hide(root):
    def popular():
        reply = server.ask("/v1/shop/popular")
        return items_of(reply.json["items"]) if reply.status == 200 else reply.status

    shop_hiding(root, None)
    with serving(root) as server, Reader(root / "shop") as reader:
        wait_for(lambda: server.ask("/readyz").status == 200)
        assert popular() == server.ask("/readyz?strict=1").status == 503
        assert server.ask("/v1/shop/keys/popular").status == 200
        with pytest.raises(NotFoundError, match="--hide-from"):
            reader.popular()
        hide(root, ["100.0", "101"])
        wait_for(lambda: popular() != 503)
        shown = popular()
        assert "102" in shown and not {"100", "101"} & {*shown}

        time.sleep(0.3)  # in which a worker leaves what it knows
        shutil.rmtree(root / "out")
        wait_for(lambda: "last known" in (server.status()["hide_error"] or ""))
        (old,) = server.workers
        old.terminate()
        wait_for(lambda: not old.is_running())
        assert popular() == shown


@pytest.mark.parametrize(
    ("items", "told"),
    [(range(100, 120), "has every item"), ([f"sku-{n}" for n in range(100, 120)], "no key of")],
)
def test_a_store_to_hide_from_that_fits_badly_is_told_of(root, tmp_path, items, told):
    shop_hiding(root, items)
    (tokens := tmp_path / "tokens.toml").write_text('web = {token = "t", stores = "shop"}')
    with serving(root, "--tokens", tokens) as server:
        server.token = "t"
        wait_for(lambda: told in (server.status().get("hide_error") or ""))
        assert server.status()["hide_from"] is None and b"/out" not in server.ask("/").body


def test_the_client_refuses_what_could_only_mislead(root, tmp_path):
    put(root / "shop", {"k": "v"}, "v1")
    with pytest.raises(NotFoundError, match="certificates"):
        Client("https://127.0.0.1:1", "shop", ca_file=str(tmp_path / "é.pem"))
    with serving(root, "--allow-scan") as server:
        server.wait_until_serving("v1")
        for path in ("keys/k?verison=v0", "scan?prefx=a"):
            assert server.ask(f"/v1/shop/{path}").status == 400
        assert server.ask("/v1/shop/keys/k?_=1").body == b"v"
