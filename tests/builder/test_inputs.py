"""Files as people save them give the clean file's rows, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import zipfile
from datetime import UTC, datetime

import polars as pl
import pyarrow.feather
import pyarrow.orc
import pytest
import xlsxwriter
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from nightkv.builder import Column, InputError, Job, Load, Top, run_in_memory
from nightkv.builder.inputs import text as text_module
from nightkv.builder.inputs.formats import line_based
from nightkv.builder.jobs import usual_names
from support import put
from support.logs import run, write_csv

IDS = ["007", "7", "1e3", "NA", "12345678901234567890", "12345678901234567891", 'é,"x']
NOON = int(datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp())
ROWS = [[user, f"i{n}", NOON + n, n + 0.5] for n, user in enumerate(IDS)]
HEADER = ["user_id", "item_id", "timestamp", "amount"]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
CLEAN = [[*row] for row in ROWS]


class Rows(Job):
    """Stores the rows as the reader gives them."""

    def run(self, flow):
        columns = [
            Column(
                "user", "id", usual=usual_names.USER, weak=usual_names.WEAK_USER, is_subject=True
            ),
            Column("item", "id", usual=usual_names.ITEM),
            Column(
                "time", "time", usual=usual_names.TIME, weak=usual_names.WEAK_TIME, required=False
            ),
            Column("amount", "number", required=False),
        ]
        rows = flow.read(columns=columns).collect()
        return flow.from_frame(pl.DataFrame({"key": "rows", "value": [rows.to_dicts()]}))


def read(path, **options):
    return [list(row.values()) for row in run(Rows(), path, **options)["rows"]]


def saved(tmp_path, content, name="log.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def as_csv(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return text.getvalue()


def as_jsonl(shape=lambda row: dict(zip(HEADER, row, strict=True)), rows=ROWS):
    return "".join(json.dumps(shape(row)) + "\n" for row in rows)


def as_parquet():
    buffer = io.BytesIO()
    frame = pl.DataFrame(ROWS, HEADER, orient="row")
    frame.with_columns(pl.from_epoch("timestamp")).write_parquet(buffer)
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("2.", "b/2."), content)
    return buffer.getvalue()


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=29)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


def as_workbook():
    frame = pl.DataFrame(ROWS, HEADER, orient="row").with_columns(pl.from_epoch("timestamp"))
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        frame.write_excel(book, position="A3")
        book.worksheets()[0].write("A1", "Orders"), book.add_worksheet("Empty")
    return buffer.getvalue()


def as_arrow(write):
    write(pyarrow.Table.from_pylist(OBJECTS), buffer := io.BytesIO())
    return buffer.getvalue()


def halves(compress):
    data = as_csv().encode()
    return compress(data[:70]) + compress(data[70:])


COMMAS = [[*row[:3], str(row[3]).replace(".", ",")] for row in ROWS]
VARIANTS = {
    "clean.csv": as_csv(),
    "bom.csv": "\ufeff" + as_csv(),
    "crlf.csv": as_csv(lineterminator="\r\n"),
    "cr.csv": as_csv(lineterminator="\r"),
    "no-last-newline.csv": as_csv().rstrip(),
    "all-quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "semicolons.csv": as_csv(COMMAS, delimiter=";"),
    "tabs.txt": as_csv(delimiter="\t"),
    "pipes.dat": as_csv(delimiter="|"),
    "empty-rows.csv": "\n" + as_csv().replace("\n", "\n\n,,,\n"),
    "title.csv": "Orders, March 2026\n\n" + as_csv(),
    "padded-title.csv": "Orders,,,\n,,,\n" + as_csv(),
    "excel-hint.csv": "sep=;\n" + as_csv(delimiter=";"),
    "trailing-separator.csv": as_csv([[*row, ""] for row in ROWS]),
    "header-case.csv": as_csv(header=[" UserID", "Item ID ", "TIMESTAMP", "Amount"]),
    "order.csv": as_csv([row[::-1] for row in ROWS], HEADER[::-1]),
    "joined-with-cat.csv": as_csv(ROWS[:3]) + "\ufeff" + as_csv(ROWS[3:]),
    "members.csv.gz": halves(gzip.compress),
    "frames.csv.zst": halves(zstandard.compress),
    "gzip-in-disguise.csv": gzip.compress(as_csv().encode()),
    "[odd] name*.csv": as_csv(),
    "clean.jsonl": as_jsonl(),
    "windows.json": "\ufeff" + as_jsonl().replace("\n", "\r\n\r\n"),
    "no-ending": as_jsonl(),
    "nested.jsonl": as_jsonl(
        lambda row: {"user": {"id": row[0]}, "event": dict(zip(HEADER[1:], row[1:], strict=True))}
    ),
    "clean.parquet": as_parquet(),
    "utf-16.txt": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-32.jsonl": as_jsonl().encode("utf-32"),
    "log.csv.bz2": halves(bz2.compress),
    "log.csv.xz": halves(lzma.compress),
    "long-window.zst": long_window(as_csv().encode()),
    "log.zip": zipped(
        {"a/1.csv": as_csv(ROWS[:3]), "2.jsonl": as_jsonl(rows=ROWS[3:]), "__MACOSX/x": "?"}
    ),
    "log.xlsx": as_workbook(),
    "log.feather": as_arrow(pyarrow.feather.write_feather),
    "log.orc": as_arrow(pyarrow.orc.write_table),
    "array.json": json.dumps(OBJECTS),
    "indented-array.json": json.dumps(OBJECTS, indent=2),
    "indented-objects.json": "\n".join(json.dumps(each, indent=1) for each in OBJECTS),
    "firehose": "".join(map(json.dumps, OBJECTS)),
    "nan.jsonl": as_jsonl().replace("}", ', "x": [NaN, -Infinity], "y": "NaN"}'),
    "recbole.inter": as_csv(header=[f"{name}:token" for name in HEADER], delimiter="\t"),
    "wide.csv": as_csv(
        [[*row, *"x" * 60] for row in ROWS], [*HEADER, *(f"Column no {n}x" for n in range(60))]
    ),
    "date-and-clock.csv": as_csv(
        [[*row[:2], "14/03/2026", row[3], f"12:00:0{n}"] for n, row in enumerate(ROWS)],
        [*HEADER[:2], "order_date", "amount", "order_time"],
    ),
    "unusual-name.csv": as_csv(header=["user_id", "item_id", "viewed_at", "amount"]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(tmp_path, name):
    assert read(saved(tmp_path, VARIANTS[name], name)) == CLEAN


@pytest.mark.parametrize(
    ("content", "advice", "options"),
    [
        (as_csv().encode("cp1252"), "line 8 is not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (as_csv(header=None), "--columns", {"columns": tuple(HEADER)}),
        (
            "".join("::".join(map(str, row)) + "\n" for row in ROWS),
            "--separator",
            {"columns": tuple(HEADER), "separator": "::"},
        ),
    ],
)
def test_the_message_names_the_option_that_settles_it(tmp_path, content, advice, options):
    with pytest.raises(InputError, match=f"log.csv.*{advice}"):
        read(saved(tmp_path, content))
    assert read(tmp_path / "log.csv", **options) == CLEAN


def test_two_likely_columns(tmp_path):
    with pytest.raises(InputError, match=r"'user_id' and 'CustomerID' could each.*--user"):
        read(saved(tmp_path, "user_id,CustomerID,item\n1,2,3\n"))


def column(tmp_path, name, cells, delimiter=",", **options):
    content = as_csv(
        [["u", "i", cell] for cell in cells], ["user", "item", name], delimiter=delimiter
    )
    place = 2 if name == "time" else 3
    return [row[place] for row in read(saved(tmp_path, content), **options)]


def test_every_spelling_of_one_instant(tmp_path):
    spellings = [
        *(f"{NOON}{more}" for more in ("", ".25", ",25", "123", "123456", "123456789")),
        *(f"2026-03-14{gap}12:00:00{end}" for gap in "T " for end in ("", "Z", ".5", ".123456Z")),
        *("2026-03-14T14:00:00+02:00", "2026-03-14 07:00:00.5-0500", "2026-03-14 12:00:00 UTC"),
        *("2026-03-14T12", "20260314T120000", "20260314T120000Z"),
        *("2026-03-14 12:00", "2026/03/14 12:00:00", "20260314120000", "14.03.2026 12:00"),
        *("14/Mar/2026:13:00:00 +0100", "14/03/26 12:00", "Sat, 14 Mar 2026 12:00:00 GMT"),
    ]
    assert column(tmp_path, "time", spellings) == [NOON] * len(spellings)
    for spelling in [*spellings, "3/14/2026 12:00 PM"]:
        assert column(tmp_path, "time", [spelling]) == [NOON], spelling


def test_ambiguous_dates_and_numbers_are_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"'03/04/2026'.*--date-order"):
        column(tmp_path, "time", ["03/04/2026"])
    march, april = (
        column(tmp_path, "time", ["03/04/2026"], date_order=o)[0] for o in ("mdy", "dmy")
    )
    assert april - march == 30 * 86_400
    with pytest.raises(InputError, match=r"46095\.5 could be.*--time-format serial"):
        column(tmp_path, "time", ["46095.5"])
    assert column(tmp_path, "time", ["46095,5"], time_format="serial") == [NOON]
    assert column(tmp_path, "time", ["46095"], time_format="epoch") == [46_095]
    with pytest.raises(InputError, match=r"'1,234'.*--decimal-mark"):
        column(tmp_path, "amount", ["1,234", "5"])
    with pytest.raises(InputError, match=r"'1\.234'.*--decimal-mark"):
        column(tmp_path, "amount", ["1.234", "5"], ";")
    assert column(tmp_path, "amount", ["1,234"], decimal_mark=",") == [1.234]
    assert column(tmp_path, "amount", ["1.234", "2,5", "(3)", "NA"], ";") == [1234, 2.5, -3, None]
    assert column(tmp_path, "amount", ["1,234", "$2.50"]) == [1234, 2.5]


def test_one_id_in_every_format(tmp_path):
    saved(tmp_path, "item\n42\n42.0\n042.0\n4.20\n", "a.csv")
    saved(
        tmp_path,
        '{"item":42}\n{"item":"42"}\n{"item":42.0}\n{"item":123456789012345678901}\n',
        "b.jsonl",
    )
    saved(tmp_path, "user;item\nu;42,0\n", "semicolons.csv")
    pl.DataFrame({"item": [42]}).write_parquet(tmp_path / "c.parquet")
    pl.DataFrame({"item": [42.0, float("nan")]}).write_parquet(tmp_path / "d.parquet")
    counts = {entry["item"]: entry["count"] for entry in run(Top(), tmp_path)["top"]}
    assert counts == {"42": 8, "042.0": 1, "4.20": 1, "123456789012345678901": 1}
    pl.DataFrame({"item": [2.0**60]}).write_parquet(tmp_path / "e.parquet")
    with pytest.raises(InputError, match=r"e\.parquet.*too large to be exact"):
        run(Top(), tmp_path)


def test_a_field_that_the_first_lines_lack(tmp_path):
    lines = '{"Item":"a"}\n' * 500 + '{"Item":"b","userId":1,"ts":1773489600}\n'
    assert read(saved(tmp_path, lines, "log.jsonl"))[-1] == ["1", "b", NOON, None]
    with pytest.raises(InputError, match=r"no user column.*'Item'"):
        read(saved(tmp_path, '{"Item":"a"}\n', "log.jsonl"))


def test_a_list_to_unnest(tmp_path):
    sessions = (
        '{"session":1,"events":[{"aid":5,"ts":1773489600},{"aid":6}]}\n{"session":2,"events":[]}\n'
    )
    path = saved(tmp_path, sessions, "log.jsonl")
    with pytest.raises(InputError, match="--unnest"):
        read(path)
    assert read(path, unnest="events") == [
        ["1", "5", NOON, None],
        ["1", "6", None, None],
        ["2", None, None, None],
    ]


def test_an_access_log(tmp_path):
    line = '{} - - [14/Mar/2026:12:00:00 +0000] "GET {} HTTP/1.1" {} 5 "-" "a \\"b\\""\n'.format
    lines = line("::1", "/p/7?x=1", 200) + line("a", "/about", 200) + line("b", "/p/8", 404)
    path = saved(tmp_path, lines + line("c", "/p/9", 200)[:-6] + "\n", "access.log.1")
    options = {"item_pattern": r"^/p/(\d+)", "max_malformed": 0.5}
    assert read(path, **options) == [["::1", "7", NOON, None]]
    (file,) = run(Rows(), path, **options).files
    assert file.skipped == {"malformed": 1, "not an item's path": 1, "failed request": 1}


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("log.csv", b"u,i"),
        ("log.csv", b"u,i,1,2,3"),
        ("log.csv", b'u,"i,1,2'),
        ("log.csv", b'u,"i"x,1,2'),
        ("log.csv", b"u,i,yesterday,2"),
        ("log.csv", b"u,i,1,lots"),
        ("log.csv", b"\xff\xfe\x00junk"),
        ("log.jsonl", b'{"user_id": "u", "item'),
        ("log.jsonl", b"[1]"),
    ],
)
def test_malformed_rows_are_counted_and_shown_and_cost_no_other_row(tmp_path, name, bad):
    rows = [[f"u{n}", "i", NOON, 1.0] for n in range(200)]
    lines = (as_csv(rows) if name == "log.csv" else as_jsonl(rows=rows)).encode().split(b"\n")
    path = saved(tmp_path, b"\n".join([*lines[:50], bad, *lines[50:]]), name)
    assert read(path) == rows
    result = run(Rows(), path)
    assert (result.files[0].rows, result.files[0].skipped) == (201, {"malformed": 1})
    assert result.report["malformed"][0].startswith(f"{path}, line 51: ")
    with pytest.raises(InputError, match=r"(?s)1 of the 201 rows.*0\.1%.*line 51"):
        read(path, max_malformed=0.001)


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zstandard.ZstdCompressor(write_checksum=True).compress,
        lambda data: zipped({"a.csv": data}),
    ],
)
def test_a_cut_or_corrupt_archive_always_fails(tmp_path, compress):
    data = compress(as_csv([[f"u{n}", "i", n, 1] for n in range(40_000)]).encode())
    middle = len(data) // 2
    for damaged in (
        b"",
        data[:1],
        data[:3],
        data[:middle],
        data[:-1],
        data[:middle] + b"?" + data[middle + 1 :],
    ):
        with pytest.raises(InputError, match=r"log\.csv\.gz"):
            read(saved(tmp_path, damaged, "log.csv.gz"), max_malformed=1)


def test_folders_as_spark_leaves_them(tmp_path):
    for day in ("2026-03-14", "2026-03-15"):
        write_csv(tmp_path / f"date={day}" / "part-0.csv", [["u", day]], ["user", "item"])
    for marker in ("_SUCCESS", "date=2026-03-14/.part-0.csv.crc"):
        saved(tmp_path, b"\0junk", marker)
    saved(tmp_path, "", "empty.csv")
    write_csv(tmp_path / "_old" / "part-0.csv", [["u", "old"]], ["user", "item"])
    put(tmp_path / "shop", {"key": "of a store that lies among the logs"})
    expected = [["u", "2026-03-14", NOON - 43_200, None], ["u", "2026-03-15", NOON + 43_200, None]]
    assert read(tmp_path) == read([f"{tmp_path}/*/*.csv", tmp_path / "date=2026-03-15"]) == expected
    (tmp_path / "date=2026-03-15" / "_temporary").mkdir()
    for source in (tmp_path, f"{tmp_path}/*/*.csv"):
        with pytest.raises(InputError, match="still being written"):
            read(source)
    with pytest.raises(InputError, match="no input file"):
        read(tmp_path / "absent")


def test_a_file_that_changes_during_the_build(tmp_path):
    path = saved(tmp_path, "a\n", "log.txt")

    class Appends(Job):
        def map(self, record):
            os.truncate(path, 10)
            yield "k", 1

    with pytest.raises(InputError, match=r"log\.txt changed during the build"):
        run(Appends(), path)


cells = st.text('ab,"\n é^x', max_size=6)


@given(rows=st.lists(st.tuples(cells, cells), max_size=40), size=st.integers(8, 80))
def test_chunks_end_where_records_do(tmp_path_factory, rows, size):
    model = {f"x^{n}": {"a": a, "b": b} for n, (a, b) in enumerate(rows)}
    content = as_csv([[key, *row.values()] for key, row in model.items()], ["key", "a", "b"])
    with pytest.MonkeyPatch.context() as patch:
        for module in (text_module, line_based):
            patch.setattr(module, "CHUNK", size)
        assert run(Load(), saved(tmp_path_factory.mktemp("csv"), content), quotes="csv") == model


def test_two_stray_quotes_do_not_swallow_the_rows_between(tmp_path):
    path = saved(tmp_path, 'key\tvalue\na\t"Big\nb\tplain\nc\t12"\n', "in.tsv")
    with pytest.raises(InputError, match=r"line 2 makes one field of 3 lines.*--quotes none"):
        run(Load(value="value"), path)
    assert run(Load(value="value"), path, quotes="none") == {"a": '"Big', "b": "plain", "c": '12"'}
    assert run(Load(value="value"), path, quotes="csv") == {"a": "Big\nb\tplain\nc\t12"}


def test_a_row_never_takes_the_headers_place_or_the_reverse(tmp_path):
    class Keys(Job):
        def map(self, record):
            yield record["sku"], len(record)

    assert run(Keys(), saved(tmp_path, "sku,title,\na,Tea,x\nb,Cup,y\n")) == {"a": 3, "b": 3}
    assert run(Keys(), saved(tmp_path, "Stock,March\n\nsku,title,n\na,Tea,x\n")) == {"a": 3}
    with pytest.raises(InputError, match="3 fields where the header has 2"):
        run(Keys(), saved(tmp_path, "sku,title\na,Tea,x\nb,Cup,y\n"))
    assert len(read(saved(tmp_path, "user_id,item_id\nu,a\nUser ID,ItemID\nv,b\n"))) == 2
    with pytest.raises(InputError, match="line 3 is a header with the columns in another order"):
        read(saved(tmp_path, "user_id,item_id\nu,a\nitem_id,user_id\nb,v\n"))


def test_anonymous_first_lines_do_not_make_sessions_the_users(tmp_path):
    anonymous = '{"user_id":null,"session_id":"s","item":"a"}\n' * 500
    path = saved(tmp_path, anonymous + '{"user_id":"u","session_id":"s","item":"b"}\n', "log.jsonl")
    with pytest.raises(InputError, match=r"'user_id' is filled in only.*'session_id'.*--user"):
        read(path)


def test_nested_parquet_and_partition_columns(tmp_path):
    (tmp_path / "day=1").mkdir()
    pl.DataFrame({"product": [{"id": 7}]}).write_parquet(tmp_path / "day=1/part.parquet")
    assert run(Load(key="product.id"), tmp_path) == {"7": {"product": {"id": 7}, "day": "1"}}


def test_inches_in_unquoted_fields_are_text(tmp_path):
    content = 'key,value\na,5" disk\nb,"two\nlines"\nc,7" disk\n'
    assert run(Load(value="value"), saved(tmp_path, content)) == {
        "a": '5" disk',
        "b": "two\nlines",
        "c": '7" disk',
    }


def test_lines_are_kept_as_they_are():
    class Lines(Job):
        def map(self, record):
            yield "lines", record["line"]

        def reduce(self, key, values):
            yield key, list(values)

    lines = ["x^ looks like zlib", "", ' a,"b ']
    assert run_in_memory(Lines(), lines) == {"lines": lines}
