"""Gates see what a page or a model would see, and let ordinary nights pass."""

import json
import random

import polars as pl
import pytest

from nightkv.builder import BuildOptions, Load, Recommend
from support import contents, nightkv
from support.logs import DAY, START, night, shop_events, write_csv

ONTO = BuildOptions(onto="live")
ROW = pl.int_range(pl.len())
TABLE = pl.select(key=pl.int_range(1, 5_001).cast(pl.String)).with_columns(
    price=ROW + 0.5,
    stock=pl.when(ROW % 10 > 0).then(pl.struct(shop=ROW, depot=1)),
    vector=pl.concat_list(ROW * 0.5, 1.0, 2.0),
)


@pytest.fixture
def load(tmp_path, store):
    def load(frame, options=None, **parameters):
        frame.write_parquet(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet")
        return night(Load(**parameters), store, path, options)

    return load


def gates(outcome):
    return [objection.gate for objection in outcome.blocked_by]


@pytest.mark.parametrize("options", [None, ONTO])
@pytest.mark.parametrize(
    "columns", [{}, {"value": "vector"}, {"value": "vector", "value_type": "bytes"}]
)
@pytest.mark.parametrize("is_short", [ROW >= 0, ROW % 10 == 0])
def test_vectors_of_another_length(load, options, columns, is_short):
    load(TABLE, **columns)
    vector = pl.when(is_short).then(pl.col("vector").list.head(2)).otherwise("vector")
    frame = TABLE.with_columns(vector=vector).head(500 if options else 5_000)
    assert gates(load(frame, options, **columns)) == ["vector-length"]


def test_lists_that_are_no_vectors_may_change_length(load):
    frame = TABLE.select(
        "key", ids=pl.concat_list(ROW, 1), scores=pl.col("vector").list.head(ROW % 3)
    )
    load(frame)
    assert not gates(load(frame.with_columns(ids=pl.concat_list(ROW), scores=pl.lit([0.5] * 9))))


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        ({"price": pl.lit(None, pl.Float64)}, "'price' is 0% filled, and 100%"),
        ({"stock": pl.struct(store=1, depot=1)}, "lack the field 'stock.shop'"),
        ({"key": pl.col("key").str.zfill(8)}, "0 of the 500 changed keys.*leading zero"),
        ({"key": pl.col("key") + ".0"}, "they have a dot"),
        ({"key": "u" + pl.col("key")}, "they have small letters"),
        ({"key": (ROW + 9_800).cast(pl.String)}, None),
        ({"price": pl.when(ROW % 2 == 0).then(1.0)}, None),
        ({"stock": pl.struct(shop=1, depot=1, van=1)}, None),
    ],
)
def test_a_change_set_is_judged_by_its_own_values(load, change, objection):
    load(TABLE)
    found = load(TABLE.head(500).with_columns(**change), ONTO).objections
    assert len(found) == bool(objection)
    assert not objection or pl.Series(found).str.contains(objection).all(), found


def test_new_rows_may_lack_what_most_old_ones_have(load):
    load(TABLE)
    blank = TABLE.head(40).with_columns(stock=pl.when(ROW < 0).then("stock"))
    assert not gates(load(blank.with_columns(key=(ROW + 6_000).cast(pl.String)), ONTO))
    assert gates(load(blank, ONTO)) == ["fields"]


@pytest.mark.parametrize("options", [None, ONTO])
def test_columns_that_have_changed_places(load, options):
    table = TABLE.select("key", name=pl.lit("tea"), price=pl.col("price").cast(pl.String))
    load(table)
    swapped = table.with_columns(name="price", price="name").head(500 if options else 5_000)
    assert gates(load(swapped, options)) == ["fields"]


def test_keys_that_have_lost_their_padding(load):
    load(TABLE.with_columns(pl.col("key").str.zfill(6)))
    deletes = TABLE.head(50).select("key", op=pl.lit("d"))
    assert gates(load(deletes, ONTO, delete_when="op=d")) == ["min-overlap"]


def test_sixty_ordinary_nights_of_changes(load, store):
    chance = random.Random(1)

    def row(is_new):
        return {
            "spent": 0.0 if is_new else chance.random(),
            "coupon": "tea" if chance.random() < 0.05 else None,
            "address": {"town": "Bath"} if chance.random() < 0.7 else None,
            "vector": [chance.random() for _ in range(4)],
        }

    def frame(rows):
        return pl.DataFrame(rows, infer_schema_length=None)

    table = {f"C{n:04}": row(False) for n in range(9_000, 9_700)}
    load(frame([{"key": key} | value for key, value in table.items()]))
    last = 9_700
    for _ in range(60):
        added, updated, removed = (chance.choice([0, 1, 3, 40]) for _ in range(3))
        old = chance.sample(sorted(table), 1 + updated + removed)
        changes = {f"C{n}": row(True) for n in range(last, last + added)}
        last += added
        changes |= {key: row(False) for key in old[removed:]}
        rows = [{"key": key, "op": "u"} | value for key, value in changes.items()]
        rows += [{"key": key, "op": "d"} for key in old[:removed]]
        assert not load(frame(rows), ONTO, delete_when="op=d").objections
        table = {key: value for key, value in (table | changes).items() if key not in old[:removed]}
    assert contents(store) == table


class Shop:
    def __init__(self, folder, store):
        self.folder, self.store = folder, store
        self.day("a", shop_events())
        self.catalogue = [(f"i{n}", "tea") for n in range(120)]

    def day(self, name, events):
        write_csv(self.folder / f"logs/{name}.csv", events)

    def build(self):
        catalogue = write_csv(self.folder / "items.csv", self.catalogue, ("sku", "kind"))
        inputs = {"": self.folder / "logs", "catalogue": catalogue}
        return night(Recommend(tune=False, facets=["kind"]), self.store, inputs)


@pytest.fixture
def shop(tmp_path, store):
    shop = Shop(tmp_path, store)
    shop.build()
    return shop


def test_a_facet_that_has_gone_blank(shop):
    shop.catalogue = [(item, " ") for item, _ in shop.catalogue]
    assert gates(shop.build()) == ["catalogue"]


@pytest.mark.parametrize(("prefix", "expected"), [("", []), ("shop-", ["unknown-items"])])
def test_a_day_whose_items_the_catalogue_lacks(shop, prefix, expected):
    events = shop_events(users=30, seed=2)
    shop.day("b", [(user, prefix + item, *rest) for user, item, *rest in events])
    assert gates(shop.build()) == expected


def test_many_small_files_of_which_the_catalogue_knows_a_third(tmp_path, store):
    shop = Shop(tmp_path, store)
    shop.catalogue = shop.catalogue[::3]
    for numbers in (range(0, 400, 2), range(1, 400, 8)):
        for number in numbers:
            shop.day(f"{number:03}", shop_events(users=12, seed=number))
        assert not gates(shop.build())


@pytest.mark.parametrize(("orders", "expected"), [(5, []), (600, ["bestseller"])])
def test_an_item_that_leaps_to_the_top(shop, orders, expected):
    shop.day("b", [(f"g{n}", "i119", "purchase", START + 30 * DAY) for n in range(orders)])
    outcome = shop.build()
    assert gates(outcome) == expected and all("'i119'" in text for text in outcome.objections)


def test_diff_reports_by_field(load, store):
    table = TABLE.select("key", "price", note=pl.lit("n" * 100), cents=ROW.cast(pl.String))
    load(table)
    is_changed = ROW < 500
    load(
        table.with_columns(
            price=pl.when(is_changed).then(pl.col("price") * 1_000).otherwise("price"),
            cents=pl.when(ROW % 2 == 0).then("cents"),
        )
    )
    fields = json.loads(nightkv("diff", store.location, "--json").stdout)["fields"][""]
    assert [fields[name]["changed"] for name in ("", "price", "note", "cents")] == [
        0.55,
        0.1,
        0,
        0.5,
    ]
    assert fields["price"]["median_where_changed"] == [250, 250_000]
    assert fields["cents"]["median"] == [2_499.5, 2_499]
    assert fields["cents"]["nulls"] == [0, pytest.approx(0.5, abs=0.05)]
    told = nightkv("diff", store.location).stdout
    assert "field price: changed in 10% of the keys; median 2500 to 2997" in told
    assert "where it changed, 250 to 250000" in told
