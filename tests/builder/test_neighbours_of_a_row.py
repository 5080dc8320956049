"""Where chunks are cut, and which rows and files lie beside a row, never change its values."""

import gzip
import random

import polars as pl
import pytest

from nightkv.builder import Column, InputError, Job, Top
from nightkv.builder.inputs import survey, text
from nightkv.builder.inputs.formats import json_documents, line_based
from support.logs import run, write_csv

CELLS = [
    "a",
    "",
    " b ",
    '"x,y"',
    '"two\nlines"',
    '"say ""hi"""',
    '5" disk',
    "c\rd",
    '"e\r\nf"',
    "é",
]
CSV_NOISE = ["", ",,", "x,y", 'k,"open"x,1', "k,1,2,3", "k,1,2,,", "id,a,b", "\ufeffid,a,b"]
VALUES = ["1", "1.0", "1.5e-7", "1.50", '"1.0"', "123456789012345678901", "null", "NaN", "true"]
VALUES += ['"\\u00e9"', '"\\ud800"', '{"x": 1}', "[1]", '1, "a": 2', '""']
JSON_NOISE = ["", "  ", "{", "[1]", '{"id": "z"}{"id": "y"}', "nonsense"]


class Rows(Job):
    kind = "text"

    def run(self, flow):
        columns = [Column("id"), *(Column(name, self.kind, required=False) for name in "ab")]
        rows = flow.read(columns=columns).collect().rows()
        return flow.from_frame(pl.DataFrame({"key": "rows", "value": [repr(rows)]}))


def read(files, kind="text"):
    result = run(Rows(kind=kind), files, max_malformed=1, quotes="csv")
    return eval(result["rows"]), [(file.rows, file.skipped) for file in result.files]


def in_chunks_of(patch, size):
    for module in (text, line_based, json_documents):
        patch.setattr(module, "CHUNK", size)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_a_row_reads_the_same_alone_in_any_chunk_and_in_a_bundle(
    tmp_path, monkeypatch, ending, seed
):
    chance, end = random.Random(seed), "\r\n" if seed % 2 else "\n"
    header = "id,a,b\n" if ending == "csv" else '{"id": "first", "a": "a", "b": "b"}\n'

    def line(number):
        if chance.random() < 0.15:
            return chance.choice(CSV_NOISE if ending == "csv" else JSON_NOISE) + end
        a, b = chance.choices(CELLS if ending == "csv" else VALUES, k=2)
        return (
            f"r{number},{a},{b}{end}"
            if ending == "csv"
            else f'{{"id":{number},"a":{a},"b":{b}}}{end}'
        )

    def saved(name, lines):
        (tmp_path / f"{name}.{ending}").write_bytes((header + "".join(lines)).encode())
        return tmp_path / f"{name}.{ending}"

    lines, first = list(map(line, range(60))), int(ending == "jsonl")
    files = [saved(f"{number:02}", [each]) for number, each in enumerate(lines)]
    alone, accounts = read(files)
    whole = read(saved("whole", lines))
    assert whole[0][first:] == [row for row in alone if row[0] != "first"] and len(whole[0]) > 30
    monkeypatch.setattr(survey, "_FILES_A_BUNDLE", {10**9: 400})
    assert read(files) == (alone, accounts)
    for size in (7, 40, 300):
        in_chunks_of(monkeypatch, size)
        assert read(tmp_path / f"whole.{ending}") == whole


@pytest.mark.parametrize("place", [0, 30, 60])
@pytest.mark.parametrize(
    ("kind", "doubtful", "proof", "value"),
    [("time", "03/04/2026", "04/13/2026", 1_772_582_400), ("number", "1.234", "2,5", 1_234)],
)
def test_one_proof_settles_a_whole_file_and_no_other(
    tmp_path, monkeypatch, kind, doubtful, proof, value, place
):
    rows = [(n, proof if n == place else doubtful, "") for n in range(61)]
    proven = write_csv(tmp_path / "1.csv", rows, ("id", "a", "b"), delimiter=";")
    unproven = write_csv(tmp_path / "2.csv", [("x", doubtful, "")], ("id", "a", "b"), delimiter=";")
    monkeypatch.setattr(survey, "_FILES_A_BUNDLE", {10**9: 400})
    with pytest.raises(InputError, match=f"2.csv.*{doubtful}"):
        read([proven, unproven], kind)
    for size in (30, 1 << 20):
        in_chunks_of(monkeypatch, size)
        assert [row[1] for row in read(proven, kind)[0]].count(value) == 60


def test_an_array_is_cut_anywhere_but_must_end(tmp_path, monkeypatch):
    content = (
        "[" + ",\n ".join(f'{{"id": "é}},{{{n}",\n "a": [{{"b": {n}}}]}}' for n in range(30)) + "]"
    )
    (path := tmp_path / "array.json").write_text(content)
    whole = read(path)
    in_chunks_of(monkeypatch, 11)
    assert read(path) == whole and len(whole[0]) == 30
    for cut in (1, 5):
        path.write_text(content[:-cut])
        with pytest.raises(InputError, match="cut"):
            read(path)


def test_many_small_files_keep_their_own_accounts_and_folders(tmp_path):
    for n in range(300):
        (path := tmp_path / f"hour={n // 100}/{n:03}.gz").parent.mkdir(exist_ok=True)
        rows = f'{{"item_id": "i{n % 2}"}}' * 3 + '{"x": 1}' * (n == 77) + "\nbad" * (n == 205)
        path.write_bytes(gzip.compress(rows.encode()))
    result = run(Top(key="hour"), tmp_path, max_malformed=0.5)
    assert result == {
        h: [{"item": "i0", "count": 150}, {"item": "i1", "count": 150}] for h in "012"
    }
    skipped = {n: file.skipped for n, file in enumerate(result.files) if file.skipped}
    assert skipped == {77: {"no item": 1}, 205: {"malformed": 1}}
    assert "205.gz, line 2: " in result.report["malformed"][0]
