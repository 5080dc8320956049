"""After `forget`, no file of the store has the ID, whatever happens next."""

import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from nightkv.builder import BuildOptions, Job, Load, Recommend, Top, forget, rebuild
from nightkv.store import NightkvError, RefusedError, Store
from nightkv.store.releases.commands import hold, publish, rollback
from nightkv.store.releases.copying import copy_store
from support import NIGHTKV, contents, flip, nightkv, put, tables_of, traces, wait_for
from support.logs import night, shop_events, write_csv
from support.serving import serving

ID = "erase-me-7f3a"
ROWS = [*shop_events(), *[(ID, f"i{n % 9}", "view", 1_768_000_000) for n in range(900)]]
ROWS += [("u1", "i1", "view", ID)]  # out of order, so that the report quotes it


class Visits(Job):
    cache = True

    def map(self, record):
        yield record["user_id"], 1

    def reduce(self, key, values):
        yield key, sum(values)


JOBS = {
    "recommend": lambda n: Recommend(tune=False, top=3 + n),
    "top": lambda n: Top(key="user_id", top=1 + n),
    "load": lambda n: Load(key="user_id", value="user_id"),
    "own": lambda n: Visits(),
}


@pytest.mark.parametrize("name", JOBS)
def test_no_trace_after_a_rollback_a_rebuild_and_a_copy(tmp_path, root, store, name):
    def build(n, **options):
        rows = [*ROWS, (f"new{n}", "i1", "view", 1_769_000_000)]
        options = BuildOptions(f"v{n}", compress=n == 2, **options)
        return night(JOBS[name](n), store, write_csv(tmp_path / "log.csv", rows), options)

    build(0), build(1), build(2), build(3), rollback(store), build(4)
    copy_store(store, copy := Store(root / "copy"))
    before, key = store.state(), f"user/{ID}" if name == "recommend" else ID
    held = {version: contents(store, version) for version in before.versions}
    assert traces(ID, store.location)

    told = nightkv("forget", store.location, ID, "nobody").stdout
    after = store.state()
    assert "1 not found" in told and not traces(ID, store.location)
    assert after.hold == before.hold and after.published == ["v2.f1", "v1.f1", "v0.f1"]
    for version, kept in before.versions.items():
        assert after.state_of(f"{version}.f1") == before.state_of(version)
        assert after.versions[f"{version}.f1"].created == kept.created
        assert contents(store, version) == {k: v for k, v in held[version].items() if k != key}
        manifest = store.verify(f"{version}.f1")
        assert sum(part.keys for part in manifest.parts.values()) == manifest.keys
    assert rollback(store, "v0").live == "v0.f1" and publish(store, "v1")
    with pytest.raises(RefusedError, match="nightkv forget"):
        rebuild(store, "v1")
    nightkv("resume", store.location)
    assert build(5).status == "published" and not traces(ID, store.location)

    copy_store(store, copy)
    night(JOBS[name](6), copy, tmp_path / "log.csv")
    assert not traces(ID, copy.location)
    nightkv("forget", store.location, "--from", "-", "--undo", input=f"{ID}\r\n")
    build(7)
    assert key in contents(store)


KILLED = """
import itertools, os, sys
from nightkv.builder import forget
taken, last = itertools.count(), int(sys.argv[3])
def fatal(call):
    return lambda *a, **k: os.kill(os.getpid(), 9) if next(taken) == last else call(*a, **k)
os.link, os.unlink, os.rmdir = map(fatal, (os.link, os.unlink, os.rmdir))
forget(sys.argv[1], [sys.argv[2]])
"""


def test_a_kill_at_every_step_is_finished_by_a_rerun(tmp_path, root):
    log = write_csv(tmp_path / "log.csv", ROWS)
    for n in range(2):
        night(Top(key="user_id", top=1 + n), root / "built", log, BuildOptions(f"v{n}"))
    for steps in count():
        store = Store(shutil.copytree(root / "built", root / f"s{steps}"))
        others = {key: value for key, value in contents(store).items() if key != ID}
        status = subprocess.call([sys.executable, "-c", KILLED, store.location, ID, str(steps)])
        assert status in (0, -9) and contents(store).items() >= others.items()
        if steps % 2 and store.state().behind:
            assert publish(store, "v0") and ID not in contents(store) and not store.state().behind
        forget(store, [ID])
        assert not traces(ID, store.location) and contents(store, "v1") == others
        assert len(store.state().published) == len(list(root.glob(f"s{steps}/versions/*"))) == 2
        if status == 0:
            break
    assert steps > 20


def test_a_running_build_starts_again_without_the_id(tmp_path, store):
    log = write_csv(tmp_path / "log.csv", ROWS)
    night(Visits(), store, log)
    (tmp_path / "job.py").write_text(f"""
import os, time
from nightkv.builder import Job
class J(Job):
    cache = True
    def map(self, record):
        yield record["user_id"], 2
    def reduce(self, key, values):
        while not os.path.exists("{tmp_path}/go"):
            os.makedirs("{tmp_path}/stalled", exist_ok=True)
            time.sleep(0.01)
        yield key, sum(values)
""")
    command = [NIGHTKV, "build", tmp_path / "job.py", store.location, log, "--version", "v2"]
    with subprocess.Popen(command) as running:
        wait_for((tmp_path / "stalled").exists)
        erase = [NIGHTKV, "forget", store.location, ID]
        with subprocess.Popen(erase, stderr=subprocess.PIPE, text=True) as forgetting:
            told = forgetting.stderr.readline()
            is_served = ID in contents(store)
            (tmp_path / "go").touch()
        assert f"Waiting for process {running.pid}" in told and not is_served
        assert forgetting.returncode == 0
    assert (running.returncode, store.live(), traces(ID, store.location)) == (0, "v2", [])


def test_a_work_dir_untouched_tables_and_damaged_versions(tmp_path, store):
    options = BuildOptions("v0", work_dir=str(tmp_path / "work"))
    night(Top(key="user_id"), store, write_csv(tmp_path / "log.csv", ROWS), options)
    pairs = {str(n): "v" for n in range(99)} | {ID: "v"}
    put(store, pairs | {"1": "w"}, "v1"), put(store, pairs, "v2", shards=4), hold(store)
    flip(tables_of(store, "v1")[0])
    before = store.manifest("v2").tables
    told = nightkv("forget", store.location, ID).stdout
    assert "Deleted v1" in told and not traces(ID, store.location, tmp_path / "work")
    assert len(set(before) & set(store.snapshot().manifest.tables)) == 3
    flip(tables_of(store, "v2.f1")[0])
    with pytest.raises(NightkvError, match="the live version may still hold"):
        forget(store, ["7"])


def test_an_id_that_was_saved_as_a_float(tmp_path, store):
    log = write_csv(
        tmp_path / "log.csv", [*shop_events(), ("17850.0", "i1", "view", 1_768_000_000)]
    )
    night(Recommend(tune=False), store, log)
    assert forget(store, ["17850"]).found == {b"17850"}


def test_a_server_fails_no_request_meanwhile(root, store):
    put(store, {ID: "v", "k": "v"}, "v1")
    with serving(root) as server, subprocess.Popen([NIGHTKV, "forget", store.location, ID]) as run:
        while run.poll() is None or server.status()["live"] == "v1":
            assert server.ask("/v1/shop/keys/k").body == b"v"
        assert server.ask(f"/v1/shop/keys/{ID}?version=v1").status == 404
        assert server.status()["last_error"] is None
    assert not list(Path(store.location).glob("versions/v1"))


def test_a_withdrawn_night_stays_out(tmp_path, store):
    logs = [write_csv(tmp_path / f"{n}.csv", ROWS[n::2]) for n in range(2)]
    night(Recommend(tune=False), store, logs[0]), night(Recommend(tune=False), store, logs)
    rollback(store, hold=False)
    assert forget(store, [ID]).found == {ID.encode()}
    assert "which was withdrawn" in night(Recommend(tune=False), store, logs).objections[0]


def test_what_a_job_reports_of_an_id_goes_too(tmp_path, store):
    class Tells(Job):
        def map(self, record):
            self.skip(f"bad {record['user_id']}"), self.count(f"seen: {record['user_id']}")
            yield "k", 1

    log = write_csv(tmp_path / "log.csv", ROWS)
    night(Tells(), store, log, BuildOptions("v1", work_dir=str(tmp_path / "work")))
    forget(store, [ID])
    night(Tells(), store, log, BuildOptions("v2"))
    assert len(store.state().versions) == 2 and not traces(ID, store.location)
