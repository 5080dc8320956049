"""No change set is skipped, and what a message advises gets a store going again."""

import json
import shutil
import subprocess

import polars as pl
import pytest

from nightkv.builder import BuildOptions, Gates, InputError, Load, build, forget, publish_frame
from nightkv.store import RefusedError, Store
from nightkv.store.log.objections import BlockedError
from nightkv.store.releases.commands import hold, publish, resume, rollback
from nightkv.store.retention.pruning import Retention, prune
from support import NIGHTKV, PROJECT, contents, flip, nightkv, wait_for
from support.logs import tasks_in_this_process, write_csv

WHOLE = dict.fromkeys("abcdefghij", "0")


@pytest.fixture
def load(tmp_path, store):
    def load(name, rows=None, onto="live", accept=(), blocked=False, **options):
        """Without `rows`, the file of that name as it is."""
        path = tmp_path / f"{name}.csv"
        if rows is not None:
            write_csv(path, rows.items(), ("key", "value"))
        gates = Gates(accept=accept, required_keys=["absent"] * blocked)
        return build(
            Load(value="value"), store, path, BuildOptions(onto=onto, gates=gates, **options)
        )

    with tasks_in_this_process():
        load("sunday", WHOLE, onto=None, version="sun")
        yield load


def gates(outcome):
    return [objection.gate for objection in outcome.blocked_by]


def owed(store):
    return [debt.paths.rpartition("/")[2].removesuffix(".csv") for debt in store.state().debts]


def failed(load, store):
    with pytest.raises(InputError):
        load("monday")


def staged_before_a_forget(load, store):
    load("monday", {"a": "mon", "b": "mon"}, publish=False)
    forget(store, ["j"])


def blocked_and_pruned(load, store):
    load("monday", {"a": "mon", "b": "mon"}, blocked=True)
    prune(store, Retention(unpublished=0))


def withdrawn(load, store):
    load("monday", {"a": "mon", "b": "mon"})
    rollback(store, hold=False)


def passed_by_publish(load, store):
    load("monday", {"a": "mon", "b": "mon"})
    publish(store, "sun")


def passed_by_a_staged_whole_load(load, store):
    load("staged", WHOLE | {"i": "1"}, onto=None, version="whole", publish=False)
    load("monday", {"a": "mon", "b": "mon"})
    publish(store, "whole")


def held(load, store):
    hold(store)
    load("monday", {"a": "mon", "b": "mon"})
    resume(store)


@pytest.mark.parametrize(
    "mishap",
    [
        failed,
        staged_before_a_forget,
        blocked_and_pruned,
        withdrawn,
        passed_by_publish,
        passed_by_a_staged_whole_load,
        held,
    ],
)
def test_tuesday_waits_for_monday(load, store, mishap):
    mishap(load, store)
    tuesday = load("tuesday", {"b": "tue"}, version="tue")
    assert (gates(tuesday), owed(store)) == (["owed"], ["monday", "tuesday"])
    assert "monday.csv" in tuesday.objections[0] and contents(store)["b"] == "0"
    assert load("monday", {"a": "mon", "b": "mon"}, accept=["withdrawn"]).status == "published"
    assert load("tuesday", version="tue").status == "published" and owed(store) == []
    assert (contents(store)["a"], contents(store)["b"]) == ("mon", "tue")


def test_a_frame_is_known_by_its_rows_and_is_owed_if_it_fails(load, store):
    def published(rows, **more):
        frame = pl.DataFrame(rows, ["key", "value"], orient="row")
        return publish_frame(frame, store, value="value", options=BuildOptions(onto="live"), **more)

    with pytest.raises(InputError, match="no column"):
        published([("a", "mon"), ("b", "mon")], key="typo")
    assert gates(published([("b", "tue")])) == ["owed"]
    assert published([("b", "mon"), ("a", "mon")]).status == "published"
    assert published([("b", "tue")]).status == "published"
    assert gates(published([("a", "mon"), ("b", "mon")])) == ["repeat"]


def test_a_killed_build_is_owed(load, store, tmp_path):
    command = [NIGHTKV, "build", "load", store.location, "-", "--onto", "live", "--version", "mon"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        wait_for(lambda: store.state().building)
        process.kill()
    tuesday = write_csv(tmp_path / "tuesday.csv", [("b", "tue")], ("key", "value"))
    options = "--value", "value", "--onto", "live"
    told = nightkv("build", "load", store.location, tuesday, *options, status=3).stderr
    assert (
        "- as mon (started" in told
        and "--onto sun" in told
        and "publish " + store.location not in told
    )
    piped = "build", "load", store.location, "-", *options
    nightkv(*piped, input="key,value\nc,wed", status=3)
    told = nightkv(*piped, "--version", "mon", input="key,value\na,1").stderr
    assert "takes the place of - as mon (started" in told and "tuesday.csv" in told


def test_a_lazy_frame_that_fails_is_not_taken_for_the_next(load, store):
    rows, options = pl.LazyFrame({"key": ["a"], "value": ["x"]}), BuildOptions(onto="live")
    with pytest.raises(pl.exceptions.InvalidOperationError):
        publish_frame(rows.cast({"value": pl.Int8}), store, value="value", options=options)
    assert gates(publish_frame(rows, store, value="value", options=options)) == ["owed"]


def test_a_change_set_that_is_refused_its_name_is_owed(load, store):
    load("staged", WHOLE | {"i": "1"}, onto=None, version="mon", publish=False)
    prune(store, Retention(unpublished=0))
    with pytest.raises(RefusedError, match="pruned"):
        load("monday", {"a": "mon"}, version="mon")
    assert owed(store) == ["monday"] and load("monday").status == "published"


def test_a_late_retry_does_not_undo_the_whole_load_that_took_its_place(load, store):
    load("monday", {"a": "old"}, blocked=True)
    load("whole", WHOLE | {"a": "new"}, onto=None)
    assert (gates(load("monday")), owed(store), contents(store)["a"]) == (["repeat"], [], "new")


def test_the_same_rows_on_another_night(load, store):
    load("monday", {"a": "1"}, onto="sun", version="mon")
    assert load("tuesday", {"a": "1"}, onto="mon", version="tue").status == "published"
    load("wednesday", {"a": "5"}, blocked=True)
    assert (gates(load("thursday", {"a": "1"})), load("monday").status) == (["repeat"], "unchanged")
    assert (load("empty", {}, accept=["owed"]).status, owed(store)) == ("unchanged", [])


def test_an_old_change_set_does_not_put_old_values_back(load, store):
    (
        load("monday", {"a": "mon"}),
        load("same", {"a": "mon", "b": "0"}),
        load("tuesday", {"a": "tue"}),
    )
    assert load("tuesday").status == "unchanged"
    for name in ("monday", "same"):
        assert (gates(load(name)), owed(store), contents(store)["a"]) == (["repeat"], [], "tue")
    assert load("monday", accept=["repeat"]).status == "published"
    load("whole", WHOLE, onto=None)
    assert load("tuesday").status == "published"


def test_a_change_set_that_changes_nothing_today_may_do_so_after_an_earlier_one(load, store):
    load("monday", {"a": "mon"}, blocked=True)
    assert (load("empty", {}).status, owed(store)) == ("unchanged", ["monday"])
    assert gates(load("tuesday", {"a": "0"})) == ["owed"]
    load("monday"), load("tuesday")
    assert contents(store) == WHOLE
    assert (load("wednesday", {"b": "0"}).status, owed(store)) == ("unchanged", [])
    assert [debt.paths[-11:] for debt in rollback(store).owed] == ["tuesday.csv", "dnesday.csv"]


def test_a_night_is_mended_by_naming_its_base(load, store):
    load("3", {"a": "wrong", "c": "wrong"}), load("4", {"b": "4"}), load("5", {"a": "5"})
    done = rollback(store, "sun", hold=False)
    assert [file.path[-5:] for file in done.suspect_inputs] == ["3.csv", "4.csv", "5.csv"]
    assert gates(load("mended", {"a": "3"})) == ["owed"]
    assert gates(load("mended", onto="sun", blocked=True)) == ["require-key"]
    mended = load("mended", onto="sun")
    assert (mended.status, len(mended.owed), owed(store)) == ("published", 2, ["4", "5"])
    assert gates(load("5")) == ["owed"]
    load("4"), load("5")
    assert contents(store) == WHOLE | {"a": "5", "b": "4"}


def test_a_chain_of_names_catches_a_night_that_never_ran(load, store):
    assert load("monday", {}, onto="sun", version="mon").status == "published"
    with pytest.raises(RefusedError, match="follow tue, and the live version is mon"):
        load("wednesday", {"a": "wed"}, onto="tue", version="wed")
    assert load("monday", onto="sun", version="mon").status == "unchanged"
    load("tuesday", {"a": "tue"}, onto="mon", version="tue")
    assert owed(store) == ["wednesday"]
    assert load("wednesday", onto="tue", version="wed").status == "published"
    assert load("wednesday", onto="tue", version="wed").status == "unchanged"
    with pytest.raises(RefusedError, match="follow mon"):
        load("tuesday", onto="mon", version="tue")
    assert (contents(store)["a"], owed(store)) == ("wed", [])


@pytest.mark.parametrize("version", [None, "3b"])
def test_to_drop_a_night_twice_drops_no_second_one(load, store, version):
    load("3", {"a": "wrong"}), load("4", {"b": "4"}), rollback(store, "sun", hold=False)
    for _ in range(2):
        assert not load("empty", {}, onto="sun", version=version).blocked_by
        assert owed(store) == ["4"]


def test_a_whole_load_is_owed_too_and_keeps_its_place(load, store):
    load("whole", WHOLE | {"a": "whole"}, onto=None, blocked=True)
    assert gates(load("monday", {"b": "mon"})) == ["owed"]
    assert (load("whole", onto=None).status, owed(store)) == ("published", ["monday"])
    later = load("later", WHOLE | {"a": "whole"} | {"j": "0"} | {"i": "1"}, onto=None)
    assert owed(store) == [] and "monday.csv" in later.notes[0]


def test_publish_keeps_the_order(load, store):
    load("monday", {"a": "mon"}, publish=False, version="mon")
    load("tuesday", {"b": "tue"}, accept=["owed"])
    assert owed(store) == []
    with pytest.raises(BlockedError, match="meanwhile"):
        publish(store, "mon")
    nightkv("publish", store.location, "mon", status=3)


@pytest.mark.parametrize(
    ("text", "blocked_by"),
    [
        ("key,value\na,1\n\n,\nkey,value\nj,1\n", []),
        ("key,value\na,1\n,2\n", ["skipped-rows"]),
        ("key,value\n,2\n", ["skipped-rows"]),
        ('{"key":"a","value":"1"}\n{}\n\n{"key":null,"value":null}\n', []),
        ('{"key":"a","value":"1"}\n{"value":"2"}\n', ["skipped-rows"]),
    ],
    ids=range(5),
)
def test_a_row_that_is_skipped_is_an_objection_unless_it_says_nothing(
    load, store, tmp_path, text, blocked_by
):
    forget(store, ["j"])
    (path := tmp_path / "changes").write_text(text)
    job = Load(value="value", value_type="text")
    outcome = build(job, store, path, BuildOptions(onto="live"))
    assert (gates(outcome), len(owed(store))) == (blocked_by, len(blocked_by))


def test_accept_passes_one_gate_and_force_says_what_it_passed(load, store, tmp_path):
    few = write_csv(tmp_path / "few.csv", [("a", "1")], ("key", "value"))
    command = "build", "load", store.location, few, "--value", "value", "--require-key", "b"
    told = nightkv(*command, "--accept", "min-share", "--json", status=3)
    assert json.loads(told.stdout)["gates"] == ["require-key"] and "[min-share]" in told.stderr
    assert "--accept require-key" in told.stderr
    assert "'hold' is not one of" in nightkv(*command, "--accept", "hold", status=2).stderr
    told = nightkv(*command, "--force").stderr
    assert "[min-share]" in told and "[require-key]" in told and contents(store) == {"a": "1"}


def test_records_stay_small_and_a_version_from_long_ago_still_owes(load, store):
    load("staged", WHOLE | {"i": "1"}, onto=None, version="stale", publish=False)
    for night in range(45):
        load(f"night-{night}", {"a": str(night + 1)})
    assert gates(load("night-0")) == ["repeat"]
    assert len(store.state().encode()) < 14_000
    publish(store, "stale")
    assert gates(load("next", {"a": "next"})) == ["owed"]
    assert load("next", accept=["owed"]).status == "published"


def test_a_damaged_record_may_have_begun_a_change_set(load, store, root):
    load("monday", {"a": "mon"}, version="mon")
    with pytest.raises(InputError):
        load("absent")
    for file in sorted(root.glob("shop/releases/*"))[-3:]:
        flip(file, 90)
    assert len(rollback(store, "mon", force=True).owed) == 1


def test_a_store_of_format_2_starts_with_the_debts_that_it_knew_of(tmp_path):
    store = Store(shutil.copytree(PROJECT / "tests/fixtures/format-2-changes", tmp_path / "shop"))

    def load(rows, **options):
        path = write_csv(tmp_path / "changes.csv", rows, ("key", "value"))
        with tasks_in_this_process():
            return build(Load(value="value"), store, path, BuildOptions(onto="live", **options))

    assert "wed.csv" in nightkv("versions", store.location).stderr
    assert gates(load([("c", "thu")])) == ["owed"] and owed(store) == ["wed", "changes"]
    assert gates(load([("a", "mon")])) == ["repeat"]
    assert (
        load([("b", "wed"), ("gone", "wed")], gates=Gates(accept=["withdrawn"])).status
        == "published"
    )
    assert load([("c", "thu")]).status == "published"
    assert contents(store) == {"a": "tue", "b": "wed", "c": "thu", "d": "0", "gone": "tue"}
    rollback(store, "mon")
    assert owed(store) == ["tue", "wed", "changes"]
