"""Whole builds, as real processes."""

import gc
import json
import os
import random
import resource
import signal
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import lmdb
import polars as pl
import psutil
import pyarrow
import pytest

from nightkv.builder import (
    BuildOptions,
    InputError,
    Job,
    JobError,
    Load,
    Recommend,
    Top,
    build,
    publish_frame,
    run_in_memory,
)
from nightkv.builder.job_file import load_job
from nightkv.builder.output import tables
from nightkv.builder.runtime import sorting
from nightkv.store import NightkvError, Store, machine
from support import NIGHTKV, PROJECT, contents, flip, nightkv, put, wait_for
from support.logs import follow, night, run, shop_events, write_csv

WORD_COUNT = PROJECT / "examples/word_count.py"


@pytest.fixture
def days(tmp_path):
    rows = shop_events(users=1_500)
    return [write_csv(tmp_path / f"logs/{day}.csv", rows[day::4]) for day in range(4)]


def built(*arguments, **options):
    return json.loads(nightkv("build", *arguments, "--json", **options).stdout)


def fingerprint(store):
    return Store(store).snapshot().manifest.fingerprint


def job_file(tmp_path, body):
    (tmp_path / "job.py").write_text(
        f"import os, time\nfrom nightkv.builder import Job\nclass J(Job):\n{body}"
    )
    return tmp_path / "job.py"


def peak_memory(*arguments):
    """The most anonymous memory that a build's processes had at once, and what it printed."""
    peak = 0
    with psutil.Popen([NIGHTKV, "build", *arguments], stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]  # slow, so ten looks use it
                for _ in range(10):
                    uses = [member.memory_info() for member in family]
                    peak = max(peak, sum(use.rss - use.shared for use in uses))
                    time.sleep(0.005)
        assert process.returncode == 0 and peak
        return peak, process.stdout.read()


def leftovers(store):
    return [*Path(store.location).glob(".work/scratch-*"), *Path(store.location).rglob("*.tmp")]


@pytest.mark.parametrize("job", [["recommend"], ["top", "--key", "user_id", "--compress", "zstd"]])
def test_tables_depend_on_inputs_and_settings_alone(root, days, job):
    name, *options = job
    plain_processor = {"NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}
    built(name, root / "a", *days[:3], *options)
    warm = built(name, root / "a", *days, *options, env={"TZ": "Asia/Kathmandu"})
    built(
        name,
        root / "b",
        *days,
        *options,
        "--workers",
        1,
        "--memory",
        "512MB",
        env={"TZ": "America/Adak"},
    )
    built(name, root / "c", *days, *options, "--no-cache", env={"TZ": "UTC"} | plain_processor)
    assert (warm["report"]["read_tasks_reused"], warm["report"]["read_tasks"]) == (3, 4)
    assert len({fingerprint(root / store) for store in "abc"}) == 1


def test_the_ledger_goes_by_content_and_survives_damage(store, days):
    def reused(*inputs, key="user_id"):
        outcome = build(Top(key=key), store, inputs, BuildOptions(force=True))
        assert contents(store) == run(Top(key=key), inputs)
        return outcome.manifest.report["read_tasks_reused"]

    def entries():
        return list(Path(store.location, ".work/ledger").glob("2-*"))

    assert reused(*days) == 0
    before = days[0].stat()
    days[0].write_text(days[0].read_text().replace("u1,", "u2,"))
    os.utime(days[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reused(days[0], days[1].rename(days[1].with_name("renamed.csv")), days[2]) == 2
    assert len(entries()) == 3
    for entry in entries():
        flip(entry, 500)
    assert reused(days[2]) == 0
    assert reused(days[2], key="event") == 0
    Path(store.location, ".work/ledger/data.mdb").write_bytes(b"junk" * 5000)
    assert reused(days[2], key="event") == 0


def test_a_users_job_is_cached_only_if_it_opts_in_and_until_it_changes(tmp_path, store, days):
    def reused(cache, word="a", *options):
        body = f"  cache = {cache}\n  n = 1\n  def map(self, record):\n    yield '{word}', self.n\n"
        report = built(job_file(tmp_path, body), store.location, days[0], *options)["report"]
        return report["read_tasks_reused"], contents(store)

    assert [reused(False), reused(False), reused(True)] == [(0, {"a": 1})] * 3
    assert reused(True) == (1, {"a": 1})
    assert reused(True, "b") == (0, {"b": 1})
    assert reused(True, "b", "--param", "n=2") == (0, {"b": 2})


def test_a_job_may_use_lazy_imports_and_frozen_dicts(tmp_path, store, days):
    (job := tmp_path / "job.py").write_text("""
lazy import statistics
lazy from beside import word
from nightkv.builder import Job

class Words(Job):
    cache = True
    weights = frozendict(a=2)

    def map(self, record):
        yield word(), frozendict(weight=statistics.mean(self.weights.values()))

    def reduce(self, key, values):
        yield key, next(values)
""")

    def reused(word):
        (tmp_path / "beside.py").write_text(f"def word(): return {word!r}")
        report = built(job, store.location, days[0], "--force")["report"]
        assert contents(store) == {word: {"weight": 2}}
        return report["read_tasks_reused"]

    assert [reused("a"), reused("a"), reused("other")] == [0, 1, 0]
    assert "match" in nightkv("build", job, store.location, "--like", store.live()).stdout


def test_a_job_may_use_aliases_sentinels_and_deferred_annotations(tmp_path, store, days):
    (job := tmp_path / "job.py").write_text("""
from dataclasses import dataclass
from typing import TYPE_CHECKING
import msgspec
from nightkv.builder import Job
if TYPE_CHECKING:
    from not_installed import Record

type Tree = list[Tree] | float
type Matrix = list[list[float]]
MISSING = sentinel("MISSING")

@dataclass
class Early:
    tree: Tree
    later: Later | None = None

class Later: ...

def absent(record: Record, default=MISSING) -> Record:
    return record.get("no such column", default) is MISSING

class New(Job):
    cache = True

    def map(self, record):
        yield "k", [repr(Early(msgspec.json.decode("[[1]]", type=Matrix)).tree), absent(record)]

    def reduce(self, key, values):
        yield key, next(values)
""")
    reused = [built(job, store.location, days[0])["report"]["read_tasks_reused"] for _ in "12"]
    assert (contents(store), reused) == ({"k": ["[[1.0]]", True]}, [0, 1])


def test_a_job_in_a_script_may_use_lazy_imports(tmp_path, store, days):
    (tmp_path / "helper.py").write_text("lazy import not_installed\nKEY = 'k'")
    (script := tmp_path / "script.py").write_text(f"""
lazy from statistics import mean
import helper
from nightkv.builder import Job, build

class Mean(Job):
    cache = True

    def map(self, record):
        yield helper.KEY, mean([1, 3])

    def reduce(self, key, values):
        yield key, mean(values)

build(Mean(), {store.location!r}, {str(days[0])!r})
""")
    subprocess.run([sys.executable, script], check=True)
    assert contents(store) == {"k": 2}


def test_a_task_whose_worker_dies_is_retried_and_counted_once(tmp_path, store):
    (tmp_path / "in.txt").write_text("a\n" * 1000 + "last\n")
    body = f"""
  def map(self, record):
    self.count("lines")
    yield record["line"], 1
    if record["line"] == "last" and not os.path.exists("{tmp_path}/died"):
      os.mkdir("{tmp_path}/died")
      os.kill(os.getpid(), 9)
  def reduce(self, key, values):
    yield key, sum(values)
"""
    assert built(job_file(tmp_path, body), store.location, tmp_path / "in.txt")["counters"] == {
        "lines": 1001
    }
    assert contents(store) == {"a": 1000, "last": 1}
    fatal = job_file(tmp_path, "  def map(self, record):\n    os._exit(7)\n")
    assert (
        "3 workers died"
        in nightkv("build", fatal, store.location, tmp_path / "in.txt", status=1).stderr
    )


def test_a_users_exception_is_told_once_with_their_code_file_and_record(tmp_path, store, days):
    job = job_file(tmp_path, "  def map(self, record):\n    yield 'k', int(record['item_id'])\n")
    told = nightkv("build", job, store.location, days[0].parent, status=1).stderr
    assert told.count("Traceback") == told.count("ValueError") == 1
    for part in (f'{job}", line 5', "int(record['item_id'])", "logs/", "The record at line 2: {"):
        assert part in told
    assert "builder/" not in told


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_build_leaves_the_store_and_resumes(tmp_path, store, days, ending):
    put(store, {"k": "old"}, "old")
    body = f"""
  cache = True
  def map(self, record):
    while record["event"] == "stall" and not os.path.exists("{tmp_path}/go"):
      os.makedirs("{tmp_path}/stalled", exist_ok=True)
      time.sleep(0.01)
    yield "k", 1
"""
    write_csv(days[2], [("u", "i", "stall", 0)])
    arguments = [
        job_file(tmp_path, body),
        store.location,
        *days,
        "--version",
        "new",
        "--workers",
        "1",
        "--force",
    ]
    with subprocess.Popen(
        [NIGHTKV, "build", *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_for((tmp_path / "stalled").exists)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode and not psutil.wait_procs(workers, timeout=20)[1]
    assert contents(store) == {"k": "old"}
    assert ending == signal.SIGKILL or not (leftovers(store) or store.state().building)
    (tmp_path / "go").touch()
    assert built(*arguments)["report"]["read_tasks_reused"] >= 1
    assert (store.live(), leftovers(store)) == ("new", [])


def test_a_full_disk_leaves_the_store_as_it_was(tmp_path, store):
    put(store, {"k": "old"}, "old")
    for part in range(8):
        write_csv(
            tmp_path / f"in/{part}.csv",
            [(f"{part}-{n}", "v" * 90) for n in range(2_000)],
            ("key", "value"),
        )
    for room in (100_000, 1_000_000):  # too little for scratch files; too little for the table

        def limit(room=room):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        told = nightkv(
            "build", "load", store.location, tmp_path / "in", status=1, preexec_fn=limit
        ).stderr
        assert "File too large" in told and "Traceback" not in told
        assert (os.listdir(Path(store.location, "versions")), leftovers(store)) == (["old"], [])


def test_more_data_than_memory_with_half_of_it_on_one_key(tmp_path, store):
    number = pl.int_range(6_000_000)
    key = pl.when(number % 2 == 0).then(pl.lit("hot")).otherwise((number % 1000).cast(pl.String))
    pl.select(key=key, item=pl.format("an-item-with-a-long-name-{}", number // 4)).write_csv(
        tmp_path / "in.csv"
    )
    command = ["top", store.location, tmp_path / "in.csv", "--key", "key", "--memory"]
    peak, told = peak_memory(*command, "480MB")
    assert 50e6 < peak < 480e6 and "worst skew  the key 'hot'" in told
    assert contents(store)["hot"][1] == {"item": "an-item-with-a-long-name-1", "count": 2}
    assert "needs --memory" in nightkv("build", *command, "100MB", status=1).stderr


def test_load_keeps_keys_and_values_exact(tmp_path):
    rows = [("17850.0", "007", ""), ("17850", " a ", "1e3"), ("17850", " a ", "1e3"), ("", "x", "")]
    path = write_csv(tmp_path / "in.csv", rows, ("ID", "a", "b"))
    assert run(Load(key="id", value="a"), path) == {"17850.0": "007", "17850": " a "}
    whole = run(Load(key="id"), path)
    assert whole == {"17850.0": {"a": "007", "b": ""}, "17850": {"a": " a ", "b": "1e3"}}
    assert whole.files[0].skipped == {"no key": 1}
    with pytest.raises(InputError, match="the key 'k' has two different values"):
        run(Load(), [write_csv(tmp_path / f"{n}.csv", [("k", n)], ("key", "v")) for n in range(2)])
    with pytest.raises(JobError, match=r"value of '17850\.0' is not JSON"):
        run(Load("json", key="id", value="a"), path)


@pytest.mark.parametrize(
    ("value_type", "values"),
    [
        ("json", [b'{"a": [1.50, 123456789012345678901234567890]}', b'"text"', b"null"]),
        ("text", ['é\n"\0'.encode(), b"", b"null"]),
        ("bytes", [random.Random(1).randbytes(99), b"", b"\xff"]),
    ],
)
def test_a_dump_or_a_store_loads_back_whole(root, store, value_type, values):
    put(
        store,
        dict(zip([b"a\n", b"1.0", b"\xff\x00"], values, strict=True)),
        "v1",
        value_type=value_type,
    )
    dump = nightkv("dump", store.location, text=False).stdout
    options = ("--key", "key", "--value", "value")
    nightkv(
        "build",
        "load",
        root / "piped",
        "-",
        *options,
        "--value-type",
        value_type,
        input=dump,
        text=False,
    )
    nightkv("build", "load", root / "direct", f"{store.location}@v1", *options)
    assert (
        fingerprint(root / "piped") == fingerprint(root / "direct") == fingerprint(store.location)
    )


def test_a_store_and_an_lmdb_database_as_input(tmp_path, root, store):
    with lmdb.open(str(tmp_path / "db")) as database, database.begin(write=True) as transaction:
        transaction.put(b"k\xff", b"\x00v")
    (tmp_path / "db/lock.mdb").unlink()
    build(Load(value="value"), store, tmp_path / "db")
    assert list(store.snapshot().scan()) == [(b"k\xff", b"\x00v")]
    assert os.listdir(tmp_path / "db") == ["data.mdb"]

    nightkv("build", WORD_COUNT, root / "words", "-", input="b a\nb\n")
    doubles = job_file(
        tmp_path, "  def map(self, record):\n    yield record['key'], 2 * record['value']\n"
    )
    nightkv("build", doubles, root / "doubled", root / "words")
    assert contents(root / "doubled") == {"a": 2, "b": 4}


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pyarrow.table, "pandas"])
def test_publishing_a_frame_goes_through_the_gates(store, kind):
    def frame(rows):
        columns = {"id": list(range(rows)), "tags": [["a"]] * rows, "raw": [b"\xff"] * rows}
        return pyarrow.table(columns).to_pandas() if kind == "pandas" else kind(columns)

    assert publish_frame(frame(3), store, key="id").status == "published"
    assert contents(store)["2"] == {"tags": ["a"], "raw": "/w=="}
    objections = publish_frame(frame(1), store, key="id", value="raw").objections
    assert [objection[:18] for objection in objections] == [
        "it has 1 keys, 33%",
        "it has 1 used rows",
        "its values are byt",
    ]


def test_rebuilding_a_past_night(store, days):
    built(
        "recommend",
        store.location,
        *days[:3],
        "--version",
        "v1",
        "--top",
        3,
        "--pin",
        "half_life=2d",
    )
    built("recommend", store.location, *days, "--version", "v2")
    assert (
        "match those of v1" in nightkv("build", "recommend", store.location, "--like", "v1").stdout
    )
    assert list(store.state().versions) == ["v1", "v2"]
    days[0].write_text(days[0].read_text() + "u,i,view,5\n")
    assert (
        "0.csv has changed"
        in nightkv("build", "recommend", store.location, "--like", "v1", status=1).stderr
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("  def reducer(self, k, v): pass", "J.reducer is never called: name it reduce"),
        ("  def reduce(self, k, v): pass\n  def combiner(self, k, v): pass", "name it combine"),
        ("  def reducer_final(self): pass", "is never called"),
        ("  def combine(self, k, v): pass", "needs a reduce"),
    ],
)
def test_a_step_that_would_never_run_is_refused(tmp_path, body, message):
    job = load_job(str(job_file(tmp_path, f"  def map(self, r): yield 'k', 1\n{body}")), {})
    with pytest.raises(JobError, match=message):
        run_in_memory(job, [{"a": 1}])


def test_what_run_counts_is_reported_and_kept_frames_outlive_their_dataset():
    class Counting(Job):
        def run(self, flow):
            frames = flow.read().keep().frames()
            gc.collect()
            self.count("rows", sum(map(len, frames)))
            return flow.read()

    assert run_in_memory(Counting(), [{"key": "a", "value": 1}]).counters == {"rows": 1}


@pytest.mark.parametrize(
    "job", [Recommend(tune=False), Top(key="user_id"), Load(key="user_id", value="user_id")]
)
def test_an_overlong_id_is_a_malformed_row(tmp_path, job):
    rows = shop_events()
    result = run(job, write_csv(tmp_path / "log.csv", [*rows, ("u" * 5_000, "i1", "view", 0)]))
    assert result == run(job, write_csv(tmp_path / "clean.csv", rows))
    (fault,) = result.report["malformed"]
    assert f"log.csv, line {len(rows) + 2}: 'user_id' has 5,000 bytes" in fault


def test_lists_of_floats_as_bytes(tmp_path):
    frame = pl.DataFrame({"key": ["a", "b"], "value": [[1.0, -2.5], []], "other": [["x"], []]})
    frame.write_parquet(tmp_path / "in.parquet"), frame.write_ndjson(tmp_path / "in.jsonl")
    for file in tmp_path.iterdir():
        assert run(Load("bytes", value="value"), file) == {
            "a": struct.pack("<2f", 1, -2.5),
            "b": b"",
        }
        with pytest.raises(NightkvError, match="bytes"):
            run(Load("bytes", value="other"), file)
    with pytest.raises(InputError, match="does not choose"):
        run(Load(), tmp_path / "in.parquet", columns=("key", "value"))
    idle = run(Load(), tmp_path / "in.parquet", separator=";", date_order="dmy").flow.runner.inputs
    assert idle.report()["without effect"] == ["--separator", "--date-order"]


def test_a_store_within_the_inputs_hides_no_log(root, days):
    put(root / "w1", {"k": "v"})
    write_csv(root / "w1/day.csv", shop_events())
    with pytest.raises(InputError, match=r"day\.csv would be passed over"):
        run(Top(), root)


def test_parquet_with_short_rows_before_long_ones_stays_within_memory(tmp_path, store):
    number = pl.int_range(40_000)
    value = number.cast(pl.String).str.pad_end(pl.when(number < 256).then(1).otherwise(20_000))
    pl.select(key=number, value=value).write_parquet(tmp_path / "in.parquet")
    command = ["load", store.location, tmp_path / "in.parquet", "--value", "value"]
    assert peak_memory(*command, "--memory", "470MB")[0] < 470e6


def test_tuning_many_items_stays_within_memory(tmp_path, store):
    number = pl.int_range(300_000)
    item = pl.when(number % 5 == 0).then(number.hash(1) % 300).otherwise(number)
    pl.select(user=number.hash(2) % 20_000, item=item, ts=1_767_225_600 + number).write_csv(
        tmp_path / "in.csv"
    )
    peak, told = peak_memory("recommend", store.location, tmp_path / "in.csv", "--memory", "620MB")
    assert peak < 620e6 and "recall@20" in told


def test_a_containers_limits_are_heeded(tmp_path, monkeypatch):
    (tmp_path / "pod/box").mkdir(parents=True)
    files = {"own": "0::/pod/box", "pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}
    for name, text in (files | {"pod/box/memory.max": "600000000"}).items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    assert (machine.available_cores(), machine.available_memory(2 << 30)) == (1, 600_000_000)


@pytest.mark.parametrize(
    "job", [Recommend(tune=False), Top(key="user_id")], ids=["recommend", "top"]
)
def test_spilling_changes_no_table_and_many_tables_lose_no_key(root, days, job, monkeypatch):
    merges = []
    monkeypatch.setattr(sorting, "SORT_RUN", 8_000)
    monkeypatch.setattr(sorting, "_merged", lambda *a, f=sorting._merged: merges.append(1) or f(*a))
    whole = night(job, root / "whole", days).manifest
    monkeypatch.setattr(tables, "SORT_RUN", 30_000 + whole.size // 2)  # as less memory would
    assert night(job, root / "spilled", days).manifest.fingerprint == whole.fingerprint and merges
    monkeypatch.setattr(tables, "_SHARD_SIZE", 20_000)
    assert len(night(job, root / "many", days).manifest.tables) >= 4
    pairs, many = dict(Store(root / "whole").snapshot().scan()), Store(root / "many").snapshot()
    assert {key: many.get(key) for key in pairs} == pairs == dict(many.scan())


def test_a_job_is_told_of_a_returned_pair_and_of_an_empty_key():
    class Returns(Job):
        def map(self, record):
            return "ab", "cd"

    class Both(Job):
        def map(self, record):
            if record:
                return record, 1
            yield "US"

    class Blank(Job):
        def map(self, record):
            yield "", record

    with pytest.raises(JobError, match=r"Returns.map \(.*test_builds.py, line \d+\).*yield"):
        run_in_memory(Returns(), [{"a": 1}])
    with pytest.raises(JobError, match=r"Both.map.*yield"):
        run_in_memory(Both(), [{"a": 1}])
    with pytest.raises(JobError, match=r"rare.*empty key"):
        run_in_memory(Blank(), [{"a": "rare"}])


def test_the_advice_on_memory_is_enough_at_once(tmp_path, store):
    items = pl.select(item=pl.format("item-{}", pl.int_range(60_000)))
    items.with_columns(user=pl.int_range(60_000) // 2).write_csv(logs := tmp_path / "logs.csv")
    items.with_columns(title=pl.col("item") + "-" * 50).write_csv(listed := tmp_path / "items.csv")
    command = ["build", "recommend", store.location, logs, "--no-tune", "--catalogue", listed]
    command += ["--catalogue-columns", "title", "--memory"]
    nightkv(*command, follow(nightkv(*command, "470MB", status=1).stderr, "needs --memory"))
    assert "between 1 and" in nightkv(*command, "1GB", "--pin", "neighbours=0", status=1).stderr
