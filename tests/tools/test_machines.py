"""Machines as they are in production: full, read-only, or watched by Prometheus."""

import os
import re
import subprocess
import sys

import pytest

from support import NIGHTKV, PROJECT, program, put
from support.logs import write_csv
from support.serving import serving


def with_own_mounts(script, folder):
    unshare = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.call([*unshare, "true"]):
        pytest.skip("this machine allows no mounts")
    environment = os.environ | {"PATH": f"{os.path.dirname(NIGHTKV)}:{os.environ['PATH']}"}
    command = [*unshare, "bash", "-exc", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_full_disk_prevents_no_rollback_prune_or_later_night(tmp_path):
    for n in range(3):
        write_csv(tmp_path / f"{n}.csv", [("k", n)], ("key", "value"))
    for n in range(12):
        write_csv(
            tmp_path / f"huge/{n}.csv",
            [(f"{n}-{k}", "v" * 99) for k in range(3_000)],
            ("key", "value"),
        )
    done = with_own_mounts(
        """
        mkdir disk; mount -t tmpfs -o size=3m none disk
        nightkv build load disk/shop 0.csv; nightkv build load disk/shop huge && false
        nightkv build load disk/shop 1.csv --version v1; nightkv build load disk/shop 2.csv
        fill() { cat /dev/zero >>disk/filler || true; }
        fill; nightkv build load disk/shop 0.csv && false
        fill; nightkv rollback disk/shop
        fill; nightkv prune disk/shop --keep-unpublished 0
        fill; nightkv resume disk/shop
        """,
        tmp_path,
    )
    assert "v1 is live. Withdrawn" in done.stdout and "Pruned" in done.stdout
    assert len(re.findall(r"No space left.*disk/shop.*To make room", done.stderr)) == 2


def test_a_python_without_memfd(store):
    put(store, {"k": "v"})
    code = "import os, sys; vars(os).pop('memfd_create', None); from nightkv.server import Reader"
    command = [sys.executable, "-c", f"{code}; print(Reader(sys.argv[1]).get('k'))", store.location]
    assert subprocess.check_output(command) == b"b'v'\n"


def test_the_alert_rules_fire_on_metrics_that_a_server_has(root, store):
    subprocess.run(
        [program("promtool"), "test", "rules", PROJECT / "tests/tools/alerts.yml"], check=True
    )
    rules = (PROJECT / "examples/nightly/alerts.yml").read_text()
    tested = (PROJECT / "tests/tools/alerts.yml").read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"Nightkv\w+", tested))
    put(store, {"k": "v"}, newest_event="2026-01-01T00:00:00Z")
    with serving(root) as server:
        server.ask("/v1/shop/keys/k")
        exposed = re.findall(r"(?m)^nightkv_\w+", server.ask("/metrics").body.decode())
    assert set(re.findall(r"nightkv_\w+", rules)) <= set(exposed)
