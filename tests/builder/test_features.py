"""Tables of features: joined keys, several inputs in one store, and change sets."""

import random
import struct
from datetime import datetime

import polars as pl
import pytest

from nightkv.builder import BuildOptions, Job, Load, build, publish_frame, run_in_memory
from nightkv.builder.output import tables
from nightkv.store import RefusedError, Store
from nightkv.store.gates.gates import Gates
from nightkv.store.releases.commands import publish, rollback
from support import NIGHTKV, contents, nightkv
from support.logs import tasks_in_this_process

ROWS = pl.DataFrame(
    {
        "user": ["007", "7", None],
        "shop": [1, 2, 3],
        "clicks": [5, None, 1],
        "at": ["2026-01-02 03:04:05", "2026-01-01 00:00:00", None],
    }
)


@pytest.fixture(autouse=True)
def _without_workers():
    with tasks_in_this_process():
        yield


def saved(frame, path):
    write = {".csv": frame.write_csv, ".jsonl": frame.write_ndjson, ".parquet": frame.write_parquet}
    write[path.suffix](path)
    return path


def load(store, *arguments, **expected):
    return nightkv("build", "load", store.location, *arguments, **expected)


@pytest.mark.parametrize("way", [".parquet", ".jsonl", ".csv", "frame"])
def test_joined_keys_and_values_and_a_time(store, tmp_path, way):
    def stored(**settings):
        options = BuildOptions(force=True)
        if way == "frame":
            publish_frame(ROWS, store, **settings, options=options)
        else:
            build(Load(**settings), store, saved(ROWS, tmp_path / f"rows{way}"), options)
        return contents(store)

    five, one = ("5", "1") if way == ".csv" else (5, 1)
    whole = stored(key="user,shop", time="at")
    assert (list(whole), whole["007:1"]) == (
        ["007:1", "7:2"],
        {"clicks": five, "at": ROWS["at"][0]},
    )
    assert store.manifest(store.live()).newest_event == "2026-01-02T03:04:05Z"
    assert stored(key=["shop", "user"], value="clicks, shop")["1:007"] == {
        "clicks": five,
        "shop": one,
    }


def test_a_column_that_has_a_comma_in_its_name_wins(store, tmp_path):
    frame = pl.DataFrame({"a": ["1"], "b": ["2"], "a_b": ["3"], "value": ["v"]})
    load(store, saved(frame, tmp_path / "1.csv"), "--key", "a,b", "--value", "value")
    assert list(contents(store)) == ["1:2"]
    named = saved(frame.rename({"a_b": "a,b"}), tmp_path / "2.csv")
    load(store, named, "--key", "a,b", "--value", "value")
    assert list(contents(store)) == ["3"]
    assert "no column 'c'" in load(store, named, "--key", "a,c", status=1).stderr


def test_tuple_keys_are_joined():
    class Visits(Job):
        def map(self, record):
            yield (record["user"], record["day"]), 1

    assert run_in_memory(Visits(), [{"user": "a", "day": 3}]) == {"a:3": 1}


def test_named_inputs_swap_together(store, tmp_path):
    users = saved(pl.DataFrame({"id": [1, 2], "age": [30, 40]}), tmp_path / "users.parquet")
    items = saved(pl.DataFrame({"sku": ["1"], "price": [2.5]}), tmp_path / "items.jsonl")
    both = f"users={users}", f"items={items}", "--key", "users=id", "--key", "items=sku"
    load(store, *both)
    expected = {"items/1": {"price": 2.5}, "users/1": {"age": 30}, "users/2": {"age": 40}}
    assert contents(store) == expected
    assert set(store.manifest(store.live()).parts) == {"users/", "items/"}
    assert "items/" in load(store, both[0], "--key", "id", "--min-share", "10%", status=3).stderr
    nightkv("forget", store.location, "users/1")
    load(store, *both, "--force")
    assert list(contents(store)) == ["items/1", "users/2"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_file_of_keys_is_a_set(store, tmp_path, suffix):
    load(store, saved(pl.DataFrame({"sku": ["a"]}), tmp_path / f"sold{suffix}"), "--key", "sku")
    assert contents(store) == {"a": ""}


def frame_of(model, **more):
    rows = {"key": list(model), "value": list(model.values()), **more}
    return pl.DataFrame(rows, schema_overrides={"key": pl.String, "value": pl.String})


@pytest.mark.parametrize("compress", [False, True])
def test_change_sets_give_the_tables_of_a_whole_load(root, store, monkeypatch, compress):
    monkeypatch.setattr(tables, "_SHARD_SIZE", 200_000)  # so that the store outgrows its tables
    chance, model, counts = random.Random(1), {"first": "1"}, set()
    settings = {"value": "value", "options": BuildOptions(compress=compress, force=True, workers=1)}
    publish_frame(frame_of(model), store, **settings)
    onto = BuildOptions(onto="live", workers=1, gates=Gates(min_share=0))
    for night in range(6):
        changes = {
            f"{chance.randrange(3000)}" * chance.choice([1, 1, 50]): chance.choice(
                [None, "", "gone", "v" * chance.randrange(300), "w" * 20_000 * (night == 3)]
            )
            for _ in range(chance.choice([1, 800]) if night < 5 else 0)
        }
        rows = frame_of(changes, op=["D" if v == "gone" else "u" for v in changes.values()])
        done = publish_frame(rows, store, value="value", delete_when="op=d", options=onto)
        model = {k: v for k, v in (model | changes).items() if v not in (None, "gone")}
        whole = publish_frame(frame_of(model), root / "whole", **settings).manifest
        assert done.status != "blocked" and contents(store) == model
        assert (done.manifest.tables, done.manifest.parts) == (whole.tables, whole.parts)
        counts.add(len(whole.tables))
    assert len(counts) > 1


@pytest.fixture
def prices(store, tmp_path):
    def rows(skus, name, **more):
        frame = pl.DataFrame({"sku": skus}).with_columns(price=len(name), **more)
        return saved(frame, tmp_path / f"{name}.parquet"), "--key", "sku"

    load(
        store, *rows(range(200), "all", at=datetime(2026, 1, 1)), "--version", "v1", "--time", "at"
    )
    return rows


def test_gates_judge_the_result_of_a_change_set(store, prices):
    at, onto = datetime(2026, 1, 2), ("--onto", "live", "--time", "at")
    load(store, *prices([1], "a", at=at, op=pl.lit("u")), *onto, "--delete-when", "op=d")
    assert contents(store)["1"] == {"price": 1, "at": "2026-01-02T00:00:00"}
    assert "match" in nightkv("build", "load", store.location, "--like", store.live()).stdout
    assert (
        "changes end at 2025"
        in load(store, *prices([2], "older", at=datetime(2025, 1, 1)), *onto, status=3).stderr
    )
    assert "older.parquet" in load(store, *prices([4], "c", at=at), *onto, status=3).stderr
    load(store, *prices(range(200), "anew", at=at), "--time", "at")
    most = prices(range(150), "d", at=at, op=True)
    assert "50 keys" in load(store, *most, *onto, "--delete-when", "op=true", status=3).stderr


@pytest.mark.parametrize(
    ("text", "options", "told"),
    [
        ("a,b,x\n1,1,5", [], "lack the field 'y'"),
        ("a,b,x,y,op\n1,1,,,D", [], "only the changes have the field 'op'"),
        ("a,b,x,y,op\n1,1,,,D", ["--delete-when", "op=delete"], "no row matches"),
        ("a,b,x,y\n1,1,5,5", ["--key", "b,a"], "keyed by 'b,a'"),
        ("a,b,x,y\n" + "1,1,5,5\n" * 200 + "2,2,5,5,5", [], "malformed"),
    ],
    ids=range(5),
)
def test_a_doubtful_change_set_is_blocked(store, tmp_path, text, options, told):
    (whole := tmp_path / "whole.csv").write_text("a,b,x,y\n1,1,0,0\n2,2,0,0\n")
    build(Load(key="a,b"), store, whole)
    (changes := tmp_path / "changes.csv").write_text(text)
    options = options if "--key" in options else [*options, "--key", "a,b"]
    assert told in load(store, changes, *options, "--onto", "live", status=3).stderr


def test_vectors_keep_their_length_and_changes_are_counted(store):
    def published(vectors, **options):
        frame = pl.DataFrame({"key": list(vectors), "v": list(vectors.values())})
        return publish_frame(frame, store, "key", "v", "bytes", BuildOptions(**options))

    published({name: [1.0, 2.0] for name in "abcd"})
    done = published({"a": [3.0, 4.0], "e": [0.0, 0.0], "b": None, "z": None}, onto="live")
    assert "1 keys added, 1 replaced, 1 removed; 1 to remove" in str(done.manifest.report["lines"])
    assert contents(store)["a"] == struct.pack("<2f", 3, 4)
    assert "another length" in published({"a": [1.0]}, onto="live").objections[0]


def test_force_goes_on_without_what_is_owed(store, prices, tmp_path):
    at, onto = datetime(2026, 1, 2), ("--onto", "live")
    load(store, *prices([1], "a", at=at), *onto, "--no-publish", "--version", "staged")
    assert "a.parquet" in load(store, *prices([2], "b", at=at), *onto, status=3).stderr
    load(store, *prices([2], "b", at=at), *onto, "--force")
    with pytest.raises(RefusedError, match="meanwhile"):
        publish(store, "staged")
    rollback(store, hold=False)
    assert "b.parquet" in load(store, *prices([3], "c", at=at), *onto, status=3).stderr
    load(store, *prices([3], "c", at=at), *onto, "--force")
    back = f"{NIGHTKV} rollback {store.location} --no-hold"
    told = load(store, *prices([4], "d", at=at), *onto, "--check", back, status=3).stderr
    assert "meanwhile" in told and store.live() == "v1"
    nowhere = Store(tmp_path / "nowhere")
    assert "no store" in load(nowhere, *prices([4], "d"), *onto, status=1).stderr


def test_a_date_with_an_hour_is_not_taken_for_seconds(store, tmp_path):
    rows = saved(pl.DataFrame({"key": ["a"], "at": [2026010203]}), tmp_path / "rows.csv")
    assert "a date and an hour" in load(store, rows, "--time", "at", status=1).stderr
    load(store, rows, "--time", "at", "--time-format", "%Y%m%d%H")
    assert store.manifest(store.live()).newest_event == "2026-01-02T03:00:00Z"
