"""Real Spark, with two executor processes and speculation on, against the local engine."""

import gzip
import os
import subprocess
import sys
from compression import zstd
from pathlib import Path

import polars as pl
import pytest

from nightkv.builder import (
    BuildOptions,
    InputError,
    JobError,
    Load,
    Recommend,
    Top,
    build,
    publish_frame,
)
from nightkv.builder.job_file import load_job
from nightkv.builder.runtime import shuffle
from nightkv.store import Store
from nightkv.tools.bench.shuffles import counting_shuffles
from support import NIGHTKV, PROJECT, contents, program
from support.buckets import upload
from support.logs import run, shop_events, write_csv

ENVIRONMENT = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "localhost",
    "PYSPARK_PYTHON": sys.executable,
    # These JVMs live too briefly for the optimising compiler to repay its time.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@pytest.fixture(scope="module")
def spark():
    program("java")
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.log.level": "OFF",
        # Any task that outlasts another gets a twin at once.
        "spark.speculation": True,
        "spark.speculation.multiplier": 1,
        "spark.speculation.quantile": 0.1,
        "spark.speculation.minTaskRuntime": "1ms",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


pytestmark = pytest.mark.filterwarnings("ignore")  # PySpark leaves sockets for the collector


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("logs"), shop_events(users=6_000)
    for day in range(3):
        write_csv(folder / f"{day}.csv", rows[day::3])
    return folder


@pytest.fixture
def same_tables(root, spark):
    def compare(make_job, inputs):
        on_spark = build(
            make_job(), root / "spark", inputs, BuildOptions(spark=spark, force=True)
        ).manifest
        local = build(make_job(), root / "local", inputs, BuildOptions(force=True)).manifest
        assert on_spark.keys and on_spark.all_tables == local.all_tables
        assert (on_spark.inputs, on_spark.counters) == (local.inputs, local.counters)

    return compare


def test_the_built_in_jobs(same_tables, logs, tmp_path):
    same_tables(Recommend, logs)
    same_tables(lambda: Top(key="user_id"), logs)
    same_tables(Load, write_csv(tmp_path / "pairs.csv", enumerate("abc" * 999), ("key", "letter")))


def test_the_examples(same_tables, logs, tmp_path):
    def example(name, inputs, **parameters):
        same_tables(lambda: load_job(str(PROJECT / f"examples/{name}.py"), parameters), inputs)

    (text := tmp_path / "text").write_text("a b c d e f /page g\n" * 9)
    (documents := tmp_path / "documents.jsonl").write_text('{"id": 1, "text": "red mug"}\n')
    users = write_csv(tmp_path / "users.csv", [("u1", "a"), ("u2", "b")], ("user_id", "country"))
    ours, bank = (
        write_csv(tmp_path / f"{n}.csv", [("a", n)], ("reference", "amount")) for n in (1, 2)
    )
    links = write_csv(tmp_path / "links.csv", ["ab", "bc", "ca", "ac"], ("source", "target"))
    example("word_count", text)
    example("top_urls", text)
    example("search_index", documents)
    example("reconcile", {"payments": ours, "bank": bank})
    example("pagerank", links, tolerance=0.3)
    for join in ("merge", "hash", "broadcast"):
        example("join_users", {"users": users, "events": logs / "0.csv"}, join=join)


def test_a_users_job_with_an_executor_killed_mid_stage(same_tables, logs, tmp_path):
    (tmp_path / "beside.py").write_text(f"""
import os, psutil
def kill_the_executor_once():
    parents = psutil.Process().parents()
    executor = next((p for p in parents if "ExecutorBackend" in str(p.cmdline())), None)
    if executor and not os.path.exists("{tmp_path}/killed"):
        os.mkdir("{tmp_path}/killed")
        executor.kill()
        os._exit(1)
""")
    (tmp_path / "job.py").write_text("""
lazy from beside import kill_the_executor_once
from nightkv.builder import Job
class Items(Job):
    def map(self, record):
        self.count("rows")
        yield record["user_id"], record["item_id"]
    def reduce(self, key, values):
        if key == "u500":
            kill_the_executor_once()
        yield key, list(values)
""")
    same_tables(lambda: load_job(str(tmp_path / "job.py"), {}), logs)
    assert (tmp_path / "killed").exists()


def test_a_shuffle_moves_each_row_once(spark, root, logs, monkeypatch):
    monkeypatch.setattr(shuffle, "PARTITION", 1)  # each piece then reaches all 16 tasks
    with counting_shuffles(spark) as count:
        options = BuildOptions(spark=spark, partitions=16)
        assert build(Top(key="user_id"), root / "top", logs, options).manifest.keys == 6_000
    assert count.tasks == 16 and 0 < count.shuffled < 1.5 * count.written


def test_paths_that_only_spark_can_read(spark, root, logs, tmp_path):
    """No HDFS is at hand, so these are Hadoop's `file:` paths."""
    (folder := tmp_path / "odd [name]/day=1").mkdir(parents=True)
    text = (logs / "0.csv").read_text()
    pl.read_csv(logs / "1.csv").write_parquet(folder / "a.parquet")
    pl.read_csv(logs / "2.csv").write_ndjson(folder / "b c.jsonl")
    (folder / "c.csv.gz").write_bytes(gzip.compress(text.encode()))
    (folder / "d.csv").write_bytes(text.replace("\n", "\r\n").strip().encode("utf-8-sig"))
    (folder / "e.csv").write_bytes(text[:5_000].rpartition("\n")[0].encode("utf-16"))
    (folder / "f.csv.zst").write_bytes(zstd.compress(text.encode()))
    (folder / "part-0-tid-7-x.csv").write_text(text)  # never committed
    (folder / "_started_7").touch()
    (folder / "_SUCCESS").write_text("done")
    for number in range(120):
        write_csv(tmp_path / f"odd [name]/{number}.csv", shop_events()[number : number + 3])
    options, source = BuildOptions(spark=spark), f"file:{tmp_path}/odd*"
    for job in (Top(key="user_id"), Recommend(tune=False)):
        theirs = build(job, root / type(job).__name__, source, options).manifest
        ours = build(job, root / f"local-{type(job).__name__}", folder.parent).manifest
        assert (theirs.all_tables, theirs.rows_read) == (ours.all_tables, ours.rows_read)
    for name, told in (("empty.csv.gz", "0 bytes"), ("a.csv.snappy", "own codecs")):
        (bad := folder / name).touch()
        with pytest.raises(InputError, match=told):
            build(Top(), root / "top", f"file:{tmp_path}/odd*/day=1", options)
        bad.unlink()
    (tmp_path / "_delta_log").mkdir()
    for path, told in ((source, "_delta_log"), (f"file:{tmp_path}/none", "does not exist")):
        with pytest.raises(InputError, match=told):
            build(Top(), root / "top", path, options)
    with pytest.raises(InputError, match="--engine spark"):
        build(Top(), root / "top", f"file:{logs}")
    with pytest.raises(InputError, match="_delta_log"):
        build(Top(), root / "top", f"{tmp_path}/*/1.csv")


def test_a_users_exception_comes_through(spark, store, logs):
    job = load_job(str(PROJECT / "examples/word_count.py"), {})
    with pytest.raises(
        JobError, match=r"(?s)word_count\.py.*KeyError: 'line'\nThe record at line 2"
    ):
        build(job, store, logs, BuildOptions(spark=spark))


def test_publishing_a_dataframe_to_a_bucket(spark, bucket, tmp_path, logs):
    """The executors started before the bucket's variables were set."""
    store, options = Store(f"{bucket}/shop"), BuildOptions(work_dir=str(tmp_path), spark=spark)
    frame = spark.range(1_000, numPartitions=3).selectExpr("id", "array(id, 1) AS pair")
    assert publish_frame(frame, store, key="id", options=options).status == "published"
    assert contents(store) == {str(n): {"pair": [n, 1]} for n in range(1_000)}
    assert publish_frame(frame.limit(10), store, key="id", options=options).status == "blocked"

    upload(f"{bucket}/logs/0.csv", (logs / "0.csv").read_bytes())
    build(Top(), f"{bucket}/top", f"{bucket}/logs", options)
    assert contents(f"{bucket}/top") == run(Top(), logs / "0.csv")


def test_a_dataframes_times_do_not_depend_on_the_sessions_zone(spark, store):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame = session.range(1).selectExpr("id AS key", "timestamp_seconds(0) AS at")
    publish_frame(frame.selectExpr("*", "map('a', array(struct(at))) AS within"), store)
    at = "1970-01-01T00:00:00+00:00"
    assert contents(store) == {"0": {"at": at, "within": {"a": [{"at": at}]}}}


def test_under_spark_submit(store, logs, tmp_path):
    program("java")
    script = tmp_path / "nightkv_main.py"
    script.write_bytes(Path(NIGHTKV).read_bytes())
    submit = [
        Path(sys.executable).with_name("spark-submit"),
        "--master",
        "local[2]",
        "--conf",
        "spark.ui.enabled=false",
    ]
    arguments = [script, "build", "top", store.location, logs, "--engine", "spark"]
    subprocess.run(
        [*submit, *arguments], env=os.environ | ENVIRONMENT, check=True, capture_output=True
    )
    assert contents(store) == run(Top(), logs)
