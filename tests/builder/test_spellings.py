"""An ID or a name in another spelling is the same one, and no value is changed in silence."""

import json
import math
from datetime import datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter
from deltalake import write_deltalake

from nightkv.builder import (
    BuildOptions,
    InputError,
    Job,
    JobError,
    Load,
    Recommend,
    Top,
    publish_frame,
    rebuild,
)
from nightkv.builder.api import flow
from support import contents
from support.logs import START, items_of, night, run, tasks_in_this_process, write_csv


def saved(path, rows):
    if path.suffix == ".parquet":
        pl.DataFrame(rows).write_parquet(path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("name", ["in.json", "in.parquet"])
@pytest.mark.parametrize(
    ("tag", "time"),
    [
        ("$oid", {"$date": "2026-01-01T00:00:00Z"}),
        ("$numberLong", {"$date": {"$numberLong": f"{START}000"}}),
        ("S", {"N": str(START)}),
        ("string", {"long": START}),
    ],
)
def test_an_id_that_is_wrapped_in_its_type(tmp_path, name, tag, time):
    rows = [{"user_id": {tag: "7"}, "item_id": {tag: "08"}, "ts": time}]
    path = saved(tmp_path / name, rows)
    for key in ("user_id", f"user_id.{tag}"):
        assert run(Load(key=key, value="item_id"), path) == {"7": {tag: "08"}}
    lists = run(Recommend(tune=False, exclude="none"), path)
    assert items_of(lists["user/7"]) == ["08"]
    assert lists.flow.newest_event == "2026-01-01T00:00:00Z"


def test_other_objects_as_keys(tmp_path):
    path = saved(tmp_path / "in.json", [{"key": {"day": 1}, "value": 2}])
    assert run(Load(value="value"), path) == {'{"day":1}': 2}
    saved(path, [{"key": {"$binary": {"base64": "AAE=", "subType": "04"}}, "value": 2}])
    with pytest.raises(InputError, match="base64") as refusal:
        run(Load(), path)
    assert run(Load(key=str(refusal.value).split("'")[-2], value="value"), path) == {"AAE=": 2}


@pytest.mark.parametrize("value", [None, "unit_price,name"])
def test_members_are_spelled_as_they_first_were(tmp_path, store, value):
    write_csv(tmp_path / "in/a.csv", [(1, 2, "tea")], ("key", "unit_price", "name"))
    write_csv(tmp_path / "in/b.csv", [("mug", 2, 3)], ("NAME", "Key", "Unit Price"))
    night(Load(value=value), store, tmp_path / "in")
    changes = write_csv(tmp_path / "c.csv", [(3, "pot", 4)], ("KEY", "Name", "UnitPrice"))
    night(Load(value=value), store, changes, BuildOptions(onto="live"))
    assert [list(row.items()) for row in contents(store).values()] == [
        [("unit_price", price), ("name", name)]
        for price, name in (("2", "tea"), ("3", "mug"), ("4", "pot"))
    ]


def test_names_with_the_id_first(tmp_path):
    header = ("id_order", "id_customer", "id_product", "date_add", "product_quantity")
    path = write_csv(tmp_path / "in.csv", [(1, 2, 3, "2026-01-01 10:00:00", 1)], header)
    found = run(Recommend(tune=False), path).report["columns"]
    assert {names[0] for names in found.values()} == set(header)


def test_a_log_that_starts_with_the_forwarded_addresses(tmp_path):
    clients = ["192.0.2.1", "192.0.2.1, 10.0.0.1", "2001:db8::1,10.0.0.1, 10.0.0.2", "-"]
    rest = '- - [01/Jan/2026:00:00:00 +0000] "GET /p/1 HTTP/1.1" 200 5 "-" "agent"'
    (path := tmp_path / "access.log").write_text("".join(f"{c} {rest}\n" for c in clients))
    counts = run(Top(item="client"), path)["top"]
    assert counts == [{"item": "192.0.2.1", "count": 2}, {"item": "2001:db8::1", "count": 1}]


@pytest.mark.parametrize("has_1904_dates", [False, True])
def test_a_workbooks_cells(tmp_path, has_1904_dates):
    cells = {
        "0.0000000001234": (1.234e-10, "General"),
        "0.3": (0.1 + 0.2, "General"),
        "1.23456789012345": (1.23456789012345, "0.00"),
        "36:00:00": (timedelta(hours=36), "[h]:mm:ss"),
        "09:30:00": (time(9, 30), "hh:mm"),
        "2026-03-14 12:00:00": (datetime(2026, 3, 14, 12), "yyyy-mm-dd hh:mm"),
    }
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx", {"date_1904": has_1904_dates}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["key", "value"])
        for row, (text, (cell, layout)) in enumerate(cells.items(), 1):
            sheet.write_string(row, 0, text)
            sheet.write(row, 1, cell, book.add_format({"num_format": layout}))
    assert run(Load(value="value"), path) == {text: text for text in cells}


def test_a_delta_tables_own_columns_are_all_that_is_stored(tmp_path):
    write_deltalake(path := tmp_path / "table", pl.DataFrame({"key": ["a"], "n": [1]}))
    [file] = path.glob("*.parquet")
    pl.read_parquet(file).with_columns(_change_type=pl.lit(None, pl.String)).write_parquet(file)
    assert run(Load(), path) == {"a": {"n": 1}}


def test_a_partition_above_a_plain_folder(tmp_path, store):
    write_csv(tmp_path / "t/country=FR/HIVE_UNION_SUBDIR_1/0.csv", [(1, 2)], ("key", "n"))
    built = night(Load(), store, tmp_path / "t")
    assert contents(store) == {"1": {"n": "2", "country": "FR"}}
    assert rebuild(store, built.version)[0]


def test_names_that_differ_in_more_than_spelling_stay_apart(tmp_path):
    write_csv(tmp_path / "a.csv", [(0, 1, 2, "x")], ("", "key", "price $", "name"))
    write_csv(tmp_path / "b.csv", [(0, 2, "NULL", 3)], ("", "key", "Name", "price €"))
    assert run(Load(), tmp_path, placeholders=("NULL",)) == {
        "1": {"": "0", "price $": "2", "name": "x"},
        "2": {"": "0", "price €": "3", "name": None},
    }


@pytest.mark.parametrize(
    "time", [pl.lit(2**31 - 1).cast(pl.Date), pl.lit(2**63 - 1).cast(pl.Datetime)]
)
def test_an_infinite_time_is_refused_by_name(tmp_path, time):
    pl.select(key=1, until=time).write_parquet(path := tmp_path / "in.parquet")
    with pytest.raises(InputError, match="'until' has a time beyond"):
        run(Load(), path)


def test_a_frames_malformed_rows_count_against_all_of_it(store, monkeypatch):
    monkeypatch.setattr(flow, "CHUNK", 1_000)
    frame = pl.DataFrame({"key": range(1_000), "at": ["soon"] * 9 + ["2026-01-01"] * 991})
    with tasks_in_this_process():
        assert publish_frame(frame, store, time="at").manifest.rows_skipped == {"malformed": 9}
        with pytest.raises(InputError, match=r"(?s)9 of the 100 rows of the frame.*'soon'"):
            publish_frame(frame.head(100), store, time="at")


class Pairs(Job):
    def map(self, row):
        yield row["key"], {"a": row["a"], "b": row["b"], "big": 10**30 * len(row["key"][1:])}


@pytest.mark.parametrize(
    ("job", "name"),
    [
        (Load(), "in.parquet"),
        (Load(value="a,b"), "in.parquet"),
        (Load(), "in.json"),
        (Pairs(), "in.parquet"),
    ],
)
def test_infinity_is_counted(tmp_path, job, name):
    rows = [
        {"key": "k", "a": math.inf, "b": [1.0, -math.inf]},
        {"key": "kk", "a": math.nan, "b": [math.inf]},
    ]
    stored = run(job, saved(tmp_path / name, rows))
    assert stored["k"]["b"] == [1, None]
    assert [n for remark, n in stored.flow.counters.items() if "infinite" in remark] == [3]


@pytest.mark.parametrize("name", ["in.json", "in.parquet"])
def test_a_number_too_large_for_a_vector(tmp_path, name):
    path = saved(tmp_path / name, [{"key": "a", "value": [1e39]}])
    with pytest.raises((InputError, JobError), match="too large"):
        run(Load("bytes", value="value"), path)


def test_ratings_stay_ratings_beside_visitors(tmp_path):
    rows = [("u", "v", "a", 5), ("w", "x", "a", 5), ("w", "x", "b", 4)]
    path = write_csv(tmp_path / "in.csv", rows, ("user", "cookie", "item", "rating"))
    lists = run(Recommend(tune=False, exclude="bought", visitor="cookie"), path)
    assert set(items_of(lists["user/u"])) == {"a", "b"}
