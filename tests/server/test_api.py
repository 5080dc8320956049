"""One suite against both doors: `nightkv serve`, and the Flask app under gunicorn."""

import json
from base64 import b64encode
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from nightkv.server import create_app
from nightkv.store import Store
from nightkv.store.releases.commands import rollback
from support import put, wait_for
from support.serving import serving

ODD_KEYS = [
    b"a/b",
    b"/a",
    b"a//b",
    b"a/",
    b"a%2Fb",
    b"a+b",
    b"a b",
    b"a\nb",
    "商品".encode(),
    b"\xff",
    b"\xfe",
    b"..",
    b"a?b#c",
    b"\xff" * 4096,
]
TEXTS = {key: f"value {n}" for n, key in enumerate(ODD_KEYS)} | {b"empty": ""}


def entries(**scores):
    return json.dumps([{"item": item, "score": score} for item, score in scores.items()])


LISTS = {
    "user/007": entries(a=0.9, b=0.5, c=0.1),
    "item/a": entries(b=1.0, c=0.25, d=0.125),
    "item/b": entries(a=1.0, d=0.5, e=0.25),
    "popular": entries(z=1.0, a=0.5),
}


@pytest.fixture(scope="module")
def shared_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    put(root / "shop", {"popular": "[]"}, "old", value_type="json")
    put(root / "shop", LISTS, "new", value_type="json", newest_event="2026-01-01T00:00:00Z")
    put(root / "shop", {"popular": "1"}, "withdrawn", value_type="json")
    rollback(Store(root / "shop"), reason="wrong")
    put(root / "shop", {"popular": "2"}, "unpublished", value_type="json")
    put(root / "texts", TEXTS, "v1", shards=4)
    put(
        root / "blobs",
        {"k": b"\0\xff", "large": b"x" * (9 << 20)},
        "v1",
        value_type="bytes",
        compress=True,
    )
    return root


@pytest.fixture(scope="module", params=["fast", "flask"])
def server(request, shared_root):
    with serving(shared_root, "--allow-scan", door=request.param, token="secret") as server:
        yield server


def items(reply):
    return reply.json["source"], "".join(entry["item"] for entry in reply.json["items"])


def is_problem(reply, status):
    assert reply.headers["Content-Type"] == "application/problem+json"
    return reply.status == reply.json["status"] == status and reply.json["detail"]


def test_a_key_is_the_rest_of_the_path_decoded_once(server):
    with server.connect() as connection:  # one connection, so that repeated headers are met too
        for key, value in TEXTS.items():
            for safe in ("", "/+"):
                reply = server.ask(f"/v1/texts/keys/{quote(key, safe)}", connection=connection)
                assert (reply.status, reply.body.decode()) == (200, value)
    query = "&".join(f"key={quote(key)}" for key in TEXTS)
    assert server.ask(f"/v1/texts/lookup?{query}&key=a+b").json["values"] == [
        *TEXTS.values(),
        TEXTS[b"a b"],
    ]


def test_headers(server):
    for path, content_type in (
        ("shop/keys/popular", "application/json"),
        ("texts/keys/a+b", "text/plain; charset=utf-8"),
        ("blobs/keys/k", "application/octet-stream"),
    ):
        assert server.ask(f"/v1/{path}").headers["Content-Type"] == content_type
    hit, miss, head = (
        server.ask(*how)
        for how in (
            ["/v1/shop/keys/popular"],
            ["/v1/shop/keys/x"],
            ["/v1/shop/keys/popular", "HEAD"],
        )
    )
    assert is_problem(miss, 404)
    assert (head.body, head.headers["Content-Length"]) == (b"", str(len(hit.body)))
    for reply in (hit, miss, head):
        assert (reply.version, reply.headers["Nightkv-Release"]) == ("new", "7")
        assert reply.headers["Cache-Control"] in ("private, no-cache", "no-store")
    unknown = server.ask("/v1/nowhere/keys/x")
    assert is_problem(unknown, 404) and unknown.version is None


def test_etags(server):
    known = {"If-None-Match": f'"other", W/{server.ask("/v1/shop/keys/popular").headers["ETag"]}'}
    with server.connect() as connection:
        paths = ("keys/absent", "keys/popular", "keys/popular?version=old", "keys/popular")
        replies = [
            server.ask(f"/v1/shop/{path}", headers=known, connection=connection) for path in paths
        ]
    assert [reply.status for reply in replies] == [404, 304, 200, 304]
    assert (replies[1].version, replies[1].body) == ("new", b"")


def test_lookup(server):
    found = server.ask("/v1/shop/lookup", "POST", {"keys": ["absent", "popular"]})
    assert found.json == {"version": "new", "values": [None, json.loads(LISTS["popular"])]}
    assert server.ask("/v1/blobs/lookup?key=k").json["values"] == ["AP8="]
    chunked = server.ask("/v1/texts/lookup", "POST", iter([b'{"keys": ["a/', b'b"]}']))
    assert chunked.json["values"] == ["value 0"]
    for body in (
        b"",
        b"[]",
        b'{"keys": "a"}',
        b'{"keys": [1.5]}',
        b'{"keys": [[]]}',
        b'{"keys": [""]}',
        b"\xff",
    ):
        assert is_problem(server.ask("/v1/shop/lookup", "POST", body), 400)


def test_scan(server):
    found, path = [], "/v1/texts/scan?prefix=a&start=a%20&end=a?&limit=2"
    while path:
        page = server.ask(path).json
        found += [item["key"].encode() for item in page["items"]]
        path = page["next"] and f"/v1/texts/scan?limit=2&cursor={page['next']}"
    assert found == sorted(key for key in TEXTS if b"a " <= key < b"a?")
    assert server.ask("/v1/texts/scan?prefix=%FE").json["items"] == [
        {"key_base64": "/g==", "value": TEXTS[b"\xfe"]}
    ]
    assert is_problem(server.ask("/v1/texts/scan?cursor=nonsense"), 400)


def test_recommendations(server):
    def ask(path):
        return items(server.ask(f"/v1/shop/{path}"))

    assert ask("recommendations/007") == ("personal", "abc")
    assert (
        ask("recommendations/7")
        == ask("similar/x")
        == ask("recommendations?item=x")
        == ("popular", "za")
    )
    assert ask("recommendations/007?n=2&exclude=a&exclude=x") == ("personal", "bc")
    assert ask("similar/a?n=1") == ("items", "b")
    assert ask("similar/z") == ask("recommendations?item=z") == ("popular", "a")
    basket = server.ask("/v1/shop/recommendations?item=a&item=b&item=x&item=a")
    assert basket.json["items"] == json.loads(entries(d=0.625, c=0.25, e=0.25))
    for n in ("0", "-1", "x", "1&n=2"):
        assert is_problem(server.ask(f"/v1/shop/recommendations/007?n={n}"), 400)
    assert is_problem(server.ask("/v1/texts/recommendations/a"), 404)


def test_only_published_versions_can_be_pinned(server):
    pinned = server.ask("/v1/shop/keys/popular?version=old")
    assert (pinned.body, pinned.version, pinned.headers["Nightkv-Release"]) == (b"[]", "old", "7")
    for version in ("withdrawn", "unpublished", "absent", "../../texts/versions/v1", ""):
        assert is_problem(server.ask(f"/v1/shop/keys/popular?version={version}"), 410)


def test_limits_and_methods(server):
    assert "4,096" in is_problem(server.ask("/v1/texts/keys/" + "k" * 4097), 400)
    assert server.ask("/v1/texts/keys/" + "k" * 21_000).status in (400, 414)  # 400 is gunicorn's
    assert server.ask("/v1/texts/keys/k", headers={"Big": "x" * 40_000}).status == 431
    assert is_problem(
        server.ask("/v1/texts/lookup", "POST", b"", {"Content-Length": "2000000"}), 413
    )
    assert server.ask("/v1/texts/lookup", "POST", {"keys": ["k"] * 1000}).status == 200
    assert "1,000 keys" in is_problem(
        server.ask("/v1/texts/lookup", "POST", {"keys": ["k"] * 1001}), 413
    )
    assert is_problem(server.ask("/v1/blobs/lookup", "POST", {"keys": ["large"] * 1000}), 413)
    assert len(server.ask("/v1/blobs/keys/large").body) == 9 << 20
    for method, path in (
        ("PUT", "/v1/shop/keys/k"),
        ("POST", "/v1/shop/keys/k"),
        ("DELETE", "/v1/shop"),
    ):
        assert is_problem(server.ask(path, method), 405)
    assert is_problem(server.ask("/v1/shop/nothing"), 404) and is_problem(server.ask("/v2"), 404)


def test_the_token_guards_all_but_probes_and_metrics(server):
    with server.connect() as connection:

        def status(path, authorization):
            return server.ask(
                path, headers={"Authorization": authorization}, connection=connection
            ).status

        for path in (
            "/v1/shop/keys/popular",
            "/v1/shop/scan",
            "/v1",
            "/v1/shop",
            "/",
            "/openapi.json",
        ):
            assert (
                status(path, "bearer secret")
                == status(path, f"Basic {b64encode(b'me:secret').decode()}")
                == 200
            )
            assert {
                status(path, wrong)
                for wrong in ("Bearer secreT", "Bearer ", "", "Basic ?", "secret", "")
            } == {401}
        assert {status(path, "") for path in ("/healthz", "/readyz", "/metrics")} == {200}
    assert "secret" not in server.log


def test_status_and_metrics(server):
    status = server.ask("/v1").json["stores"]["shop"]
    assert (status["live"], status["hold"]["reason"], status["last_error"]) == (
        "new",
        "wrong",
        None,
    )
    assert status["newest_event_age_seconds"] > status["age_seconds"] >= 0
    assert [v["state"] for v in status["versions"]] == [
        "unpublished",
        "withdrawn",
        "live",
        "previous",
    ]
    names = ("hits_total", "misses_total", "popular_fallbacks_total", "request_seconds_count")
    before = [server.metric(name) for name in names]
    server.ask("/v1/shop/lookup?key=popular&key=x&key=y"), server.ask("/v1/shop/recommendations/x")
    wait_for(
        lambda: (
            [server.metric(n) - was for n, was in zip(names, before, strict=True)] == [1, 2, 1, 2]
        )
    )
    families = {
        family.name
        for family in text_string_to_metric_families(server.ask("/metrics").body.decode())
    }
    assert {"nightkv_held", "nightkv_swaps", "nightkv_newest_event_age_seconds"} <= families


@pytest.mark.filterwarnings("ignore")
def test_the_description_fits_the_server(server):
    headers = {"Authorization": "Bearer secret"}
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json", headers=headers)
    wanted = (
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
        "response_headers_conformance",
    )
    schemathesis.checks.load_all_checks()
    checks, statuses = schemathesis.checks.CHECKS.get_by_names(wanted), set()
    for operation in (result.ok() for result in schema.get_all_operations()):

        @settings(max_examples=20)
        @given(case=operation.as_strategy(), store=st.sampled_from(["shop", "texts"]))
        def fits(case, store):
            if "store" in (case.path_parameters or {}):
                case.path_parameters["store"] = store
            statuses.add(case.call_and_validate(headers=headers, checks=checks).status_code)

        fits()
    assert {200, 404, 410} <= statuses


def test_the_defaults_give_no_list_of_customers(shared_root):
    client = create_app(shared_root).test_client()
    assert client.get("/v1/shop/scan").status_code == 403
    assert client.get("/v1/shop/keys/" + "k" * 21_000).status_code == 414
    assert client.get("/v1", headers={"Big": "x" * 40_000}).status_code == 431
    rebound = {"Host": "evil.example:8080", "User-Agent": "Mozilla/5.0"}
    assert client.get("/v1/shop/keys/popular", headers=rebound).status_code == 403
    assert (
        client.get("/v1/shop/keys/popular", headers=rebound | {"Host": "localhost"}).status_code
        == 200
    )
    assert client.get("/v1/texts/keys/a%2Fb", base_url="http://localhost/mounted").text == "value 0"
