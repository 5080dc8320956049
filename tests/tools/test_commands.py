import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from support import NIGHTKV, PROJECT, contents, flip, nightkv, put, tables_of
from support.logs import shop_events, write_csv


@pytest.fixture
def shop(store):
    put(store, {"a": "1", "b": "2", "é/x": "3"}, "v1")
    put(store, {"b": "two", "c": "\x1b[2J", "é/x": "3"}, "v2")
    return store.location


def test_reading(shop):
    assert nightkv("get", shop, "b").stdout == "two"
    assert nightkv("get", shop, "a", "--version", "v1").stdout == "1"
    assert nightkv("get", shop, "a", status=1).stdout == ""
    assert json.loads(nightkv("dump", shop, "--prefix", "é").stdout) == {"key": "é/x", "value": "3"}
    listed = json.loads(nightkv("versions", shop, "--json").stdout)
    assert listed["live"] == "v2"
    assert [(v["name"], v["keys"], v["state"]) for v in listed["versions"]] == [
        ("v2", 3, "live"),
        ("v1", 3, "previous"),
    ]


def test_diff(shop):
    found = json.loads(nightkv("diff", shop, "--json").stdout)
    assert [found[kind] for kind in ("added", "removed", "changed", "same")] == [1, 1, 1, 1]
    assert found["samples"]["changed"] == [{"key": "b", "before": "2", "after": "two"}]
    assert "added 'a'" in (told := nightkv("diff", shop, "v2", "v1").stdout) and "\x1b" not in told


def test_diff_says_how_far_lists_moved(store):
    for name, lists in (("v1", ("ab", "cd")), ("v2", ("ax", "dc"))):
        pairs = {
            f"user/{n}": json.dumps([{"item": item} for item in items])
            for n, items in enumerate(lists)
        }
        put(store, pairs, name, value_type="json", job="recommend")
    moved = json.loads(nightkv("diff", store.location, "--json").stdout)["lists"]
    assert moved == {"users": 2, "overlap": 0.75, "same_first": 0.5}


def test_a_bad_night(shop, store, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", ["a1", "b2", "c3"], ("key", "value"))
    load = ["build", "load", shop, rows, "--value", "value", "--version", "v3"]
    assert "v1 is live" in nightkv("rollback", shop, "--reason", "wrong \x1b[2J").stdout
    assert "no good version" in nightkv("rollback", shop, status=1).stderr
    assert "on hold" in nightkv(*load, "--force", status=3).stderr
    nightkv("resume", shop)
    assert "v3 is live" in nightkv(*load).stdout
    assert "there is no new version" in nightkv(*load).stdout
    nightkv("hold", shop), nightkv("publish", shop, "v2")
    assert "wrong \\x1b[2J" in nightkv("history", shop).stdout
    assert nightkv("prune", shop, "--older-than", "0s", "--dry-run").stdout == "Would prune v1.\n"
    assert nightkv("prune", shop, "--keep", 1).stdout == "Pruned v1.\n"
    nightkv("verify", shop)
    flip(table := tables_of(store, "v3")[0])
    assert str(table) in nightkv("verify", shop, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("versions nowhere", 1, "there is no store"),
        ("get data/shop a --version v9", 1, "no version v9"),
        ("build top data/shop", 2, "Missing argument"),
        ("build top data/shop absent.csv", 1, "no input file"),
        ("build top data/shop x --memory lots", 2, "as in 2GB"),
        ("build top data/shop x --encoding klingon", 2, "unknown encoding"),
        ("build top data/shop x --version ../up", 1, "can't name a version"),
        ("build absent.py data/shop x", 1, "no job file"),
        ("build nothing data/shop x", 2, "No such command"),
        ("build load data/shop x --key a --key b", 2, "--key is given twice"),
        ("get data/shop a --version v1 --version v2", 2, "--version is given twice"),
        ("build recommend data/shop x --pin blend=0 --pin blend=1", 2, "sets blend twice"),
        ("build top data/shop x --sample 5", 2, "--sample has no effect"),
        ("build top data/shop x --peek 1 --version v", 2, "--version has no effect"),
        ("build top data/shop --like v1 --top 3", 2, "--top has no effect"),
        ("build top data/shop --like v1", 2, "not by top"),
        ("build top data/shop x --min-share 0.7", 2, "0.7% or 70%"),
        ("build top data/shop x --engine spark --workers 2", 2, "--workers has no effect"),
        ("evaluate x --test y --test-share 5", 2, "--test-share has no effect"),
        ("rollback data/shop --force", 2, "--force has no effect"),
        ("serve data --port 0 --poll 1", 2, "--poll has no effect"),
        ("serve data --port 0 --access-log-keys", 2, "--access-log-keys has no effect"),
        ("prune data/shop --older-than soon", 2, "as in 90d"),
    ],
)
def test_mistakes_get_a_message(shop, tmp_path, arguments, status, message):
    told = nightkv(*arguments.split(), status=status, cwd=tmp_path).stderr
    assert message in told and "Traceback" not in told


def test_the_nightly_example_runs(tmp_path, store):
    config = PROJECT / "examples/nightly/shop.toml"
    rows = [
        (user, "POSTAGE" if item == "i0" else item, *rest) for user, item, *rest in shop_events()
    ]
    command = [
        "build",
        "recommend",
        store.location,
        write_csv(tmp_path / "log.csv", rows),
        "--config",
        config,
    ]
    assert "--max-lag is 36 hours" in nightkv(*command, status=3).stderr
    nightkv(*command, "--max-lag", "9999w", "--top", 2)
    assert len(contents(store)["popular"]) == 2 and "item/POSTAGE" not in contents(store)
    assert store.snapshot().manifest.settings["parameters"]["event_weights"] == {
        "newsletter_click": 0.5
    }

    (tmp_path / "own.toml").write_text(
        'store = "data/own"\ninputs = "log.csv"\ntop = 1\nno_cache = true'
    )
    nightkv("build", "top", "--config", "own.toml", cwd=tmp_path)
    assert len(contents(tmp_path / "data/own")["top"]) == 1
    assert "'since'" in nightkv("build", "top", "--config", config, status=2).stderr


def test_a_closed_pipe_ends_a_dump_quietly(store):
    put(store, dict.fromkeys(map(str, range(50_000)), "v"))
    piped = subprocess.run(
        f"{NIGHTKV} dump {store.location} | head -1", shell=True, capture_output=True
    )
    assert (piped.stdout, piped.stderr) == (b'{"key":"0","value":"v"}\n', b"")


def test_bars_on_a_terminal_and_lines_elsewhere(tmp_path, store):
    command = ["build", "top", store.location, str(write_csv(tmp_path / "log.csv", shop_events()))]
    assert "read: 1 task in" in nightkv(*command).stderr
    ours, theirs = pty.openpty()
    shown = b""
    with (
        subprocess.Popen([NIGHTKV, *command], stderr=theirs, env=os.environ | {"TERM": "xterm"}),
        suppress(OSError),
    ):
        os.close(theirs)
        while part := os.read(ours, 4096):
            shown += part
    os.close(ours)
    assert "━".encode() in shown and b"1/1" in shown


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("obstore", "versions s3://bucket/shop", "s3"),
        ("pyspark", "build top data/shop x --engine spark", "spark"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, module, command, extra):
    code = f"import sys; sys.modules['{module}'] = None; from nightkv.tools.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *command.split()], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 1 and f"[{extra}]" in done.stderr


def test_json_is_given_on_failure_too(tmp_path):
    for number in "12":
        (rows := tmp_path / "rows.csv").write_text(f"key,value\na,{number}\n")
        nightkv("build", "load", store := tmp_path / "store", rows, "--version", number)
    assert json.loads(nightkv("verify", store, "--json").stdout) == {
        "sound": ["1", "2"],
        "damaged": [],
    }
    assert json.loads(nightkv("rollback", store, "--json").stdout)["live"] == "1"
    for status, *arguments in ((1, "rollback", store), (2, "build", "load", store, "--workers=0")):
        failed = nightkv(*arguments, "--json", status=status)
        assert json.loads(failed.stdout)["error"] in failed.stderr
