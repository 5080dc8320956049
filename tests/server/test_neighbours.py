"""No client takes a server away from the others."""

import json
import resource
import socket
import time
from contextlib import ExitStack

import pytest

from support import put, wait_for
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
