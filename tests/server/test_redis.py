"""The Redis protocol, with real clients and beside a real Redis."""

import json
import os
import random
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from nightkv.server.redis.parser import Parser
from nightkv.server.waiting import wait_until_served
from nightkv.store import Store
from nightkv.store.releases.commands import rollback
from nightkv.store.retention.pruning import Retention, prune
from support import flip, program, put, tables_of, wait_for
from support.resp import Line, packed, real_redis
from support.serving import get, new_certificate, serving

REDIS = ("--redis-port", 0, "--allow-scan")
TEXTS = {"a": "1", "empty": "", "a:b": "é\r\n", "a*b": "star", "big": "x" * 3_000_000}
TEXTS |= {f"k{n}": "v" * (n * 7 % 5000) for n in range(3000)}
ROWS = {f"r{n}": {"s": f'é "{n}"\n', "n": n, "gone": None, "list": [1, "a"]} for n in range(20)}


def as_hash(row):
    spelled = {n: v if isinstance(v, str) else compact(v) for n, v in row.items()}
    return {name: text for name, text in spelled.items() if row[name] is not None}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("redis")
    put(root / "text", TEXTS, "v1", shards=3)
    put(
        root / "rows",
        {k: compact(row) for k, row in ROWS.items()},
        value_type="json",
        compress=True,
    )
    put(root / "staged", {"a": "1"}, publish=False)
    with serving(root, *REDIS, token="secret") as running:
        yield running


@pytest.fixture
def line(server):
    with Line(server.redis_port) as connection:
        assert connection.ask("AUTH", "secret") == ("+", b"OK")
        yield connection


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(server, protocol):
    settings = {"password": "secret", "protocol": protocol, "decode_responses": True}
    with redis.Redis("127.0.0.1", server.redis_port, client_name="web", **settings) as client:
        assert client.mget("text:a", "rows:none", "text:", "text:a:b") == ["1", None, None, "é\r\n"]
        assert client.hgetall("rows:r1") == as_hash(ROWS["r1"])
        assert client.hmget("rows:r2", "n", "gone", "other") == ["2", None, None]
        assert (client.dbsize(), client.client_getname()) == (len(TEXTS) + len(ROWS), "web")
        assert client.info()["store_text"]["version"] == "v1"
        assert client.command()["mget"]["last_key_pos"] == -1
        assert client.pipeline().get("text:a").get("text:big").execute() == ["1", TEXTS["big"]]
        with pytest.raises(redis.ReadOnlyError):
            client.set("text:a", "2")
        for prefix in ("", "k1", "k29", "a\\*", "none"):
            found = list(client.scan_iter(f"text:{prefix}*", 100))
            wanted = [f"text:{k}" for k in TEXTS if k.startswith(prefix.replace("\\", ""))]
            assert sorted(found) == sorted(wanted)


def test_a_pipeline_that_is_sent_whole_before_any_reply_is_read(server):
    with redis.Redis("127.0.0.1", server.redis_port, password="secret") as client:
        pipeline = client.pipeline(transaction=False)
        for _ in range(300_000):
            pipeline.get("text:k50")
        assert pipeline.execute() == [TEXTS["k50"].encode()] * 300_000


def test_nodes_clients_and_the_command_line(server):
    if "NODE_PATH" not in os.environ and "CI" not in os.environ:
        pytest.skip("NODE_PATH does not lead to ioredis and redis")
    url = f"redis://default:secret@127.0.0.1:{server.redis_port}"
    script = Path(__file__).with_name("redis_clients.js")
    answers = json.loads(subprocess.check_output([program("node"), script, url], timeout=60))
    expected = ["1", ["1", None], as_hash(ROWS["r1"]), "1", "READONLY"]
    scanned = sorted(f"rows:{key}" for key in ROWS if key.startswith("r1"))
    assert answers == {"ioredis": expected, "redis": expected, "scanned": scanned}
    cli = [program("redis-cli"), "--no-auth-warning", "-u", url]
    assert subprocess.check_output([*cli, "get", "text:a"]) == b"1\n"
    listed = subprocess.check_output([*cli, "--scan", "--pattern", "rows:r1*"], text=True)
    assert sorted(listed.split()) == scanned


def a_command(chance):
    def text():
        return "text:" + chance.choice(
            ["a", "empty", "a:b", "", "no", f"k{chance.randrange(4000)}"]
        )

    def row():
        return f"rows:r{chance.randrange(25)}"

    def field():
        return chance.choice(["s", "n", "gone", "list", "other", b"\xff"])

    def some(make):
        return [make() for _ in range(chance.randrange(5))]

    return chance.choice(
        [
            *[[chance.choice(["GET", "get", "Get"]), text()]] * 8,
            *([name, *some(text)] for name in ("MGET", "EXISTS", "STRLEN", "TYPE", "TTL", "PTTL")),
            *([name, row(), *some(field)] for name in ("HGET", "HMGET", "HEXISTS", "HGETALL")),
            *([name, row()] for name in ("HLEN", "HKEYS", "HVALS", "EXISTS")),
            ["HGET", text(), "s"],
            *([name] for name in ("MULTI", "EXEC", "EXEC", "DISCARD", "DBSIZE", "NONSENSE")),
            *([name, *some(text)] for name in ("PING", "ECHO")),
            ["SELECT", 0],
        ]
    )


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_equal_those_of_a_real_redis(line, tmp_path, protocol):
    chance = random.Random(protocol)
    with real_redis(tmp_path) as port, Line(port) as real:
        for key, value in TEXTS.items():
            real.ask("SET", f"text:{key}", value)
        for key, row in ROWS.items():
            real.ask("HSET", f"rows:{key}", *(w for pair in as_hash(row).items() for w in pair))
        assert real.ask("HELLO", protocol)[0] == line.ask("HELLO", protocol)[0]
        for _ in range(400):
            commands = [a_command(chance) for _ in range(chance.randrange(1, 20))]
            data = b"".join(packed(*words) for words in commands)
            cut = chance.randrange(len(data))
            for each in (real, line):
                each.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                each.socket.sendall(data[:cut])
                each.socket.sendall(data[cut:])
            for words in commands:
                assert line.read() == real.read(), words


def test_what_cannot_be_answered_is_an_error_and_no_miss(server, line):
    for words, code in (
        (["GET", "other:a"], b"NOSTORE"),
        (["GET", "a"], b"NOSTORE"),
        (["MGET", "text:a", "staged:a"], b"LOADING"),
        (["EXISTS", "staged:"], b"LOADING"),
        (["GET", "text:" + "k" * 5000], b"LIMIT"),
        (["MGET", *["text:a"] * 5000], b"LIMIT"),
        (["MGET", *["text:big"] * 6], b"LIMIT"),
        (["MGET", "rows:r1", *["text:big"] * 6], b"LIMIT"),
        (["SCAN", 0, "MATCH", "text:*a"], b"ERR"),
        (["SCAN", 77, "MATCH", "text:*"], b"LIMIT"),
        (["CLIENT", "TRACKING", "on"], b"ERR"),
        (["SELECT", 1], b"ERR"),
        (["HELLO", 4], b"NOPROTO"),
        (["GET", "a\r\n+OK\r\n:b"], b"NOSTORE"),
        (["FLUSHALL"], b"READONLY"),
    ):
        assert line.ask(*words) == ("-", code), words[:2]
    assert line.ask("PING") == ("+", b"PONG")
    with Line(server.redis_port) as stranger:
        for words in (["GET", "text:a"], ["INFO"], ["HELLO", 3], ["DBSIZE"]):
            assert stranger.ask(*words) == ("-", b"NOAUTH")
        assert stranger.ask("AUTH", "guess") == ("-", b"WRONGPASS")
        assert (stranger.ask("QUIT"), stranger.rest()) == (("+", b"OK"), b"")


@pytest.mark.parametrize(
    "data",
    [
        b"*2147483647\r\n",
        b"*1\r\n$2000000\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n:1\r\n",
        b"*x\r\n",
        b'"a\n',
    ],
)
def test_a_malformed_command_ends_the_connection_after_the_earlier_replies(line, data):
    line.socket.sendall(b"GET 'text:a'\r\n" + data + packed("PING"))
    assert (line.read(), line.read(), line.rest()) == (("$", b"1"), ("-", b"ERR"), b"")


def test_a_browser_gets_nothing(root, store):
    put(store, {"k": "v"})
    body = b"POST / HTTP/1.1\r\nHost: a\r\n\r\nGET shop:k\r\n"
    with serving(root, *REDIS) as server:
        for request in (get("/"), get("shop:k"), get("/" + "a" * 70_000), body):
            with Line(server.redis_port) as browser:
                browser.socket.sendall(request)
                assert browser.rest() == b""


def parsed(chunks):
    parser, commands = Parser(), []
    for chunk in chunks:
        parser.add(chunk)
        while parser.has_more():
            commands += parser.take()
    return commands, parser.fault


COMMANDS = st.lists(st.lists(st.binary(max_size=12), min_size=1, max_size=4), max_size=6)
SCRAPS = st.sampled_from(
    [b"*", b"$", b"\r\n", b"\n", b"-", b"0", b"1", b"2", b"9" * 10, b"a", b'"']
)


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(COMMANDS, st.lists(SCRAPS, max_size=12), st.integers(1, 9))
def test_the_parser_gives_the_same_however_its_input_is_cut(commands, scraps, step):
    data = b"".join([*(packed(*words) for words in commands), *scraps])
    whole = parsed([data])
    assert whole[0][: len(commands)] == commands
    assert parsed(data[at : at + step] for at in range(0, len(data), step)) == whole


def test_clients_that_never_read_or_finish_cost_little_and_are_cut_off(root, store):
    put(store, {"big": "x" * 8_000_000, "mid": "x" * 500_000, "k": "v"})
    with serving(root, *REDIS, "--request-timeout", 2) as server, ExitStack() as stack:
        lines = [stack.enter_context(Line(server.redis_port)) for _ in range(102)]
        idle, unfinished = lines.pop(), lines.pop()
        unfinished.socket.sendall(b"*2\r\n$3\r\nGET\r\n$5")
        for number, line in enumerate(lines):
            line.socket.sendall(packed("GET", "shop:big" if number % 2 else "shop:mid") * 2000)
        assert idle.ask("GET", "shop:k") == ("$", b"v")
        (worker,) = server.workers
        memories = []
        while len(worker.net_connections()) > 10:
            memories.append(worker.memory_info().rss - worker.memory_info().shared)
            time.sleep(0.05)
        assert max(memories) < 300e6
        assert (unfinished.read(), idle.ask("PING")) == (("-", b"LIMIT"), ("+", b"PONG"))


def test_one_store_without_a_prefix_and_its_metrics_and_log(root, store, tmp_path):
    put(store, {"user:1": "a", **{f"k{n}": "v" * 100 for n in range(500)}}, "v1")
    put(root / "other", {"k": "v"})
    log = tmp_path / "log"
    options = "--redis-port", 0, "--redis-store", "shop", "--access-log", log
    with serving(root, *options) as server, Line(server.redis_port) as line:
        assert line.ask("MGET", "user:1", "other:k") == ("*", [("$", b"a"), ("$", b"-1")])
        assert (line.ask("DBSIZE"), line.ask("SCAN", 0)) == ((":", b"501"), ("-", b"NOPERM"))
        assert [server.metric(f"{n}_total") for n in ("requests", "hits", "misses")] == [2, 1, 1]
        assert line.ask("MGET", *["user:1"] * 1_001) == ("-", b"LIMIT")
        assert line.ask("MGET", "user:1", "k" * 5_000) == ("-", b"LIMIT")
        assert [server.metric(f"{n}_total") for n in ("refused", "hits")] == [2, 1]
        entry = json.loads(log.read_text().splitlines()[0])
        assert (entry["method"], entry["path"], entry["version"]) == ("MGET", "shop", "v1")
        flip(tables_of(store, "v1")[0], 3)
        wait_for(lambda: line.ask("GET", "k0") == ("-", b"FAILED"))


def test_a_name_that_repeats_has_its_first_place_and_its_last_value(root, store):
    put(store, dict.fromkeys("pr", '{"a":1,"b":2,"\\u0061":3}'), value_type="json")
    with serving(root, *REDIS) as server, redis.Redis("127.0.0.1", server.redis_port) as client:
        for key in ("shop:p", "shop:r"):  # the second is stored as a row
            assert list(client.hgetall(key).items()) == [(b"a", b"3"), (b"b", b"2")]


def test_the_size_of_a_compressed_value_is_known_without_reading_it(root, store):
    sizes = [0, 1, 40, 255, 256, 257, 65_791, 65_792, 1 << 20, 3_000_000]
    put(store, {str(size): "x" * size for size in sizes}, compress=True)
    with serving(root, *REDIS) as server, redis.Redis("127.0.0.1", server.redis_port) as client:
        assert [client.strlen(f"shop:{size}") for size in sizes] == sizes
        assert [client.get(f"shop:{size}") for size in sizes] == [b"x" * size for size in sizes]


def test_tls(root, store, tmp_path):
    put(store, {"k": "v" * 2_000_000})
    chain, key = new_certificate(tmp_path)
    with (
        serving(root, *REDIS, "--tls-certificate", chain, "--tls-key", key) as server,
        redis.Redis("127.0.0.1", server.redis_port, ssl=True, ssl_ca_certs=str(chain)) as client,
    ):
        assert len(client.get("shop:k")) == 2_000_000


def test_a_hundred_swaps_under_load(root, store):
    def night(number):
        put(store, {f"k{n}": str(number) for n in range(40)}, f"v{number}", shards=2)

    def client(is_transaction):
        seen = set()
        with redis.Redis("127.0.0.1", server.redis_port) as connection:
            while not done.is_set():
                before = served
                if is_transaction:
                    values = connection.pipeline().get("shop:k0").get("shop:k39").execute()
                else:
                    values = connection.mget([f"shop:k{n}" for n in range(40)])
                (number,) = set(map(int, values))
                # It is one that was live at some time since the last swap that was seen to end.
                assert number in lives[before:]
                seen.add(number)
        return seen

    night(0)
    done, lives, served = threading.Event(), [0], 0
    with serving(root, *REDIS, "--workers", 2) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, number % 2) for number in range(4)]
        try:
            for n in range(1, 101):
                lives.append(n if n % 3 else int(store.state().rollback_target[1:]))
                night(n) if n % 3 else rollback(store, hold=False)
                prune(store, Retention(3, 0))
                wait_until_served(store, [server.url], 30, None, None)
                served = n
        finally:
            done.set()
        assert len(set().union(*(client.result() for client in clients))) > 30


def test_a_scan_stays_on_its_version_and_an_idle_client_does_not_delay_the_end(root):
    keys = {f"k{n}": "old" for n in range(2000)}
    put(store := Store(root / "shop"), keys, shards=2)
    with serving(root, *REDIS) as server, redis.Redis("127.0.0.1", server.redis_port) as client:
        scan = client.scan_iter("shop:*")
        first = next(scan)
        server.wait_until_serving(put(store, {"new": "1"}).version)
        assert sorted([first, *scan]) == sorted(f"shop:{key}".encode() for key in keys)
        workers = server.workers
        server.process.terminate()
        assert not psutil.wait_procs(workers, 8)[1]
