"""A fleet's settings: a token for each caller, a part of a root, and waiting for a release."""

import json

import pytest

from nightkv.store import Store
from support import flip, nightkv, put, tables_of, wait_for
from support.resp import Line
from support.serving import serving

TOKENS = """
[web]
token = "w"
stores = ["shop*"]

[risk]
token = ["r", "r2"]
stores = "fraud"
"""


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def tokens(root, tmp_path):
    for name in ("shop", "fraud"):
        put(root / name, {"k": name}, "v1")
    (file := tmp_path / "tokens.toml").write_text(TOKENS, "utf-8-sig")
    return file


def test_a_caller_sees_nothing_of_other_stores(root, tokens, tmp_path):
    options = "--tokens", tokens, "--redis-port", 0, "--access-log", (log := tmp_path / "log")
    with serving(root, *options) as server, server.connect() as kept:
        assert server.ask("/v1/fraud/keys/k", headers=bearing("r2")).body == b"fraud"

        def ask(path):
            return server.ask(path, headers=bearing("w"), connection=kept)

        for path in ("/v1/%s/keys/k", "/v1/%s/nonsense", "/v1/%s", "/v1/%s/lookup?key=k"):
            assert ask("/v1/shop/keys/k").body == b"shop"  # so its headers are known
            theirs, absent = ask(path % "fraud"), ask(path % "other")
            assert (theirs.status, theirs.body) == (404, absent.body.replace(b"other", b"fraud"))
        for path in ("/", "/?store=fraud&key=k", "/v1", "/metrics"):
            assert b"fraud" not in ask(path).body
        assert b"shop" in ask("/metrics").body
        assert [server.ask(path).status for path in ("/metrics", "/readyz")] == [401, 200]
        with Line(server.redis_port) as line:
            line.ask("AUTH", "web", "w")
            assert (line.ask("GET", "fraud:k"), line.ask("DBSIZE")) == (
                ("-", b"NOSTORE"),
                (":", b"1"),
            )
            assert b"fraud" not in line.ask("INFO")[1]
    assert [json.loads(each)["caller"] for each in log.read_text().splitlines()[:2]] == [
        "risk",
        "web",
    ]


def test_metrics_tell_of_callers_connections_and_bytes(root, tokens):
    options = "--tokens", tokens, "--redis-port", 0, "--workers", 2
    with serving(root, *options) as server, Line(server.redis_port) as line:

        def metrics():
            lines = server.ask("/metrics", headers=bearing("w")).body.decode().splitlines()
            return dict(line.removeprefix("nightkv_").rsplit(" ", 1) for line in lines)

        assert (line.ask("AUTH", "r"), line.ask("GET", "fraud:k")[1]) == (("+", b"OK"), b"fraud")
        for _ in range(3):
            assert server.ask("/v1/shop/keys/k", headers=bearing("w")).body == b"shop"
        by_web = 'caller_requests_total{caller="web",store="shop"}'
        wait_for(lambda: metrics().get(by_web) == "3.0")
        wait_for(lambda: metrics()['connections{protocol="redis"}'] == "1.0")
        found = metrics()
        assert not [name for name in found if "risk" in name]
        assert (
            float(found['version_bytes{store="shop"}']) == Store(root / "shop").manifest("v1").size
        )
        assert 'request_seconds_bucket{le="0.005",route="keys",store="shop"}' in found
        for worker in server.workers:
            worker.kill()
        wait_for(lambda: metrics()['connections{protocol="redis"}'] == "0.0")


def test_tokens_change_under_open_connections(root, tokens):
    with (
        serving(root, "--tokens", tokens, "--redis-port", 0) as server,
        server.connect() as kept,
        Line(server.redis_port) as line,
    ):

        def status(token, store="shop"):
            return server.ask(f"/v1/{store}/keys/k", headers=bearing(token), connection=kept).status

        line.ask("AUTH", "w")
        tokens.write_text("[web")
        wait_for(lambda: "its last good content holds" in server.log)
        server.token = "w"
        wait_for(lambda: server.metric("token_error"))
        assert "malformed" in server.ask("/v1").json["token_error"]
        assert b"tokens is malformed" in server.ask("/").body
        assert (status("w"), status("w", "fraud")) == (200, 404)
        tokens.write_text(TOKENS.replace('["shop*"]', '["*"]'))
        wait_for(lambda: status("w", "fraud") == 200)
        assert line.ask("GET", "fraud:k") == ("$", b"fraud")
        tokens.write_text(TOKENS.replace('"w"', '"new"'))
        assert wait_for(lambda: {200: None}.get(found := status("w"), found)) == 401
        assert (status("new"), line.rest()) == (200, b"")


def test_a_token_that_comes_back_works_on_a_kept_connection(root, tokens):
    with serving(root, "--tokens", tokens) as server, server.connect() as kept:
        server.token = "w"
        assert server.ask("/v1/shop/keys/k", connection=kept).status == 200
        for text, status in ((TOKENS.replace('token = "w"', '# token = "w"'), 401), (TOKENS, 200)):
            tokens.write_text(text)
            wait_for(lambda status=status: server.ask("/v1").status == status)
            assert server.ask("/v1/shop/keys/k", connection=kept).status == status


def test_a_file_that_is_gone_or_names_nobody_lets_nobody_in(root, tokens, tmp_path):
    (single := tmp_path / "token").write_text("s")

    def statuses():
        return [server.ask("/v1", headers=bearing(token)).status for token in "ws"]

    with serving(root, "--tokens", tokens, "--token-file", single) as server:
        tokens.write_text("# nobody")
        single.unlink()
        wait_for(lambda: statuses() == [401, 401])
        assert "lets nobody in" in server.log
        single.write_text("s")
        wait_for(lambda: statuses() == [401, 200])


def test_a_token_file_is_read_again(root, tokens):
    tokens.write_text("old\n")
    with serving(root, "--token-file", tokens) as server:
        tokens.write_text("new\n")
        wait_for(lambda: server.ask("/v1", headers=bearing("new")).status == 200)
        assert server.ask("/v1", headers=bearing("old")).status == 401


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "names no caller"),
        ('[web]\ntoken = "w"', "stores"),
        ('[web]\ntoken = ""\nstores = []', "names no caller"),
        (TOKENS.replace('"r2"', '"w"'), "another caller's"),
    ],
)
def test_a_bad_file_of_tokens_stops_the_start(root, tokens, text, fault):
    tokens.write_text(text)
    assert fault in nightkv("serve", root, "--port", 0, "--tokens", tokens, status=1).stderr


def test_a_config_file_chooses_the_stores(root, tokens, tmp_path):
    (config := tmp_path / "serve.toml").write_text('stores = ["sh*"]\nallow-scan = true')
    with serving(root, "--config", config) as server:
        assert list(server.ask("/v1").json["stores"]) == ["shop"]
        assert [server.ask(f"/v1/{name}/scan").status for name in ("shop", "fraud")] == [200, 404]


@pytest.mark.parametrize("door", ["fast", "flask"])
def test_a_replica_that_is_behind_says_so(root, store, door):
    put(store, {"k": "v"})
    with serving(root, door=door) as server, server.connect() as kept:
        release = int(server.ask("/v1/shop/keys/k").headers["Nightkv-Release"])
        for least, status in ((release, 200), (release, 200), (release + 1, 503), ("x", 400)):
            headers = {"Nightkv-Min-Release": str(least)}
            assert server.ask("/v1/shop/keys/k", headers=headers, connection=kept).status == status


def test_wait_returns_once_every_server_has_swapped(root, tokens, tmp_path):
    store, behind = Store(root / "shop"), tmp_path / "behind"
    nightkv("copy", store.location, behind / "shop")
    put(store, {"k": "new"}, "v2")
    with serving(root, token="t") as first, serving(behind, token="t") as second:
        wait = "wait", store.location, "--server", first.url, second.url
        token = {"NIGHTKV_TOKEN": "t"}
        assert "401" in nightkv(*wait, status=1).stderr
        told = nightkv(*wait, "--timeout", "1s", env=token, status=1).stderr
        assert f"{second.url}: it serves v1" in told and first.url not in told
        nightkv("copy", store.location, behind / "shop")
        assert nightkv(*wait, env=token).stdout == "v2 is served by all 2 servers.\n"
        flip(tables_of(store, "v2")[0])
        first.wait_until_serving("v1")
        assert "failed its check" in nightkv(*wait, "--timeout", "1s", env=token, status=1).stderr


@pytest.mark.parametrize("door", ["fast", "flask"])
def test_fields(root, store, door):
    put(
        store,
        {"a": '{"p": 1.10, "q": null, "é": 123456789012345678901234}', "b": "[]"},
        value_type="json",
    )
    with serving(root, door=door) as server:
        narrowed = server.ask("/v1/shop/keys/a?fields=%C3%A9,p,none").body
        assert narrowed.decode() == '{"é":123456789012345678901234,"p":1.10}'
        many = server.ask("/v1/shop/lookup?fields=q", "POST", {"keys": ["a", "c"]})
        assert many.json["values"] == [{"q": None}, None]
        paths = ("b?fields=p", "a?fields=", "c?fields=p")
        assert [server.ask(f"/v1/shop/keys/{path}").status for path in paths] == [400, 400, 404]
