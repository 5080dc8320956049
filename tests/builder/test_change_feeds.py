"""What change-capture tools write gives the table that they were watching."""

import base64
import json
import shlex

import polars as pl
import pytest

from nightkv.builder import BuildOptions, InputError, Load, publish_frame
from support import contents
from support.logs import night, tasks_in_this_process, write_csv

ONTO = BuildOptions(onto="live")
TABLE = {str(n): {"id": n, "shop": "a", "bio": f"text {n}"} for n in range(1, 601)}
MARKER = "__debezium_unavailable_value"


@pytest.fixture
def load(tmp_path, store):
    def load(rows, options=None, **parameters):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return night(Load(**parameters), store, path, options)

    return load


def debezium(row, is_delete):
    before, after = (row, None) if is_delete else (None, row)
    return {"payload": {"before": before, "after": after, "op": "d" if is_delete else "c"}}


def mongodb(row, is_delete):
    change = {"operationType": "delete"} if is_delete else {"fullDocument": row}
    return {"operationType": "insert", "documentKey": {"id": row["id"]}} | change


def supabase(row, is_delete):
    if is_delete:
        return {"type": "DELETE", "record": None, "old_record": row}
    return {"type": "INSERT", "record": row, "old_record": None}


@pytest.mark.parametrize("updates", [0, 1, 590])
@pytest.mark.parametrize(
    ("feed", "row", "delete_when"),
    [
        (debezium, "payload.after", "payload.op=d"),
        (mongodb, "fullDocument", "operationType=delete"),
        (supabase, "record", "type=delete"),
    ],
)
def test_a_delete_has_its_key_elsewhere(load, store, feed, row, delete_when, updates):
    columns = {"key": f"{row}.id", "value": row}
    load([feed(each, False) for each in TABLE.values()], **columns)
    changed = {key: TABLE[key] | {"bio": "new"} for key in list(TABLE)[:updates]}
    changes = [*(feed(each, False) for each in changed.values()), feed(TABLE["600"], True)]
    assert load(changes, ONTO, delete_when=delete_when, **columns).status == "published"
    assert contents(store) == {key: each for key, each in (TABLE | changed).items() if key != "600"}


def test_a_delete_with_a_key_of_two_columns(load, store):
    columns = {"key": "payload.after.shop,payload.after.id", "value": "payload.after.bio"}
    load([debezium(row, False) for row in TABLE.values()], **columns)
    load([debezium(TABLE["7"], True)], ONTO, delete_when="op=d", **columns)
    assert contents(store).keys() == {f"a:{key}" for key in TABLE} - {"a:7"}


@pytest.mark.parametrize("key", ["fullDocument.id", "documentKey.id"])
def test_an_update_without_its_row_deletes_nothing(load, store, key):
    columns = {"key": key, "value": "fullDocument"}
    load([mongodb(row, False) for row in TABLE.values()], **columns)
    changes = [mongodb(TABLE["1"], False), {"operationType": "update", "documentKey": {"id": 2}}]
    outcome = load(changes, ONTO, delete_when="operationType=delete", **columns)
    assert [each.gate for each in outcome.blocked_by] == ["skipped-rows"]
    assert contents(store) == TABLE


def test_a_night_of_deletes_needs_only_keys(tmp_path, store):
    rows = [(n, n, "2026-01-01") for n in range(20)]
    columns = {"value": "price", "time": "at"}
    night(Load(**columns), store, write_csv(tmp_path / "a.csv", rows, ("key", "price", "at")))
    job = Load(delete_when="op=delete", **columns)
    night(job, store, write_csv(tmp_path / "b.csv", [(3, " Delete ")], ("key", "op")), ONTO)
    with tasks_in_this_process():
        frame = pl.DataFrame({"key": [4], "op": ["delete"]})
        publish_frame(frame, store, options=ONTO, delete_when="op=delete", **columns)
    assert contents(store).keys() == set(map(str, range(20))) - {"3", "4"}
    with pytest.raises(InputError, match="no column 'price' among 'key', 'op'"):
        night(job, store, write_csv(tmp_path / "c.csv", [(5, "add")], ("key", "op")), ONTO)


@pytest.mark.parametrize(
    ("given", "words"),
    [("delete", "UD"), ("true", "01"), ("dlete", ["update", "delete"]), ("d", ["d", "REMOVE"])],
)
def test_another_word_for_delete_blocks_and_is_named(load, store, given, words):
    load(TABLE.values(), key="id")
    changes = [TABLE[str(n)] | {"op": word} for n, word in enumerate(words, 1)]
    [objection] = load(changes, ONTO, key="id", delete_when=f"op={given}").blocked_by
    assert objection.gate == "delete-when" and len(contents(store)) == len(TABLE)
    advised = shlex.split(objection.text)[-1]
    assert load(changes, ONTO, key="id", delete_when=advised).status == "published"
    assert TABLE.keys() - contents(store).keys() == ({"1", "2"} if given == "d" else {"2"})


def test_a_column_that_is_filled_only_in_deletes(load, store):
    load(TABLE.values(), key="id")
    changes = [TABLE[str(n)] | {"gone": at} for n, at in enumerate([None, "NULL", "2026-01-01"], 1)]
    load(changes, ONTO, key="id", delete_when="gone=*")
    assert TABLE.keys() - contents(store).keys() == {"3"}


def test_an_update_that_changes_the_key_of_an_exported_table(load, store):
    load(TABLE.values(), key="id", value="id,shop,bio")
    moved = TABLE["1"] | {"id": 999}
    changes = [{"type": "update", "data": moved, "old": {"id": 1}}]
    load(changes, ONTO, key="data.id", value="data", delete_when="type=delete")
    assert contents(store) == {key: TABLE[key] for key in TABLE.keys() - {"1"}} | {"999": moved}


def test_a_time_in_the_future_that_was_accepted_blocks_no_later_night(load):
    load([{"key": 1, "at": "9999-12-31"}], BuildOptions(force=True), time="at")
    outcome = load([{"key": 2, "at": "2026-01-01"}], ONTO, time="at")
    assert (outcome.status, outcome.manifest.newest_event) == ("published", "2026-01-01T00:00:00Z")


def test_a_night_without_deletes_is_only_noted(load):
    load(TABLE.values(), key="id")
    outcome = load([TABLE["1"] | {"bio": "b", "op": "U"}], ONTO, key="id", delete_when="op=D")
    assert outcome.status == "published"
    assert outcome.manifest.report["hints"] == ["no row matches --delete-when: its column has 'u'"]


@pytest.mark.parametrize(
    "marker",
    [
        MARKER,
        "unchanged-toast-datum",
        base64.b64encode(MARKER.encode()).decode(),
        [MARKER],
        list(MARKER.encode()),
    ],
)
def test_a_value_that_is_marked_as_unchanged_stays(load, store, marker):
    load([{"key": 1, "tier": "tin", "page": {"bio": "long"}, "notes": "many"}])
    change = {"key": 1, "tier": f"not {MARKER}", "page": {"bio": marker}, "notes": marker}
    assert load([change], ONTO).manifest.changes.kept == 2
    assert contents(store)["1"] == {
        "tier": change["tier"],
        "page": {"bio": "long"},
        "notes": "many",
    }


def test_a_marker_is_found_however_its_json_is_spaced(store, tmp_path):
    def load(name, page, options=None):
        write_csv(tmp_path / name, [(1, json.dumps(page, indent=2))], ("key", "page"))
        night(Load(value="page", value_type="json"), store, tmp_path / name, options)

    load("whole.csv", {"seen": 7, "n": 1})
    load("changes.csv", {"seen": list(MARKER.encode()), "n": 2}, ONTO)
    assert contents(store) == {"1": {"seen": 7, "n": 2}}


def test_a_marker_with_no_old_value_blocks(load, store):
    load([{"key": 1, "bio": "long"}], value="bio")
    assert load([{"key": 1, "bio": MARKER}], ONTO, value="bio").status == "unchanged"
    [objection] = load([{"key": 2, "bio": MARKER}], ONTO, value="bio").blocked_by
    assert objection.gate == "unchanged-value" and contents(store) == {"1": "long"}
