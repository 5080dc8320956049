"""Which files hold rows, and that damage to one is never taken for its end."""

import bz2
import gzip
import json
import lzma
import random
import shutil
from compression import zstd
from contextlib import suppress

import pytest

from nightkv.builder import InputError, Load
from nightkv.builder.inputs.compression import unpacking
from support import flipped
from support.logs import night, run, write_csv

HALVES = [b"key,value\n1,a\n", b"2,b\n3,c\n"]
CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}


@pytest.mark.parametrize("codec", CODECS)
def test_no_damage_to_a_later_stream_is_hidden(tmp_path, codec):
    first, second = map(CODECS[codec], HALVES)
    (path := tmp_path / f"in.csv.{codec}").write_bytes(first + second)
    assert run(Load(value="value"), path) == {"1": "a", "2": "b", "3": "c"}
    damaged = [flipped(second, at, bit) for at in range(len(second)) for bit in (1, 128)]
    for stream in [*damaged, *(second[:end] for end in range(1, len(second)))]:
        path.write_bytes(first + stream)
        content = None
        with suppress(Exception), path.open("rb") as raw:
            content = unpacking(raw).read()
        assert content in (None, b"".join(HALVES))
    path.write_bytes(first + flipped(second, 0))
    with pytest.raises(InputError, match="cut, corrupt"):
        run(Load(), path)


def test_padding_between_streams(tmp_path):
    (path := tmp_path / "in.csv.xz").write_bytes(
        bytes(8).join(map(lzma.compress, HALVES)) + bytes(4)
    )
    assert len(run(Load(), path)) == 3


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("manifest", '{\n"entries": [\n{"url": "s3://b/0000_part_00"}\n]\n}', "a description"),
        ("manifest.csv", "s3://b/out/0000_part_00\n", "a description"),
        ("export_info_7.json", '{"exportTaskIdentifier": "7"}', "a description"),
        ("7.csv.metadata", "\0\1", "a description"),
        ("table.sql", "CREATE TABLE t (a int);", "an SQL script"),
        ("manifest-files.md5", "abc", "a checksum"),
        ("README.md", "# Export", "a document"),
        ("ELBAccessLogTestFile", "Enable AccessLog for ELB: shop", "a marker"),
    ],
)
def test_a_side_file_is_passed_over_by_name(tmp_path, name, content, kind):
    (tmp_path / "0000_part_00").write_text("a\nb\n")
    (tmp_path / name).write_text(content)
    stored = run(Load(), tmp_path, columns=("key",))
    assert stored.keys() == {"a", "b"}
    [line] = stored.report["passed over"]
    assert line.startswith(f"{tmp_path / name} is {kind}")


@pytest.mark.parametrize("name", ["manifest.csv", "product_metadata.json", "summary.jsonl"])
def test_rows_under_such_a_name_are_read(tmp_path, name):
    write_csv(tmp_path / "a.csv", [("a", 1)], ("key", "files"))
    rows = '{"key": "b", "files": 2}\n{"key": "c", "files": 3}\n'
    (tmp_path / name).write_text("key,files\nb,2\nc,3\n" if name.endswith("csv") else rows)
    assert run(Load(), tmp_path).keys() == {"a", "b", "c"}


def test_rows_that_look_like_a_description_are_read(tmp_path):
    write_csv(tmp_path / "a.csv", [("a", 1)], ("key", "files"))
    write_csv(tmp_path / "summary.csv", [("b", "s3://x/a.csv")], ("key", "files"))
    (tmp_path / "metadata.json").write_text('{"key": "c", "files": ["x/a.csv"]}')
    assert run(Load(), tmp_path).keys() == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"-- dump\nINSERT INTO t VALUES (1);\n", "SQL script"),
        (b"SQLite format 3\0", "SQLite database"),
        (b"PGDMP\1", "PostgreSQL archive"),
        (b"<!DOCTYPE html>\n<p>Sign in</p>\n", "HTML"),
    ],
)
def test_what_may_hold_rows_is_refused_by_name(tmp_path, content, kind):
    write_csv(tmp_path / "a.csv", [("a", 1)], ("key", "n"))
    (tmp_path / "b.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"b.csv: it is .*{kind}"):
        run(Load(), tmp_path)


@pytest.mark.parametrize("source", ["table", "table/*.csv", "table.zip"])
def test_only_committed_files_count(tmp_path, source):
    names = {write: f"part-0-tid-{write}-x-c000.csv" for write in (1, 2, 3, 4)}
    for write, name in names.items():
        write_csv(tmp_path / "table" / name, [(write, "x")], ("key", "value"))
    for write in (1, 2, 3):  # the markers of 4 have been cleaned up
        (tmp_path / f"table/_started_{write}").touch()
    for write, removed in ((1, []), (2, [names[1]])):
        commit = {"added": [names[write]], "removed": removed}
        (tmp_path / f"table/_committed_{write}").write_text(json.dumps(commit))
    shutil.make_archive(tmp_path / "table", "zip", tmp_path / "table")
    assert run(Load(), tmp_path / source).keys() == {"2", "4"}


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_window_of_small_files_stays_in_the_ledger(tmp_path, store, size):
    def day(number):
        value = random.Random(number).randbytes(size // 2).hex()
        return write_csv(tmp_path / f"in/{number:03}.csv", [(number, value)], ("key", "value"))

    first, *_ = map(day, range(274))
    for _ in range(2):  # `load` remembers a file from its second night on
        night(Load(), store, tmp_path / "in")
    first.unlink()
    day(274)
    report = night(Load(), store, tmp_path / "in").manifest.report
    assert report["read_tasks_reused"] > 274 * 2 / 3  # all but the first and the last bundle
