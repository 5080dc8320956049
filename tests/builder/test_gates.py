"""Bad nights are blocked with their numbers, and ordinary ones are not."""

import json
import random
import time

import polars as pl
import pytest

from nightkv.builder import BuildOptions, Job, Load, Recommend, Top
from nightkv.store.gates.gates import Gates
from nightkv.store.releases.commands import publish
from support import nightkv
from support.logs import DAY, START, night, shop_events, write_csv

EVENTS = shop_events(users=1_200, items=600)
CATALOGUE = [(f"i{n}", n + 0.5) for n in range(600)]
PRICES = pl.select(key=pl.int_range(500).cast(pl.String), price=2.5, stock=pl.struct(shop=3))


def recommend(store, logs, catalogue=None, options=None, **parameters):
    inputs = {"": logs} | ({"catalogue": catalogue} if catalogue else {})
    return night(Recommend(tune=False, **parameters), store, inputs, options)


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        ({"key": pl.col("key") + ".0"}, r"has 0 of a sample of \d+ .*\[min-overlap]"),
        ({"cost": pl.col("price"), "price": None}, "'price' is 0% filled, and 100%"),
        ({"price": pl.lit("")}, "'price' is 0% filled"),
        ({"price": pl.lit("2.50")}, "'price' is of the type string, and number"),
        ({"stock": pl.struct(store=3)}, "'stock.shop' is gone \\[fields]"),
        ({"price": pl.lit(3), "new": pl.lit(1)}, None),
        ({"price": pl.when(pl.int_range(500) % 2 == 0).then(1)}, None),
    ],
)
def test_a_table_that_changes_shape(tmp_path, store, change, objection):
    def load(frame):
        frame.write_parquet(tmp_path / "in.parquet")
        return night(Load(), store, tmp_path / "in.parquet")

    fields = load(PRICES).manifest.parts[""].fields
    assert {name: field.type for name, field in fields.items()} == {
        "price": "number",
        "stock": "object",
        "stock.shop": "number",
    }
    outcome = load(PRICES.with_columns(**change))
    assert pl.Series(outcome.objections, dtype=pl.String).str.contains(
        objection or ""
    ).sum() == bool(objection)
    assert load(PRICES.with_columns(price=4, new=pl.lit(1))).status == "published"


def test_values_that_are_all_empty(tmp_path, store):
    for value, status in (("a", "published"), ("", "blocked"), ("b", "published")):
        path = write_csv(tmp_path / "in.csv", [(n, value) for n in range(200)], ("key", "value"))
        assert night(Load(value="value"), store, path).status == status


def test_keys_that_are_new_every_night_block_only_once(tmp_path, store):
    def sessions(day, **gates):
        rows = [(f"{day}/{n}", n) for n in range(300)]
        path = write_csv(tmp_path / "in.csv", rows, ("key", "value"))
        return night(Load(), store, path, BuildOptions(gates=Gates(**gates)))

    sessions("monday")
    publish(store, (blocked := sessions("tuesday")).version)
    assert (blocked.status, sessions("wednesday").status) == ("blocked", "published")


class Prefixed(Job):
    kinds = ("user", "item")

    def map(self, record):
        for kind in self.kinds:
            yield f"{kind}/{record['user_id']}", {"n": 1}


def test_a_jobs_parts_are_found_unless_they_are_dates(tmp_path, root, store):
    log = write_csv(tmp_path / "log.csv", EVENTS)
    parts = night(Prefixed(kinds=("a", "b", "c", "d")), store, log).manifest.parts
    assert {prefix: part.keys for prefix, part in parts.items()} == {f"{p}/": 1_200 for p in "abcd"}
    (objection,) = night(Prefixed(kinds=("a", "b", "c")), store, log).objections
    assert objection.startswith("it has 0 keys under 'd/', 0% of the live version's 1,200")
    for first in (1, 2):
        days = tuple(f"day=2026-01-0{n}" for n in range(first, first + 3))
        outcome = night(Prefixed(kinds=days), root / "days", log)
        assert (outcome.status, list(outcome.manifest.parts)) == ("published", [""])


@pytest.mark.parametrize(
    ("rows", "objection"),
    [
        (CATALOGUE[:6], "6 used rows of the input 'catalogue', 1% of the live version's 600"),
        ([], "0 used rows of the input 'catalogue'"),
        ([(f"x{item}" if n > 9 else item, 1) for n, (item, _) in enumerate(CATALOGUE)], "10 items"),
        ([(item, "") for item, _ in CATALOGUE], "'[].price' under 'user/' is 0% filled"),
    ],
)
def test_a_bad_catalogue(tmp_path, store, rows, objection):
    def build(rows):
        catalogue = write_csv(tmp_path / "catalogue.csv", rows, ("item_id", "price"))
        return recommend(store, log, catalogue, catalogue_columns=["price"])

    log = write_csv(tmp_path / "log.csv", EVENTS)
    build(CATALOGUE)
    assert objection in "; ".join(build(rows).objections)
    assert build(CATALOGUE[1:]).status == "published"


def test_a_column_that_is_no_longer_found(tmp_path, store):
    log = tmp_path / "log.csv"
    recommend(store, write_csv(log, EVENTS))
    write_csv(log, EVENTS[1:], ("user_id", "item_id", "what", "timestamp"))
    (objection,) = recommend(store, log).objections
    assert "took 'what' for the event, and the live version 'event'" in objection
    assert recommend(store, log, event="what").status == "published"


@pytest.mark.parametrize("ahead", [73 * 365 * DAY, 45 * DAY, 178 * DAY])
def test_far_off_events_block_their_night_alone_and_move_nothing(tmp_path, store, ahead):
    good = recommend(store, write_csv(tmp_path / "logs/1.csv", EVENTS[:-400]), since="7d")
    wrong = [(*row[:3], row[3] + ahead * (n % 3 == 0)) for n, row in enumerate(EVENTS[-400:])]
    write_csv(tmp_path / "logs/2.csv", wrong)
    outcome = recommend(store, tmp_path / "logs", since="7d")
    (objection,) = outcome.objections
    assert objection.startswith("134 new events lie far beyond") and "2.csv" in objection
    assert good.manifest.newest_event < outcome.manifest.newest_event < "2026-02-01"
    recommend(store, tmp_path / "logs", options=BuildOptions(force=True), since="7d")
    write_csv(tmp_path / "logs/3.csv", [("u1", "i1", "view", START + 30 * DAY)])
    assert recommend(store, tmp_path / "logs", since="7d").status == "published"


def test_events_in_the_future_block_no_later_night(tmp_path, store):
    def ending(days_ahead, **options):
        shift = int(time.time()) + (days_ahead - 30) * DAY - START
        log = write_csv(tmp_path / "log.csv", [(*r[:3], r[3] + shift) for r in EVENTS[days_ahead:]])
        return recommend(store, log, options=BuildOptions(**options))

    assert "in the future" in ending(5).objections[0]
    assert (ending(5, force=True).status, ending(0).status) == ("published", "published")


@pytest.mark.parametrize("odd", [("u1", "i2", "view", START + 36 * DAY), ("", "i2", "view", START)])
def test_one_odd_row_changes_nothing(tmp_path, store, odd):
    before = recommend(store, write_csv(tmp_path / "logs/1.csv", EVENTS), since="7d").manifest
    write_csv(tmp_path / "logs/2.csv", [odd])
    outcome = recommend(store, tmp_path / "logs", since="7d")
    assert not outcome.objections and outcome.manifest.newest_event == before.newest_event
    assert outcome.manifest.rows_used >= before.rows_used


def test_a_window_that_slides_over_a_holiday_trips_nothing(tmp_path, store):
    chance = random.Random(1)
    for day in (*range(12), 20, 21):
        rows = [
            (
                f"u{chance.randrange(9_000)}",
                f"i{chance.randrange(300)}",
                "view",
                START + day * DAY + n,
            )
            for n in range(300)
        ]
        write_csv(tmp_path / f"logs/{day:02}.csv", rows)
        if day > 9:
            assert recommend(store, tmp_path / "logs", since="10d").objections == []
    assert "keys" in recommend(store, tmp_path / "logs/21.csv", since="10d").objections[0]


@pytest.mark.parametrize(
    "gate", [["--max-lag", "1d"], ["--require-key", "x"], ["--check", "false"]]
)
def test_a_users_gates_run_on_unchanged_tables_and_without_publishing(tmp_path, store, gate):
    log = write_csv(tmp_path / "log.csv", EVENTS)
    night(Top(), store, log)
    command = ["build", "top", store.location, log, *gate]
    assert "fail a gate" in nightkv(*command, status=3).stderr
    assert store.state().last_build.status == "blocked"
    assert "not published" in nightkv(*command, "--top", 3, "--no-publish", status=3).stderr
    night(Top(), store, log)
    assert store.state().last_build.status == "unchanged"


def test_versions_and_diff_show_parts_and_fields(tmp_path, store):
    for frame in (PRICES, PRICES.head(400).drop("stock")):
        frame.write_parquet(tmp_path / "in.parquet")
        night(Load(), store, tmp_path / "in.parquet", BuildOptions(force=True))
    assert "400 keys; price (number)" in nightkv("versions", store.location).stdout
    told = nightkv("diff", store.location).stdout
    assert "500 to 400 keys" in told and "field stock: object to absent" in told
    listed = json.loads(nightkv("versions", store.location, "--json").stdout)["versions"]
    price = listed[1]["parts"][""]["fields"]["price"]
    assert (price["type"], price["nulls"], price["absent"]) == ("number", 0, 0)
