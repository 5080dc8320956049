"""What databases write as text reads as the rows that they hold, once the advice is followed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightkv.builder import BuildOptions, InputError, InputOptions, Load, Recommend, Top
from nightkv.builder.inputs import text as text_module
from support import PROJECT, contents, nightkv
from support.logs import follow, night, run, shop_events, write_csv

DUMPS = PROJECT / "tests/fixtures/dumps"
NOTES = json.loads((DUMPS / "notes.json").read_text())
NAMES = ("id", "note", "last")


def as_advised(job, path, **options):
    with pytest.raises(InputError, match="--escapes") as refusal:
        run(job, path, **options)
    return run(job, path, escapes=follow(refusal.value, "--escapes"), **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("postgresql.tsv", {}),
        ("postgresql-pipes.txt", {}),
        ("mariadb-outfile.txt", {"columns": NAMES}),
        ("mariadb-enclosed.csv", {"columns": NAMES}),
        ("spark.csv", {}),
    ],
)
def test_a_real_programs_dump(name, options):
    # Spark writes null as an empty cell, and doesn't escape a text that looks like a dump's null.
    notes = NOTES | {"9": None, "10": ""} if name == "spark.csv" else NOTES
    stored = as_advised(Load(key="id"), DUMPS / name, **options)
    assert stored == {key: {"note": note, "last": "z"} for key, note in notes.items()}


def test_plain_csv_with_backslashes_needs_no_option():
    stored = run(Load(key="id", value="note"), DUMPS / "postgresql.csv")
    assert stored == {key: note or "" for key, note in NOTES.items()}


def test_a_client_that_spells_null_as_a_word():
    options = {"placeholders": ("NULL",)}
    assert as_advised(Load(key="id", value="note"), DUMPS / "mariadb-batch.tsv", **options) == {
        key: note for key, note in NOTES.items() if note
    }


WRITERS = {
    "named": str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}),
    "literal": str.maketrans({"\\": "\\\\", "\n": "\\\n", "\t": "\\\t", "\r": "\\r"}),
}
CELLS = st.none() | st.text('ab "\\\n\r\tNn,é', max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from([*WRITERS]))
def test_any_text_comes_back(tmp_path_factory, rows, writer):
    path = tmp_path_factory.mktemp("dump") / "table.txt"
    cells = [["\\N" if c is None else c.translate(WRITERS[writer]) for c in row] for row in rows]
    path.write_bytes("".join(f"{n}\t{a}\t{b}\n" for n, (a, b) in enumerate(cells)).encode())
    options = {"columns": ("key", "a", "b"), "separator": "\t", "quotes": "none"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_module, "CHUNK", 16)
        stored = run(Load(), path, escapes="backslash", **options)
    assert stored == {str(n): {"a": a, "b": b} for n, (a, b) in enumerate(rows)}


@pytest.mark.parametrize("separator", [",", "\t"])
def test_paths_and_patterns_are_no_sign_of_escapes(tmp_path, separator):
    rows = {"1": "C:\\temp\\new", "2": "C:\\shop", "3": "\\d+\\.\\d"}
    path = write_csv(tmp_path / "in.csv", rows.items(), ("key", "value"), delimiter=separator)
    assert run(Load(value="value"), path) == rows


def test_escapes_in_a_column_that_is_not_read_stop_nothing(tmp_path):
    (path := tmp_path / "in.tsv").write_text("user\titem\tnote\n1\ta\ttwo\\nlines\n")
    assert run(Top(), path)["top"] == [{"item": "a", "count": 1}]


def test_backslashes_may_be_kept(tmp_path):
    (path := tmp_path / "in.tsv").write_text("key\tvalue\n1\ta\\nb\n")
    assert run(Load(value="value"), path, escapes="none") == {"1": "a\\nb"}


@pytest.mark.parametrize(
    "content",
    [
        "key\x01name\n1\x01tea\n2\x01mug\n",
        "key|name\n1|tea\n2|mug\n(2 rows)\n",
        "key,name\n---,----\n1,tea\n2,mug\n\n(2 rows affected)\n",
        "key\tname\n1\ttea\n2\tmug\n\\.\n",
    ],
)
def test_what_a_client_prints_around_the_rows(tmp_path, content):
    (path := tmp_path / "000000_0").write_text(content)
    assert run(Load(value="name"), path) == {"1": "tea", "2": "mug"}


@pytest.mark.parametrize("name", ["in.tsv", "in.jsonl"])
def test_load_has_the_placeholders_that_it_is_given(tmp_path, name):
    rows = [("1", "x", "5"), ("\\N", "x", "6"), ("3", "\\N", "7"), ("4", "y", "\\N")]
    path = write_csv(tmp_path / name, rows, ("a", "b", "c"), delimiter="\t")
    if name.endswith("jsonl"):
        path.write_text("\n".join(json.dumps(dict(zip("abc", r, strict=True))) for r in rows))
    words = {"placeholders": ("\\N",)}
    assert run(Load(key="a,b", value="c"), path, **words) == {"1:x": "5"}
    assert (
        run(Load(key="a"), path, **words)
        == run(Load(key="a", value="b,c"), path, **words)
        == {
            "1": {"b": "x", "c": "5"},
            "3": {"b": None, "c": "7"},
            "4": {"b": "y", "c": None},
        }
    )


def test_load_says_when_it_stores_the_mark_of_a_null(tmp_path):
    (path := tmp_path / "in.tsv").write_text("key\tvalue\n1\t\\N\nNULL\tNULL\n")
    stored = run(Load(value="value"), path)
    assert stored == {"1": "\\N", "NULL": "NULL"}
    [(remark, count)] = stored.flow.counters.items()
    assert "--placeholders '\\N'" in remark and count == 1


@pytest.mark.parametrize(
    "none", ["0000-00-00 00:00:00", "0000-00-00", "0001-01-01 00:00:00", "-infinity", "\\\\N"]
)
def test_no_date_is_no_time(tmp_path, none):
    rows = [(n, "a", "2026-01-02 03:04:05" if n % 4 else none) for n in range(40)]
    path = write_csv(tmp_path / "in.csv", rows, ("key", "name", "at"))
    stored = run(Load(time="at"), path)
    assert len(stored) == 40 and stored.files[0].latest == 1_767_323_045


def test_advice_on_the_catalogue_names_its_own_options(tmp_path, store):
    logs = write_csv(tmp_path / "logs.csv", shop_events(items=12))
    lines = [f'i{n};"Pot \\"{n}\\"";1,{n:03}\n' for n in range(12)]
    (catalogue := tmp_path / "items.csv").write_text("sku;name;margin\n" + "".join(lines))
    command = ["build", "recommend", store.location, logs, "--catalogue", catalogue, "--no-tune"]
    command += ["--catalogue-columns", "name", "--boost", "margin"]
    command += ["--catalogue-escapes", follow(nightkv(*command, status=1).stderr, "-escapes")]
    assert "with --catalogue-decimal-mark" in nightkv(*command, status=1).stderr
    nightkv(*command, "--catalogue-decimal-mark", ",")
    first = contents(store)["popular"][0]
    assert first["name"] == f'Pot "{first["item"][1:]}"'


def test_a_catalogue_whose_repeated_rows_disagree(tmp_path, store):
    logs = write_csv(tmp_path / "logs.csv", shop_events(items=12))
    rows = [(f"i{n}", "Mug", "\\N") for n in range(12)] + [("i3", "Tasse", ""), ("i4", "", "")]
    catalogue = write_csv(tmp_path / "items.csv", rows, ("sku", "name", "brand"))
    job = Recommend(tune=False, catalogue_columns=["name", "brand"])
    built = night(job, store, {"": logs, "catalogue": catalogue}).manifest
    [note] = [text for label, text in built.report["lines"] if label == "note"]
    assert "disagree in 'name' for 1 item, such as 'i3'" in note
    assert {entry["brand"] for entry in contents(store)["popular"]} <= {None, ""}


def test_a_space_after_each_separator_but_those_in_quotes(tmp_path):
    (path := tmp_path / "in.csv").write_text('name, key\n"tea,green", 1\nmug, 2\n')
    assert run(Load(value="name"), path) == {"1": "tea,green", "2": "mug"}


@pytest.mark.parametrize(
    "content",
    [
        " key | name \n-----+------\n   1 | tea\n(1 row)\n",
        " key \n-----\n   1\n(1 row)\n",
        "+-----+------+\n| key | name |\n+-----+------+\n|   1 | tea  |\n+-----+------+\n",
        "key        ,name\n-----------,----\n          1,tea \n",
    ],
)
def test_a_table_with_padded_cells_is_refused(tmp_path, content):
    (path := tmp_path / "in.txt").write_text(content)
    with pytest.raises(InputError, match="padded cells"):
        run(Load(), path)


def test_a_row_of_dashes_is_no_underline(tmp_path):
    (path := tmp_path / "in.csv").write_text("key,name\n--,-\n")
    assert run(Load(value="name"), path) == {"--": "-"}


def test_json_that_went_through_copy(tmp_path):
    lines = (json.dumps({"key": key, "value": note}) for key, note in NOTES.items() if note)
    (path := tmp_path / "in.json").write_text("\n".join(lines).replace("\\", "\\\\"))
    assert as_advised(Load(value="value"), path) == {k: note for k, note in NOTES.items() if note}


def test_a_dump_that_is_cut_within_an_escape(tmp_path):
    (path := tmp_path / "in.tsv").write_text("key\tvalue\n1\ta\n2\tb\\")
    with pytest.raises(InputError, match="line 3 ends in a backslash"):
        run(Load(), path, escapes="backslash")


def test_a_sign_at_the_start_of_a_file_holds_for_all_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "CHUNK", 16)
    (path := tmp_path / "in.csv").write_text("key,value\n1,\\N\n" + "2,plain\n" * 9 + "3,a\\nb\n")
    assert as_advised(Load(value="value"), path) == {"2": "plain", "3": "a\nb"}


def test_a_change_set_without_the_option_that_the_table_had(tmp_path, store):
    options = BuildOptions(reading=InputOptions(escapes="backslash"))
    night(Load(key="id"), store, DUMPS / "postgresql.tsv", options)
    (path := tmp_path / "in.tsv").write_text("id\tnote\tlast\n1\t\\N\tz\n")
    [objection] = night(Load(key="id"), store, path, BuildOptions(onto="live")).objections
    assert follow(objection, "--escapes") == "backslash"
