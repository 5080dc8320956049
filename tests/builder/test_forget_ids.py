"""`forget` erases those whom it was given, and nobody else."""

import shutil
from pathlib import Path

import pytest

from nightkv.builder import BuildOptions, Load, Recommend, forget, undo_forgetting
from nightkv.server import Reader
from nightkv.store import NightkvError, Store
from support import PROJECT, contents, nightkv, put, traces
from support.logs import items_of, night, write_csv

HEADER = ("user_id", "device", "item_id")


def built(store, rows, **options):
    log = write_csv(store_folder(store) / "log.csv", rows, HEADER)
    job = Recommend(tune=False, visitor="device", user="user_id")
    return night(job, store, log, BuildOptions(force=True, **options))


def store_folder(store):
    return Path(store.location).parents[1]


def users(store, version=None):
    keys = contents(store, version)
    return {key.removeprefix("user/") for key in keys if key.startswith("user/")}


def test_users_and_visitors_with_the_same_numbers(store):
    rows = [(n, n + 1, f"i{n % 4}") for n in range(38, 46)]
    rows += [("", n + 1, f"i{n % 4 + 4}") for n in range(38, 46)]
    everyone = {str(n) for n in range(38, 46)}
    built(store, rows)
    assert forget(store, ["42"]).found == {b"42"} and users(store) == everyone - {"42"}
    assert forget(store, ["40"], visitors=True).found == {b"40"}
    built(store, [*rows, (38, "", "i9")])
    assert users(store) == everyone - {"42", "39"}
    assert (undo_forgetting(store, ["42"]), undo_forgetting(store, ["40"], visitors=True)) == (1, 1)
    built(store, rows)
    assert users(store) == everyone
    with Reader(store.location) as shop:
        assert set(items_of(shop.again("42")["items"])) == {"i2", "i6"}


def test_a_visitor_with_a_users_id_is_somebody_else(store):
    rows = [("7", "", "own"), ("", "7", "theirs"), ("", "8", "theirs"), ("9", "", "own")]
    built(store, rows)
    with Reader(store.location) as shop:
        assert items_of(shop.again("7")["items"]) == ["own"]
    assert "it is there as a visitor" in nightkv("forget", store.location, 8, status=1).stderr
    assert "Erased 2" in nightkv("forget", store.location, 7, 8, "--visitor").stdout
    assert users(store) == {"7", "9"}
    undo_forgetting(store, ["7", "8"], visitors=True), forget(store, ["7"])
    built(store, rows)
    assert users(store) == {"8", "9"}


def test_a_device_that_changed_hands(store):
    built(store, [("anna", "tablet", "a"), ("cleo", "", "b")], version="v1")
    built(store, [("bert", "tablet", "a"), ("bert", "phone", "b")], version="v2")
    forget(store, ["anna"])
    assert not traces("tablet", store.location) and users(store) == {"bert"}
    forget(store, ["phone"], visitors=True)
    assert not traces("bert", store.location) and users(store, "v1") == {"cleo"}


def test_a_device_that_a_second_user_has_logged_in_on_goes_alone(store):
    built(store, [("anna", "tablet", "a")], version="v1")
    built(store, [("anna", "tablet", "a"), ("bert", "tablet", "b")], version="v2")
    forget(store, ["tablet"], visitors=True)
    assert not traces("tablet", store.location)
    assert (users(store, "v1"), users(store)) == ({"anna"}, {"anna", "bert"})


@pytest.mark.parametrize("prefix", ["users/", "prod:user:"])
def test_a_prefix_is_found_among_the_keys_of_one_table(store, prefix):
    put(store, {f"{each}{n}": "v" for each in ("items/x", prefix) for n in range(500)})
    with pytest.raises(NightkvError, match=f"'{prefix}42' is there"):
        forget(store, ["42"])


@pytest.mark.parametrize("tablet", ["tablet", "a tablet with a long name"])
def test_a_forgotten_users_devices_in_later_builds(store, tablet):
    rows = [("anna", tablet, "a"), ("", tablet, "b"), ("bert", tablet, "c"), ("cleo", "", "a")]
    built(store, rows)
    forget(store, ["anna"])
    rows += [("", "new phone", "b"), ("anna", "new phone", "a")]
    built(store, rows)
    assert users(store) == {"bert", "cleo", tablet} and not traces("anna", store.location)
    assert not traces("new phone", Path(store.location, "versions"))
    forget(store, [tablet], visitors=True)
    built(store, rows)
    assert users(store) == {"bert", "cleo"} and not traces(tablet, store.location)


def test_an_id_is_taken_exactly(store):
    built(store, [("u5", "", "a"), ("user/u5", "", "b"), ("other", "", "a")])
    for _ in range(2):
        forget(store, ["user/u5"])
        assert users(store) == {"u5", "other"}


@pytest.mark.parametrize(
    ("key", "given"),
    [
        ("users/42", "42"),
        ("users/17850.0", "users/17850"),
        ("users/17850", "17850.0"),
        ("users/3", '"3"'),
        ("users/ann@example.com", "users/Ann@Example.com"),
        ("users/3", "3,2026-03-01"),
        ("users/3", '"2026-03-01";"3"'),
    ],
)
def test_a_near_spelling_is_named_and_the_others_are_erased(tmp_path, store, key, given):
    rows = [(key.removeprefix("users/"),), ("other",), ("stays",)]
    night(Load(), store, {"users": write_csv(tmp_path / "users.csv", rows, ["key"])})
    for _ in ("once", "and when a scheduler tries again"):
        with pytest.raises(NightkvError, match=f"though '{key}' is there"):
            forget(store, [given, "users/other", "nobody"])
    assert set(contents(store)) == {key, "users/stays"}
    forget(store, [given], force=True), forget(store, [given])
    assert key in contents(store)


def test_a_list_that_was_saved_as_csv(store):
    built(store, [(n, "", "a") for n in range(6)])
    told = nightkv("forget", store.location, "--from", "-", input='"id"\n"3"\n4\n', status=1)
    assert "looks like a line of CSV" in told.stderr and "Erased 1 ID" in told.stdout
    assert users(store) == set("01235")


def test_an_id_is_not_looked_for_in_prose(tmp_path, store):
    def load(version, price=1, **options):
        rows = [(key, price) for key in ["price", *range(200)]]
        path = write_csv(tmp_path / f"month=12/{version}.csv", rows, ("key", "price"))
        return night(Load(), store, path, BuildOptions(version, **options))

    load("v1")
    forget(store, ["1", "12", "price"])
    assert "the field 'price' is 0% filled" in load("v2", price="").objections[0]
    load("v3", price=2)
    assert "match" in nightkv("build", "load", store.location, "--like", "v3").stdout


def test_a_daily_forget_keeps_its_records_few_and_small(store):
    for number in range(7):
        put(store, {str(key): f"v{number}" for key in range(40)}, f"v{number}")
    sizes = []
    for day in range(12):
        before = store.state().number
        forget(store, map(str, range(day + 1)))
        assert store.state().number - before == 4
        sizes.append(len(store.state().encode()))
    assert sizes[-1] < sizes[0] + 100
    before = store.state()
    forget(store, ["3"])
    assert store.state() == before and store.name_of("v6.f3") == store.name_of("v6") == "v6.f12"


def test_the_next_forget_checks_older_versions_against_the_whole_list(tmp_path):
    """Version `tue` has the key `gone`, as a build that ran beside a `forget` could leave it."""
    store = Store(shutil.copytree(PROJECT / "tests/fixtures/format-2-changes", tmp_path / "shop"))
    assert "gone" in contents(store) and traces("a quoted row", store.location)
    assert store.log.current().behind == []
    forget(store, ["nobody"])
    assert not traces("gone", tmp_path / "shop/versions")
    assert not traces("a quoted row", store.location)
    assert contents(store) == {"a": "tue", "b": "0", "c": "0", "d": "0"}
