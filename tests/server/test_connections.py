"""The fast door on the wire, and its client."""

import json
import resource
import socket
import ssl
import struct
import time
from contextlib import ExitStack, suppress
from email.utils import parsedate_to_datetime

import pytest

from nightkv.server import Client, Reader, ReplyError, UnavailableError
from support import flip, nightkv, put, tables_of, wait_for
from support.serving import get, new_certificate, read_reply, serving

KEY = "/v1/shop/keys/k"
BODY = b'{"keys":["k"]}'
POST = b"POST /v1/shop/lookup HTTP/1.1\r\nContent-Length: %d\r\n" % len(BODY)


@pytest.fixture(scope="module")
def shared_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    put(root / "shop", {"k": "v", "..": "dots", "large": "x" * (1 << 20)}, "v1")
    return root


@pytest.fixture(scope="module")
def server(shared_root):
    with serving(shared_root, "--allow-scan", "--request-timeout", 1) as server:
        yield server


@pytest.fixture(scope="module")
def guarded(shared_root):
    with serving(shared_root, token="secret") as server:
        server.ask(KEY)
        yield server


@pytest.fixture
def wire(server):
    with server.socket() as connection, connection.makefile("rb") as stream:
        yield connection.sendall, stream


def test_pipelined_requests_are_answered_in_order(wire):
    send, stream = wire
    requests = [
        get(KEY),
        get("/healthz"),
        get(KEY),
        POST + b"\r\n" + BODY,
        get("/v1/shop/scan?limit=1"),
        get("/v1/shop/keys/large"),
    ]
    send(b"".join(requests) * 20 + b"nonsense\r\n\r\n")
    starts = [b"v", b"ok", b"v", b'{"version":"v1","values"', b'{"version":"v1","items"', b"xxx"]
    for start in starts * 20:
        assert read_reply(stream).body.startswith(start)
    assert (read_reply(stream).status, stream.read()) == (400, b"")


def test_a_client_that_has_stopped_sending_still_gets_its_replies(server):
    with server.socket() as connection, connection.makefile("rb") as stream:
        connection.sendall(get("/v1"))
        connection.shutdown(socket.SHUT_WR)
        assert (read_reply(stream).status, stream.read()) == (200, b"")


def test_a_request_within_a_body_is_no_request(wire):
    send, stream = wire
    for request in (get(KEY), get(KEY), get(KEY) * 2):
        send(request)
        assert [read_reply(stream).body for _ in range(request.count(b"GET"))] == [
            b"v"
        ] * request.count(b"GET")
    # The same bytes, as the body of another request, are no request.
    send(b"POST /v1/shop/lookup HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(get(KEY)))
    send(get(KEY))
    assert read_reply(stream).status == 400


def test_requests_that_are_answered_together_get_each_its_own_reply(root, store):
    put(store, {f"{n:05}": f"{n:0100}" for n in range(5_000)}, "v1")
    cases = [
        *((f"keys/{n:05}", 200, b"%0100d" % n) for n in range(4_000, 4_020)),
        *((f"keys/absent{n}", 404, b"") for n in range(5)),
        ("keys/00000", 500, b"is damaged"),
        ("keys/" + "k" * 5_000, 400, b"4,096"),
        ("keys/04999?version=none", 410, b"published version"),
    ]
    with serving(root) as server, ExitStack() as stack:
        wires = [stack.enter_context(server.socket()) for _ in cases]
        streams = [stack.enter_context(wire.makefile("rb")) for wire in wires]
        for wire, stream in zip(wires, streams, strict=True):
            wire.sendall(get("/v1/shop/keys/04999"))
            assert read_reply(stream).status == 200
        flip(*tables_of(store, "v1"), 50)
        (worker,) = server.workers
        worker.suspend()  # so that all the requests come in one turn
        for wire, (path, _, _) in zip(wires, cases, strict=True):
            wire.sendall(get("/v1/shop/" + path))
        worker.resume()
        for stream, (_, status, part) in zip(streams, cases, strict=True):
            reply = read_reply(stream)
            assert reply.status == status and part in reply.body
        assert (server.metric("hits_total"), server.metric("misses_total")) == (len(cases) + 20, 5)


@pytest.mark.parametrize(
    ("headers", "statuses"),
    [
        ("Authorization: Bearer secret\r\nX-Request-Id: 2\r\nCookie: a=b\r\n", [200]),
        ("Authorization: Bearer sec\r\nX-Request-Id: ret\r\n", [401]),
        ("X-Request-Id: Authorization: Bearer secret\r\n", [401]),
        ("Authorization: Bearer secret\r\nX-Request-Id: \0\r\n", [400]),
        ("Authorization: Bearer secret\r\n\r\nX-Request-Id: 2\r\n", [200, 400]),
    ],
)
def test_a_kept_connection_is_admitted_anew_if_its_token_differs(guarded, headers, statuses):
    with guarded.socket() as connection, connection.makefile("rb") as stream:
        connection.sendall(get(KEY, "Authorization: Bearer secret\r\nX-Request-Id: 1\r\n"))
        assert read_reply(stream).status == 200
        connection.sendall(get(KEY, headers))
        assert [read_reply(stream).status for _ in statuses] == statuses


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Length: 14\r\nContent-Length: 14",
        b"Content-Length: +14",
        b"Content-Length : 14",
        b"Content-Length: 14\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: gzip, chunked",
        b"A: b\nContent-Length: 14",
        b"A: b\r\n Content-Length: 14",
    ],
)
def test_a_length_that_a_proxy_could_read_otherwise_ends_the_connection(wire, headers):
    send, stream = wire
    send(b"POST /v1/shop/lookup HTTP/1.1\r\n%b\r\n\r\n%b%b" % (headers, BODY, get(KEY)))
    assert (read_reply(stream).status, stream.read()) == (400, b"")


def test_the_ways_that_clients_send(wire):
    send, stream = wire
    for byte in get(KEY):
        send(bytes([byte]))
    assert read_reply(stream).body == b"v"
    send(POST + b"Expect: 100-continue\r\n\r\n")
    assert read_reply(stream).status == 100
    send(BODY)
    assert read_reply(stream).json["values"] == ["v"]
    send(POST + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n\r\n" + BODY)
    assert read_reply(stream).json["values"] == ["v"]
    send(
        b"GET http://localhost/v1/shop/keys/k HTTP/1.1\r\n\r\nGET /v1/shop/keys/k HTTP/1.0\r\n\r\n"
    )
    assert (read_reply(stream).body, read_reply(stream).body, stream.read()) == (b"v", b"v", b"")


@pytest.mark.parametrize("path", ["/metrics", "/v1", "/", "/healthz", KEY])
def test_http_1_0_needs_no_host_and_gets_one_reply(wire, path):
    send, stream = wire
    send(f"GET {path} HTTP/1.0\r\n\r\n".encode() + get(KEY))
    reply = read_reply(stream)
    assert (reply.status, reply.headers["Connection"], stream.read()) == (200, "close", b"")
    assert abs(parsedate_to_datetime(reply.headers["Date"]).timestamp() - time.time()) < 10


@pytest.mark.parametrize("path", ["/openapi.json", "/nowhere", "/v1/shop/keys/large"])
def test_head_tells_the_length_of_the_body_that_it_leaves_out(wire, path):
    send, stream = wire
    send(get(path).replace(b"GET", b"HEAD") + get(path))
    head, whole = read_reply(stream, "HEAD"), read_reply(stream)
    assert head.headers.get_all("Content-Length") == [str(len(whole.body))]
    assert head.status == whole.status


def test_any_target_and_body_get_a_reply(server):
    for target, status in (("*", 404), ("http://a/v1?x", 200), ("http://a", 200), ("/%FF", 404)):
        assert server.ask(target).status == status
    assert server.ask("/v1", "POST", iter([b"in ", b"chunks"])).status == 405
    assert server.ask("/v1/shop/lookup", "POST", b'{"keys":' + b"[" * 1_000_000).status == 400


def test_clients_that_leave_before_their_replies_do_no_harm(server):
    for path in ("/", "/metrics", "/v1/shop/scan", KEY) * 50:
        with server.socket() as hasty:
            hasty.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            hasty.sendall(get(path) * 2)
    assert server.ask("/").status == 200
    (worker,) = server.workers
    wait_for(lambda: len(worker.net_connections()) == 1)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET / HTTP/1.1\r\nEndless: " + b"x" * (8 << 20), 431),
        (
            b"POST /v1/shop/lookup HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n200000\r\n"
            + b"x" * (2 << 20),
            413,
        ),
        (b"GET /" + b"x" * 30_000, 414),
        (b"GET /v1/shop/ke", 408),
        (POST + b"\r\n{", 408),
    ],
    ids=["header", "body", "url", "slow-head", "slow-body"],
)
def test_endless_and_slow_requests_are_refused(wire, sent, status):
    send, stream = wire
    send(sent)
    assert (read_reply(stream).status, stream.read()) == (status, b"")


def test_idle_and_stalled_connections_starve_nobody(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with ExitStack() as stack:
        for number in range(1_000):
            stack.enter_context(server.socket()).sendall(POST + b"\r\n" if number < 50 else b"")
        assert (server.ask(KEY).body, server.ask("/v1").status) == (b"v", 200)


def test_a_client_that_never_reads_cannot_grow_the_server(server):
    server.ask("/v1/shop/keys/large")
    (worker,) = server.workers
    before = peak = worker.memory_info().rss
    with server.socket() as greedy, pytest.raises(ConnectionError):
        for _ in range(20_000):
            greedy.sendall(get("/v1/shop/keys/large") * 50)
            peak = max(peak, worker.memory_info().rss)
    assert peak - before < 30e6


def test_connections_are_limited_and_idle_ones_closed(shared_root):
    with serving(shared_root, "--max-connections", 1, "--idle-timeout", 1) as server:
        with server.socket() as first, first.makefile("rb") as stream:
            first.sendall(get(KEY))
            assert read_reply(stream).status == 200
            with server.socket() as second, second.makefile("rb") as refusal:
                assert read_reply(refusal).status == 503
            assert stream.read() == b""
        assert server.ask(KEY).status == 200


def test_other_addresses_need_a_token(shared_root):
    assert "needs a token" in nightkv("serve", shared_root, "--host", "0.0.0.0", status=1).stderr
    assert "is empty" in nightkv("serve", shared_root, env={"NIGHTKV_TOKEN": " "}, status=2).stderr
    assert "folder above" in nightkv("serve", shared_root / "shop", "--port", 0, status=1).stderr


def test_tls_a_token_file_and_the_access_log(shared_root, tmp_path):
    certificate, key = new_certificate(tmp_path)
    token, log = tmp_path / "token", tmp_path / "log"
    token.write_text("secret\n")
    options = [
        "--tls-key",
        key,
        "--tls-certificate",
        certificate,
        "--token-file",
        token,
        "--access-log",
        log,
    ]
    with serving(shared_root, *options) as server:
        url, settings = (
            f"https://127.0.0.1:{server.port}",
            {"ca_file": str(certificate), "timeout": 20},
        )
        with Client(url, "shop", token="secret", **settings) as client:
            assert (client.get("k"), client.get("customer-17")) == (b"v", None)
        with Client(url, "shop", **settings) as client, pytest.raises(ReplyError, match="401"):
            client.get("k")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["path"], line["status"], line["version"]) for line in lines] == [
        ("/v1/shop/keys/", s, "v1") for s in (200, 404)
    ]


def test_a_tls_client_that_ends_with_its_request_gets_the_reply(shared_root, tmp_path):
    chain, key = new_certificate(tmp_path)
    with serving(shared_root, "--tls-certificate", chain, "--tls-key", key) as server:
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = ssl.create_default_context(cafile=chain)
        tls = context.wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
        with server.socket() as connection:
            while not tls.version():
                with suppress(ssl.SSLWantReadError):
                    tls.do_handshake()
                    break
                connection.sendall(outgoing.read())
                incoming.write(connection.recv(1 << 16))
            tls.write(get(KEY))
            with suppress(ssl.SSLWantReadError):
                tls.unwrap()
            connection.sendall(outgoing.read())
            while data := connection.recv(1 << 16):
                incoming.write(data)
        assert tls.read(1 << 16).endswith(b"\r\n\r\nv")


def test_the_client_fails_over(server):
    server.ask("/healthz")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}", server.url]
        with Client(urls, "shop", timeout=0.5) as client:
            assert (client.get(".."), client.get_many(["k", "x"] * 600)) == (
                b"dots",
                ["v", None] * 600,
            )
            assert list(client.scan(end="l")) == [("..", "dots"), ("k", "v")]
        with (
            Client(urls[0], "shop", timeout=0.1, retries=1) as client,
            pytest.raises(UnavailableError),
        ):
            client.get("k")
    with Client(server.url, "absent") as client, pytest.raises(ReplyError, match="no store"):
        client.get("k")


def test_the_client_never_goes_back_in_time(server, store, root):
    put(store, {"k": "v"}), put(store, {"k": "newer", "popular": '[{"item":"a"}]'})
    with ExitStack() as stack:
        with serving(root) as ahead:
            client = stack.enter_context(
                Client([ahead.url, server.url], "shop", retries=1, timeout=20)
            )
            assert client.get("k") == b"newer"
        with pytest.raises(UnavailableError, match="has release 2, not yet 4"):
            client.get("k")


def test_large_integers_come_back_exact(root, store):
    number = 89014103211118510720
    listed = [{"item": "a", "score": 1, "iccid": number}, {"item": "b", "score": 0.5}]
    pairs = {"k": str(number), "item/x": json.dumps(listed), f"user/{number}": json.dumps(listed)}
    put(store, pairs, value_type="json")
    with (
        serving(root) as server,
        Client(server.url, "shop", timeout=20) as client,
        Reader(store.location) as reader,
    ):
        for door in (client, reader):
            assert repr(door.value("k")) == str(number)
            assert repr(door.for_basket(["x"], exclude=["b"])["items"]) == repr(listed[:1])
        batch = server.ask("/v1/shop/recommendations", "POST", {"users": [number]})
        assert batch.json["lists"] == [{"source": "personal", "items": listed}]
