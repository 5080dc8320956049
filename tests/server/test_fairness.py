"""No client takes a server away from the others."""

import json
import resource
import socket
import time
from contextlib import ExitStack

import pytest

from support import put, wait_for
from support.resp import Line, packed
from support.serving import get, read_reply, serving

LARGE = bytes(range(256)) * (1 << 16)


@pytest.fixture(scope="module")
def shared_root(tmp_path_factory):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    root = tmp_path_factory.mktemp("data")
    put(root / "shop", {"k": "v", "large": LARGE}, "v1", value_type="bytes")
    put(root / "packed", {"k": "v", "large": LARGE}, "v1", value_type="bytes", compress=True)
    return root


@pytest.mark.parametrize("store", ["shop", "packed"])
def test_stalled_readers_of_large_replies_cost_little_and_lose_nothing(shared_root, store):
    with serving(shared_root, "--request-timeout", 100) as server, ExitStack() as stack:
        server.ask("/healthz")
        (worker,), peak = server.workers, 0
        stalled = [stack.enter_context(server.socket()) for _ in range(200)]
        for connection in stalled:
            connection.sendall(get(f"/v1/{store}/keys/large") + get(f"/v1/{store}/keys/k"))
        for connection in stalled:
            assert (
                connection.recv(1, socket.MSG_PEEK) and server.ask("/v1/shop/keys/k").body == b"v"
            )
            memory = worker.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        assert peak < 250e6
        for connection in stalled[::40]:
            with connection.makefile("rb") as stream:
                assert (read_reply(stream).body, read_reply(stream).body) == (LARGE, b"v")
        assert server.metric("hits_total") >= 400 and server.metric("hits_total") <= 605


def test_a_slow_reader_is_served_and_a_stalled_one_is_not(shared_root):
    with (
        serving(shared_root, "--request-timeout", 1.5) as server,
        server.socket() as slow,
        server.socket() as stalled,
    ):
        for connection in (slow, stalled):
            connection.sendall(get("/v1/shop/keys/large", "Connection: close\r\n"))
        taken = b""
        for _ in range(40):
            taken += slow.recv(30_000)
            time.sleep(0.1)
        with slow.makefile("rb") as stream, stalled.makefile("rb") as cut:
            assert (taken + stream.read()).endswith(b"\r\n\r\n" + LARGE)
            assert len(cut.read()) < len(LARGE)


def test_probes_and_new_connections_do_not_wait_for_heavy_replies(shared_root):
    body = json.dumps({"keys": ["large"]}).encode()
    heavy = [
        b"POST /v1/shop/lookup HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body),
        get("/v1/shop/scan"),
    ]
    with serving(shared_root, "--allow-scan") as server, ExitStack() as stack:
        wait_for(lambda: server.ask("/readyz").status == 200)
        flood = [stack.enter_context(server.socket()) for _ in range(150)]
        for number, connection in enumerate(flood):
            connection.sendall(heavy[0] if number % 10 else heavy[1])
        assert server.ask("/healthz").status == server.ask("/readyz").status == 200
        flood[-1].setblocking(False)
        with pytest.raises(BlockingIOError):  # it was asked for first, and still waits its turn
            flood[-1].recv(1)


def test_bytes_after_the_last_request_do_not_cut_its_large_reply(shared_root):
    with serving(shared_root) as server, server.socket() as client, client.makefile("rb") as stream:
        client.sendall(get("/v1/shop/keys/large", "Connection: close\r\n"))
        assert stream.peek(1)
        client.sendall(b"\r\n")
        assert read_reply(stream).body == LARGE


UNFINISHED = {
    "a command": packed("GET", "x" * 1_000_000)[:-9],
    "its last word": packed("MGET", *["x" * 1_000] * 990)[:-9],
    "a transaction": packed("MULTI") + packed("GET", "x" * 4_000) * 250,
    "a body": b"POST /v1/shop/lookup HTTP/1.1\r\nContent-Length: 1000001\r\n\r\n"
    + b" " * 1_000_000,
}


@pytest.mark.parametrize("what", UNFINISHED)
def test_what_is_unfinished_has_a_budget(shared_root, what):
    options = "--redis-port", 0, "--request-timeout", 100
    with serving(shared_root, *options) as server, ExitStack() as stack:
        port = server.port if what == "a body" else server.redis_port
        clients = [stack.enter_context(Line(port)).socket for _ in range(500)]
        assert server.ask("/v1/shop/keys/k").body == b"v"
        (worker,) = server.workers

        # The worst case: a busy worker finds all of it waiting in one turn of its event loop.
        worker.suspend()
        for client in clients:
            client.setblocking(False)
            client.send(UNFINISHED[what])
        worker.resume()

        for _ in range(20):
            assert server.ask("/v1/shop/keys/k").body == b"v"
        memory = worker.memory_info()
        assert memory.rss - memory.shared < 330e6


def test_a_transaction_that_stands_still_is_ended(shared_root):
    options = "--redis-port", 0, "--request-timeout", 0.5
    with serving(shared_root, *options) as server, Line(server.redis_port) as line:
        assert (line.ask("MULTI"), line.read()) == (("+", b"OK"), ("-", b"LIMIT"))


def test_a_client_that_never_reads_breaks_no_others_pipeline(shared_root):
    options = "--redis-port", 0, "--request-timeout", 100
    echo = packed("ECHO", "x" * 10_000)
    with (
        serving(shared_root, *options) as server,
        Line(server.redis_port) as deaf,
        Line(server.redis_port) as other,
    ):
        deaf.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(20_000):
                deaf.socket.sendall(echo)
        other.socket.sendall(echo * 3_000)
        assert {len(other.read()[1]) for _ in range(3_000)} == {10_000}
