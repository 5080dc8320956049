"""Typed files, and folders that are more than their files."""

import gzip
import json
import tarfile
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import lmdb
import pandas
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake

from nightkv.builder import (
    BuildOptions,
    InputError,
    InputOptions,
    Load,
    Recommend,
    Top,
    publish_frame,
    rebuild,
)
from nightkv.store import Store
from nightkv.store.releases.copying import copy_store
from support import contents, nightkv
from support.logs import night, run, write_csv

ID = UUID(int=7)
NOON = datetime(2026, 3, 14, 12)
# An array of one value; its text as a key; and its JSON.
TYPES = {
    "uuid": (pa.array([ID.bytes], pa.uuid()), str(ID), str(ID)),
    "whole float": (pa.array([1.0]), "1", 1.0),
    "float16": (pa.array([1.5], pa.float32()).cast(pa.float16()), "1.5", 1.5),
    "uint64": (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1), 2**64 - 1),
    "whole decimal": (pa.array([Decimal("2.00")]), "2", 2),
    "decimal": (pa.array([Decimal("2.50")]), "2.5", 2.5),
    "long decimal": (pa.array([Decimal(10**40)], pa.decimal256(76, 30)), str(10**40), 10**40),
    "date": (pa.array([date(2026, 3, 14)]), *["2026-03-14"] * 2),
    "clock": (pa.array([time(12, 0, 1)]), *["12:00:01"] * 2),
    "local time": (pa.array([NOON]), *["2026-03-14T12:00:00"] * 2),
    "offset": (
        pa.array([NOON.replace(tzinfo=UTC)], pa.timestamp("ms", "+05:30")),
        *["2026-03-14T17:30:00+05:30"] * 2,
    ),
    "duration": (pa.array([timedelta(seconds=90)]), *["PT1M30S"] * 2),
    "enum": (pa.array(["a"]).dictionary_encode(), "a", "a"),
    "json": (pa.array(['{"a":[1]}'], pa.json_()), '{"a":[1]}', {"a": [1]}),
    "map": (
        pa.array([[(1, b"\xff")]], pa.map_(pa.int8(), pa.binary())),
        '{"1":"/w=="}',
        {"1": "/w=="},
    ),
}


@pytest.mark.parametrize("name", TYPES)
def test_each_type_has_its_natural_form(tmp_path, name):
    array, key, value = TYPES[name]
    listed = pa.ListArray.from_arrays([0, 1], array)
    nested = pa.StructArray.from_arrays([array, listed], ["one", "many"])
    pyarrow.parquet.write_table(
        pa.table({"key": array, "a": array, "b": nested}), path := tmp_path / "t"
    )
    assert run(Load(), path) == {key: {"a": value, "b": {"one": value, "many": [value]}}}
    assert run(Top(item="key"), path)["top"] == [{"item": key, "count": 1}]


def test_sparks_times(tmp_path):
    times = pa.array([datetime(1, 1, 1), datetime(9999, 12, 31, 12)], pa.timestamp("us"))
    table = pa.table({"key": ["a", "b"], "t": times})
    pyarrow.parquet.write_table(
        table, tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert run(Load(value="t"), tmp_path / "t") == {
        "a": "0001-01-01T00:00:00+00:00",
        "b": "9999-12-31T12:00:00+00:00",
    }


def test_a_pandas_frame(store):
    frame = pandas.DataFrame(
        {"month": pandas.period_range("2026-01", periods=1, freq="M"), "id": [ID]}
    )
    publish_frame(frame.set_index("id"), store, key="id")
    assert contents(store) == {str(ID): {"month": "2026-01"}}


ORDERS = [
    {
        "id": 1,
        "who": {"name": "é"},
        "cart": {"lines": [{"sku": "a", "n": 1.5}, {"sku": "b", "n": 2.0}]},
    },
    {"id": 2, "who": {"name": None}, "cart": {"lines": [{"sku": "a", "n": 1.0}]}},
    {"id": 3, "who": None, "cart": None},
]


@pytest.mark.parametrize(
    ("job", "unnest"),
    [
        (Load(key="id"), None),
        (Load(key="id", value="who.name"), None),
        (Load(key="id", value="cart"), None),
        (Top(key="id", item="sku"), "cart.lines"),
        (Top(key="who.name", item="n"), "cart.lines"),
    ],
)
def test_the_same_rows_give_the_same_tables(tmp_path, root, job, unnest):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, ORDERS)))
    (tmp_path / "a.json").write_text(json.dumps(ORDERS, indent=1))
    pl.DataFrame(ORDERS).write_parquet(tmp_path / "a.parquet")
    options = BuildOptions(reading=InputOptions(unnest=unnest))
    built = [
        night(job, root / path.suffix[1:], path, options).manifest for path in tmp_path.glob("a.*")
    ]
    assert len({manifest.fingerprint for manifest in built}) == 1 and built[0].keys


def test_a_maps_entries_are_nested_fields(tmp_path):
    properties = pa.array([[("sku", "a")], [], None], pa.map_(pa.string(), pa.string()))
    pyarrow.parquet.write_table(pa.table({"properties": properties}), tmp_path / "t")
    assert run(Top(), tmp_path / "t")["top"] == [{"item": "a", "count": 1}]


@pytest.mark.parametrize("settings", [{}, {"delta.enableDeletionVectors": "true"}])
def test_a_delta_table_is_read_as_its_log_says(tmp_path, store, settings):
    rows = pa.table({"key": ["a", "b", "c"], "shop": ["x y", "x y", None]})
    write_deltalake(table := tmp_path / "events", rows, partition_by="shop", configuration=settings)
    DeltaTable(table).delete("key = 'a'")
    built = night(Load(), store, tmp_path / "events").manifest
    assert contents(store) == {"b": {"shop": "x y"}, "c": {"shop": None}}
    assert built.sources[""].tables == [f"{table}@1"] and len(run(Load(), f"{table}@0")) == 3
    DeltaTable(table).delete("key = 'b'")
    assert rebuild(store, built.version)[0]
    with pytest.raises(InputError, match="_delta_log"):
        run(Load(), f"{table}/*/*.parquet")


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        (".hoodie/x", "Hudi"),
        ("_spark_metadata/0", "Spark"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_other_table_formats_are_refused(tmp_path, marker, name):
    write_csv(tmp_path / "table" / marker, []), write_csv(tmp_path / "table/data/a.csv", [])
    for source in ("", "table", "table/data", "table/data/*.csv"):
        with pytest.raises(InputError, match=name):
            run(Top(), f"{tmp_path}/{source}")


def test_archives_beside_their_content(tmp_path):
    log = write_csv(tmp_path / "logs/d.csv", [("u", "i", "view", 0)])
    log.with_suffix(".csv.gz").write_bytes(gzip.compress(log.read_bytes()))
    with pytest.raises(InputError, match="count twice"):
        run(Top(), log.parent)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(log)
    with pytest.raises(InputError, match="a tar archive"):
        run(Top(), tmp_path / "a.tar.gz")


def test_no_value_in_a_folders_name_or_an_lmdbs_own_entries(tmp_path):
    write_csv(tmp_path / "logs/country=__HIVE_DEFAULT_PARTITION__/a.csv", [["k"]], ["key"])
    assert run(Load(), tmp_path / "logs") == {"k": {"country": None}}
    with lmdb.open(str(tmp_path / "db"), max_dbs=1) as database:
        database.open_db(b"named")
        with database.begin(write=True) as transaction:
            transaction.put(b"k", b"v" * 48)
    assert run(Load(value="value"), tmp_path / "db") == {"k": b"v" * 48}


def test_a_long_list_of_files_lies_beside_the_manifest(tmp_path, root, store):
    for number in range(600):
        write_csv(tmp_path / f"logs/{number}.csv", [[f"k{number}", "v"]], ["key", "value"])
        if number >= 597:
            built = night(Load(), store, tmp_path / "logs").manifest
    assert built.report["read_tasks_reused"] > 0
    assert (store.snapshot().manifest.inputs, store.snapshot().manifest.rows_used) == ([], 600)
    copy_store(store, copy := Store(root / "copy"))
    assert (
        "599.csv" in nightkv("rollback", copy.location).stdout and rebuild(copy, built.version)[0]
    )


def test_a_table_in_a_zip_archive_is_not_read_past_its_log(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("t/_delta_log/0.json", "{}")
        archive.writestr("t/part.csv", "key,value\na,1\n")
    with pytest.raises(InputError, match=r"_delta_log.*unpack"):
        run(Load(), path)


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    import xlsxwriter

    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet, hidden = book.add_worksheet(), book.add_worksheet()
        sheet.write_row(0, 0, ["key", "clock", "number", "text"])
        sheet.write_row(1, 0, ["a", 0, 1.23456789012345e18, "1234567890123456789"])
        sheet.write(1, 1, 0.5, book.add_format({"num_format": "hh:mm"}))
        hidden.write_column(0, 0, ["key", "b"])
        hidden.hide()
    shown = {"clock": "12:00:00", "number": "1.23456789012345E+18", "text": "1234567890123456789"}
    assert run(Load(), path) == {"a": shown}


def test_a_delta_table_has_its_own_schema_in_every_file(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for more in ({"key": "a"}, {"key": "b", "later": True}):
        rows = pl.DataFrame({"n": 1, "v": 2} | more)
        deltalake.write_deltalake(
            tmp_path, rows, partition_by="n", mode="append", schema_mode="merge"
        )
    assert run(Load(), tmp_path) == {
        "a": {"n": 1, "v": 2, "later": None},
        "b": {"n": 1, "v": 2, "later": True},
    }


@pytest.mark.parametrize("write", ["write_ndjson", "write_parquet"])
def test_a_list_within_a_list_is_unnested(tmp_path, write):
    orders = [{"user": "u", "lines": [{"sku": "a"}, {"sku": "b"}]}, {"user": "v", "lines": []}]
    getattr(pl.DataFrame({"orders": [orders]}), write)(path := tmp_path / "orders")
    lists = run(Top(key="orders.user", item="orders.lines.sku"), path, unnest="orders.lines")
    assert lists == {"u": [{"item": "a", "count": 1}, {"item": "b", "count": 1}]}


@pytest.mark.parametrize("dates", [["26/03/01"], [f"15/03/{day}" for day in range(16, 26)]])
def test_a_year_that_may_be_first_is_not_taken_for_a_day(tmp_path, dates):
    (path := tmp_path / "log.csv").write_text(
        "user,item,date\n" + "\n".join(f"u,i,{d}" for d in dates)
    )
    with pytest.raises(InputError, match="--time-format"):
        run(Recommend(), path)
    assert run(Recommend(), path, time_format="%y/%m/%d").flow.newest_event[2:4] == dates[0][:2]
