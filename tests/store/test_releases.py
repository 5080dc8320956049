import errno
import multiprocessing
import os
from dataclasses import replace
from pathlib import Path

import pytest

from nightkv.store import DamagedError, NightkvError, NotFoundError, RefusedError, Store, clock
from nightkv.store.gates.gates import Gates
from nightkv.store.log.claim import Claim
from nightkv.store.releases import commands
from nightkv.store.releases.commands import hold, publish, resume, rollback
from nightkv.store.releases.copying import copy_store
from nightkv.store.releases.draft import Draft
from nightkv.store.retention.pruning import Retention, prune
from nightkv.store.storage import Folder
from nightkv.store.version.contents import InputInfo
from support import contents, flip, nightkv, put, tables_of, write_version


def night(store, name, **options):
    return put(store, {"k": name}, name, **options)


def states(store):
    return {row["name"]: row["state"] for row in store.state().summary()["versions"]}


def test_rollback_never_lands_on_an_earlier_bad_version(store):
    night(store, "good")
    for bad in ("bad1", "bad2"):
        night(store, bad)
        assert rollback(store, hold=False).live == "good"
        prune(store, Retention(1, 2))
    assert states(store) == {"good": "live", "bad1": "withdrawn", "bad2": "withdrawn"}
    before = store.state()
    with pytest.raises(RefusedError, match="no good version"):
        rollback(store)
    assert store.state() == before


def test_a_hold_outlasts_force_and_publish(store):
    night(store, "v1"), night(store, "v2")
    rollback(store, reason="bad prices")
    blocked = night(store, "v3", force=True)
    assert blocked.status == "blocked" and "bad prices" in blocked.objections[0]
    assert publish(store, "v3") and not hold(store)
    assert night(store, "v4").status == "blocked"
    assert resume(store) and not resume(store)
    assert night(store, "v5").status == "published"


def test_rollback_to_withdraws_all_that_came_after(store):
    for name in ("v1", "v2", "v3", "v4"):
        night(store, name, inputs=[InputInfo("old.csv", 1, "a"), InputInfo(f"{name}.csv", 1, name)])
    done = rollback(store, "v2")
    assert done.withdrawn == ["v4", "v3"]
    assert [file.path for file in done.suspect_inputs] == ["v3.csv", "v4.csv"]
    with pytest.raises(RefusedError, match="v4 is withdrawn"):
        rollback(store, "v4")
    assert rollback(store).live == "v1"


def test_rollback_passes_over_a_damaged_version_and_publish_refuses_one(store):
    night(store, "v1"), night(store, "v2"), night(store, "v3")
    flip(tables_of(store, "v2")[0])
    with pytest.raises(DamagedError):
        publish(store, "v2")
    done = rollback(store)
    assert done.live == "v1" and "v2" in done.passed_over[0]


def test_a_damaged_highest_record_is_never_skipped(store):
    night(store, "v1"), night(store, "v2")
    rollback(store)
    flip(max(Path(store.location, "releases").iterdir()), 90)
    for command in (Store.snapshot, rollback, hold, resume, lambda store: night(store, "v3")):
        with pytest.raises(DamagedError, match=r"0000000005\.json.*--force"):
            command(store)
    rollback(store, "v1", force=True)
    assert states(store) == {"v1": "live", "v2": "withdrawn"}
    assert [release.action for release in store.log.history()][:3] == [
        "rollback",
        "repair",
        "damaged",
    ]


def test_nothing_that_a_lost_record_may_have_decided_is_undone(store):
    for name in ("v1", "v2", "v3", "v4"):
        night(store, name)
    flip(max(Path(store.location, "releases").iterdir()), 90)  # the one that published v4
    rollback(store, "v2", force=True)
    assert states(store) == {"v2": "live"} | dict.fromkeys(("v1", "v3", "v4"), "withdrawn")
    nightkv("verify", store.location)


def test_a_large_target_is_verified_unless_servers_have_done_so(store, monkeypatch):
    monkeypatch.setattr(commands, "_VERIFIED_FIRST", 0)
    night(store, "v1"), night(store, "v2"), night(store, "v3")
    flip(tables_of(store, "v1")[0])
    with pytest.raises(DamagedError):
        rollback(store, "v1")


def test_a_rollback_that_loses_to_a_build_still_leaves_the_version_that_was_meant(
    store, monkeypatch
):
    night(store, "good"), night(store, "bad")
    create = Folder.create

    def overtaken(*arguments):
        monkeypatch.undo()
        night(store, "next")
        return create(*arguments)

    monkeypatch.setattr(Folder, "create", overtaken)
    assert rollback(store).withdrawn == ["next", "bad"]


def test_prune_takes_what_an_ousted_build_wrote(store):
    night(store, "v1")
    with Draft(store, "v2") as ousted:
        with Draft(store, "v2"):
            pass
        write_version(ousted, {"k": "late"})
    assert prune(store, Retention()) == ["v2"]
    assert os.listdir(Path(store.location, "versions")) == ["v1"]


@pytest.mark.parametrize("fault", ["raises", "denies"])
def test_a_create_that_succeeds_but_reports_otherwise_is_not_done_twice(store, monkeypatch, fault):
    night(store, "v1"), night(store, "v2"), night(store, "v3")
    create = Folder.create

    def unreliable(*arguments):
        create(*arguments)
        if fault == "raises":
            raise OSError("timed out")
        return False

    monkeypatch.setattr(Folder, "create", unreliable)
    rollback(store)
    assert store.live() == "v2"


TEN = {str(n): "v" for n in range(10)}
NOON = "2026-06-01T12:00:00Z"


def rows(count, skipped=0, checksum="new"):
    return InputInfo("day.csv", 1, checksum, count, {"no user": skipped})


@pytest.mark.parametrize(
    ("pairs", "options", "objection"),
    [
        ({}, {}, "it is empty"),
        (dict(list(TEN.items())[:5]), {}, "5 keys, 50% of the live version's 10"),
        (None, {"inputs": [rows(100, 31)]}, "69 used rows, 69% of the live version's 100"),
        (None, {"newest_event": "2026-05-31T12:00:00Z"}, f"before the live version's {NOON}"),
        (None, {"inputs": [rows(100, 0, "old"), rows(40, 40)]}, "none of the 40 rows"),
        (None, {"value_type": "bytes"}, "values are bytes, and the live version's text"),
        (None, {"gates": Gates(max_lag=3600)}, "--max-lag is 60 minutes"),
        (None, {"gates": Gates(required_keys=["1", "popular"])}, "required key 'popular'"),
        (None, {"gates": Gates(check='test "$NIGHTKV_VERSION" != v2')}, "exited with status 1"),
    ],
)
def test_gates(store, pairs, options, objection):
    usual = {"inputs": [rows(100, 0, "old")], "newest_event": NOON}
    put(store, TEN, "v1", force=False, **usual)
    pairs = dict.fromkeys(TEN, "w") if pairs is None else pairs
    outcome = put(store, pairs, "v2", force=False, **usual | options)
    assert outcome.status == "blocked" and objection in outcome.objections[0]
    assert states(store) == {"v1": "live", "v2": "unpublished"}
    assert put(store, pairs, "v2", force=True, **usual | options).status == "published"


def test_a_build_at_the_gates_limits_passes(store):
    put(store, TEN, inputs=[rows(100)], newest_event=NOON)
    gates = Gates(max_lag=60, required_keys=["1"], check="true")
    seven = dict(list(TEN.items())[:7])
    outcome = put(
        store, seven, force=False, gates=gates, inputs=[rows(70)], newest_event=clock.stamp()
    )
    assert outcome.status == "published"


def test_a_withdrawn_build_stays_out_even_once_pruned(store):
    night(store, "v1"), night(store, "bad")
    rollback(store, hold=False)
    assert prune(store, Retention(unpublished=0)) == ["bad"]
    assert put(store, {"k": "bad"}, force=False).objections == [
        "it equals bad, which was withdrawn [withdrawn]"
    ]
    with pytest.raises(RefusedError, match="pruned"):
        night(store, "bad")


def test_running_a_night_twice_is_harmless(store):
    night(store, "v1")
    for name in (None, "v1"):
        outcome = put(store, {"k": "v1"}, name)
        assert (outcome.status, outcome.version) == ("unchanged", "v1")
    with pytest.raises(RefusedError, match="other tables"):
        put(store, {"k": "different"}, "v1")
    assert os.listdir(Path(store.location, "versions")) == ["v1"]
    assert contents(store) == {"k": "v1"}


def test_a_rebuild_replaces_a_damaged_live_version(store):
    night(store, "v1")
    flip(tables_of(store, "v1")[0])
    assert put(store, {"k": "v1"}, "v2", force=False).status == "published"


@pytest.mark.parametrize("later_value", ["later", "v0"])
def test_an_earlier_build_never_replaces_a_later_one(store, later_value):
    night(store, "v0")
    with Draft(store, "earlier") as draft:
        manifest = write_version(draft, {"k": "earlier"})
        put(store, {"k": later_value})
        assert prune(store, Retention(0, 0, older_than=0)) == []
        assert draft.finish(manifest, Gates(), force=True).status == "blocked"
    assert contents(store) == {"k": later_value}


def test_a_rerun_takes_over_an_unfinished_name(store):
    with Draft(store, "v1") as stalled:
        manifest = write_version(stalled, {"k": "stalled"})
        night(store, "v1")
        with pytest.raises(RefusedError, match="took over"):
            stalled.finish(manifest, Gates())
    assert contents(store) == {"k": "v1"}


def test_disk_use_is_bounded_over_a_hundred_nights(store):
    for n in range(100):
        night(store, f"v{n}", publish=n % 5 != 0)
        prune(store, Retention())
    kept = [f"v{n}" for n in (90, 92, 93, 94, 95, 96, 97, 98, 99)]
    assert sorted(os.listdir(Path(store.location, "versions"))) == kept
    assert max(file.stat().st_size for file in Path(store.location, "releases").iterdir()) < 6000
    prune(store, Retention(older_than=0))
    assert states(store) == {"v99": "live", "v98": "previous"}


def race(location, role):
    store, done = Store(location), []
    for n in range(12):
        try:
            if role.startswith("build"):
                outcome = night(store, f"{role}-{n}")
                done += ["publish"] * (outcome.status == "published")
            elif role == "rollback":
                rollback(store, hold=False)
                done.append("rollback")
            elif role == "publish":
                done += ["publish"] * publish(store, min(store.state().versions))
            elif role == "hold":
                done += ["hold"] * hold(store) + ["resume"] * resume(store)
            else:
                prune(store, Retention(2, 1))
        except RefusedError, NotFoundError:
            pass
        with store.snapshot() as snapshot:
            assert snapshot.get("k") == snapshot.version.encode()
    return done


def test_racing_commands_lose_nothing(store):
    night(store, "first")
    roles = ["build1", "build2", "rollback", "publish", "hold", "prune", "prune"]
    with multiprocessing.get_context("spawn").Pool(len(roles)) as pool:
        done = pool.starmap(race, [(store.location, role) for role in roles], chunksize=1)
    history = list(store.log.history())
    assert [release.number for release in history] == list(range(len(history), 0, -1))
    logged = [
        r.action for r in history[:-2] if r.action in ("publish", "rollback", "hold", "resume")
    ]
    assert sorted(logged) == sorted(action for actions in done for action in actions)
    for name in store.state().versions:
        assert contents(store, name) == {"k": name}
    assert sorted(os.listdir(Path(store.location, "versions"))) == sorted(store.state().versions)


def test_a_new_name_for_the_same_tables_is_made_and_a_rollback_passes_over_it(store):
    night(store, "v0"), night(store, "v1")
    assert put(store, {"k": "v1"}, "v2", force=False, publish=False).status == "kept"
    assert publish(store, "v2")
    assert put(store, {"k": "v1"}, "v3", force=False).status == "published"
    assert prune(store, Retention(1)) == ["v1"]
    assert rollback(store).live == "v0"


@pytest.mark.parametrize("earlier", [["v0"], []])
def test_a_large_target_is_verified_once_it_is_live(store, monkeypatch, earlier):
    monkeypatch.setattr(commands, "_VERIFIED_FIRST", 0)
    for name in (*earlier, "v1", "v2"):
        night(store, name)
    flip(tables_of(store, "v1")[0])
    if earlier:
        done = rollback(store)
        assert (done.live, done.withdrawn) == ("v0", ["v2", "v1"]) and "v1" in done.passed_over[0]
    else:
        with pytest.raises(NightkvError, match=r"not land on a sound version.* such as v2"):
            rollback(store)


def test_a_copy_drops_what_its_source_has_pruned(root, store):
    night(store, "v1"), night(store, "v2")
    copy_store(store, copy := Store(root / "copy"))
    night(store, "v3"), prune(store, Retention(2))
    copy_store(store, copy)
    assert sorted(os.listdir(root / "copy/versions")) == ["v2", "v3"]


@pytest.mark.parametrize("own", ["a.csv", "versions/2025/a.txt", "releases/notes.txt", ""])
def test_nobody_elses_folder_becomes_a_store(root, store, own):
    (file := root / "shop" / own).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    night(source := Store(root / "source"), "v1")
    for action in (lambda: night(store, "v1"), lambda: copy_store(source, store)):
        with pytest.raises(RefusedError, match="is no store"):
            action()
    assert [path for path in root.glob("shop/**/*") if path.is_file()] == [file] * bool(own)


def test_prune_leaves_files_that_are_not_the_stores(root, store):
    night(store, "v1")
    (file := root / "shop/versions/2025/a.txt").parent.mkdir()
    file.write_text("mine")
    assert prune(store, Retention()) == [] and file.exists()


def test_a_claim_dies_with_its_process_though_another_has_its_id():
    claim = Claim.new(1, 0, False, False)
    assert not claim.is_dead and replace(claim, started="1").is_dead


def test_a_file_system_without_hard_links_is_named(store, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(NightkvError, match="needs hard links"):
        night(store, "v1")
