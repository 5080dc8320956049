"""A shop's lists, against a plain model of filtering and paging, and through each interface."""

import json
import random
import shutil
from collections import defaultdict

import pytest

from nightkv.builder import BuildOptions, Load, Recommend, forget
from nightkv.server import Reader, create_app
from nightkv.store import Store
from nightkv.store.gates.gates import Gates
from nightkv.store.model.entries import cut
from support import flip, nightkv, put, tables_of, wait_for
from support.logs import items_of, night, shop_events, write_csv

ITEMS = [f"i{n}" for n in range(90)]
FACETS = {item: {f"aisle:{n % 6}", f"tag:{n % 5}", f"tag:{n % 7}"} for n, item in enumerate(ITEMS)}
EVENTS = [(*row, f"{row[0]}-{row[3] % 2}") for row in shop_events(items=90)]
HEADER = ("user_id", "item_id", "event", "timestamp", "order_id")


def built(root, events=EVENTS, header=HEADER, boost=lambda n: 1, **parameters):
    rows = [(f"i{n}", n % 6, f"{n % 5}|{n % 7}", n // 2, boost(n)) for n in range(91)]
    catalogue = write_csv(root.parent / "items.csv", rows, ("sku", "aisle", "tag", "pair", "boost"))
    inputs = {"": write_csv(root.parent / "log.csv", events, header), "catalogue": catalogue}
    job = Recommend(tune=False, facets=["aisle", "tag"], boost="boost", **parameters)
    night(job, root / "shop", inputs, BuildOptions(force=True))
    return root / "shop"


def hide(root, *items):
    rows = write_csv(root.parent / "out.csv", [[item] for item in items], ["key"])
    outcome = night(Load(), root / "out", rows, BuildOptions(gates=Gates(min_share=0)))
    assert outcome.status == "published", outcome.objections


@pytest.mark.parametrize(
    "parameters",
    [{}, {"exclude": "none", "pinned": {"blend": 3}}, {"group": "pair", "boost": lambda n: n % 4}],
)
def test_a_list_scored_on_the_spot_begins_as_the_stored_one(root, parameters):
    with Reader(built(root, **parameters)) as shop:
        for key, stored in shop.scan():
            kind, _, name = key.decode().partition("/")
            ask = {"user": shop.recommendations, "item": shop.similar}.get(kind)
            longer = (ask(name, n=30) if ask else shop.popular(n=30))["items"]
            assert longer[:10] == json.loads(stored)
            assert longer == sorted(longer, key=lambda entry: (-entry["score"], entry["item"]))


def test_any_request_is_the_whole_list_filtered_and_cut(root):
    store, chance = built(root), random.Random(1)
    with Reader(store) as shop:
        asks = [
            lambda s, r, **more: s.recommendations(f"u{r}", **more),
            lambda s, r, **more: s.recommendations(f"u{r}", item=ITEMS[r : r + 2], **more),
            lambda s, r, **more: s.recommendations(item=ITEMS[r : r + 3], **more),
            lambda s, r, **more: s.similar(ITEMS[r], **more),
            lambda s, r, **more: s.together(ITEMS[r : r + 2], **more),
            lambda s, r, **more: s.again(f"u{r}", **more),
            lambda s, r, **more: s.popular(**more),
        ]
        wholes = {(ask, r): ask(shop, r, n=100)["items"] for ask in asks for r in range(40)}
    hide(root, *(hidden := chance.sample(ITEMS, 5)), "unknown")
    with Reader(built(root, hide_from="out")) as shop:
        for (ask, r), whole in [*wholes.items()] * 5:
            n, offset = chance.choice([1, 5, 10, 40]), chance.choice([0, 0, 3, 20])
            exclude = chance.sample(items_of(whole[:8]), min(len(whole), chance.randrange(4)))
            where = chance.sample(
                sorted(set().union(*FACETS.values())), chance.choice([0, 0, 1, 3])
            )
            groups = [{w for w in where if w[:3] == facet} for facet in {w[:3] for w in where}]
            kept = [e for e in whole if e["item"] not in (*hidden, *exclude)]
            kept = [e for e in kept if all(group & FACETS[e["item"]] for group in groups)]
            given = ask(shop, r, n=n, offset=offset, exclude=exclude, where=where)
            assert given["items"] == kept[offset : offset + n]


def test_each_kind_of_list_means_what_it_says(root):
    rows = [("a", "i0", 1), ("a", "i1", 1), ("a", "i2", 2), ("a", "i2", 3), ("b", "i0", 4)]
    rows += [("c", "i4", 5), ("c", "i5", 5), ("d", "i30", 6), ("d", "i6", 6)]
    with Reader(built(root, rows, ("user", "item", "order_id"))) as shop:
        assert set(items_of(shop.similar("i0", 2)["items"])) == {"i1", "i2"}
        first, second = shop.together("i0", 2)["items"]
        assert first == {"item": "i1", "score": 1} and second["score"] < 1e-5
        assert items_of(shop.again("a")["items"]) == ["i2", "i0", "i1"]
        assert shop.again("nobody")["items"] == shop.popular(where={"aisle": []})["items"] == []
        clicked = shop.recommendations("b", 3, item=["i4"], explain=True)["items"]
        assert {e["item"]: e["because"] for e in clicked} == {"i5": "i4", "i1": "i0", "i2": "i0"}
        assert items_of(shop.for_basket(["i4", "i30"], 2)["items"]) == ["i6", "i5"]
        assert shop.recommendations("b")["source"] == "personal"
        assert shop.recommendations("b", offset=2)["source"] == "popular"
        assert shop.recommendations("c")["source"] == shop.similar("i404")["source"] == "popular"
        assert items_of(shop.similar("i90", 3)["items"]) == ["i0", "i30", "i6"]  # two facets each


@pytest.mark.parametrize("item", ['12" pan', "back\\", 'é\\"', "1984"])
def test_an_explanation_names_any_item_exactly(root, item):
    events = write_csv(root.parent / "log.csv", [("a", item), ("a", "other")], ("user", "item"))
    night(Recommend(tune=False), root / "shop", events, BuildOptions(force=True))
    with Reader(root / "shop") as shop:
        (entry,) = shop.recommendations(item=item, explain=True)["items"]
    assert (entry["item"], entry["because"]) == ("other", item)


def test_variants_and_boosts(root):
    with Reader(built(root)) as shop:
        usual = {e["item"]: e["score"] for e in shop.similar("i0", 100)["items"]}
    with Reader(built(root, group="pair", boost=lambda n: {12: 0.5, 18: 0}.get(n, 1))) as shop:
        scores = {e["item"]: e["score"] for e in shop.similar("i0", 100)["items"]}
        assert sorted(int(item[1:]) // 2 for item in scores) == list(range(1, 45))
        assert scores["i12"] / scores["i6"] == pytest.approx(usual["i12"] / usual["i6"] / 2, 1e-3)
        assert "i18" not in scores
        assert "i7" in items_of(shop.similar("i0", 100, exclude="i6")["items"])


def test_hiding_follows_its_store_and_outlives_it(root):
    store = built(root, hide_from="out")
    hide(root)
    http = create_app(root).test_client()
    with Reader(store) as shop:
        best, second, *_ = items_of(shop.popular()["items"])
        etag = http.get("/v1/shop/popular").headers["ETag"]
        hide(root, best)
        wait_for(lambda: items_of(shop.popular(1)["items"]) == [second])
        asked = {"headers": {"If-None-Match": etag}}
        wait_for(lambda: http.get("/v1/shop/popular", **asked).status_code == 200)
        assert best in items_of(http.get("/v1/shop/keys/popular").json)
        hide(root)
        wait_for(lambda: items_of(shop.popular(1)["items"]) == [best])
        hide(root, best, "other")
        wait_for(lambda: items_of(shop.popular(1)["items"]) == [second])
        flip(tables_of(out := Store(root / "out"), out.live())[0])
        wait_for(lambda: "damaged" in (shop.status()["hide_error"] or ""))
        assert items_of(shop.popular(1)["items"]) == [second]
        shutil.rmtree(root / "out")
        wait_for(lambda: "missing" in shop.status()["hide_error"])
        assert items_of(shop.popular(1)["items"]) == [second]


def test_http_gives_what_a_reader_does_and_refuses_a_typo(root):
    with Reader(built(root)) as shop:
        http = create_app(root).test_client()
        for path, expected in {
            "recommendations/u1?item=i3&where=tag%3A1&_t=1": shop.recommendations(
                "u1", item="i3", where="tag:1"
            ),
            "together/i1?n=3&offset=2": shop.together("i1", 3, offset=2),
            "again/u1": shop.again("u1"),
            "popular?exclude=i0&explain=1": shop.popular(exclude="i0"),
        }.items():
            assert http.get(f"/v1/shop/{path}").json == expected
        users = [f"u{n}" for n in range(280, 320)]
        batch = http.post("/v1/shop/recommendations?n=20", json={"users": users}).json
        assert batch == shop.recommendations(n=20, users=users)
    for path in ("popular?exlude=a", "similar/a?item=b", "popular?where=size:L", "lookup?keys=a"):
        assert http.get(f"/v1/shop/{path}").status_code == 400
    assert http.post("/v1/shop/recommendations", json={"users": ["u"] * 1001}).status_code == 413
    assert http.post("/v1/shop/recommendations", json={"users": [], "n": 2}).status_code == 400
    assert (
        http.get("/v1/shop/popular?where=tag:1.0").json
        == http.get("/v1/shop/popular?where=tag:1").json
    )


@pytest.mark.parametrize("name", ["alice", "phone"])
def test_visitors_are_linked_and_forgotten_with_their_user(root, name):
    rows = [("", "phone", "i0"), ("alice", "phone", "i1"), ("", "guest", "i0"), ("", "guest", "i2")]
    rows += [("bob", "till", "i3"), ("carol", "till", "i4"), ("", "till", "i5")]
    store = built(root, rows, ("user", "device", "item"), visitor="device")
    with Reader(store) as shop:
        users = {key[5:].decode() for key, _ in shop.scan("user/")}
        assert users == {"alice", "guest", "bob", "carol", "till"}
        assert shop.recommendations("phone") == shop.recommendations("alice")
        assert items_of(shop.recommendations("alice", 1)["items"]) == ["i2"]
    forget(store, [name], visitors=name == "phone")
    for _ in range(2):
        data = b"".join(file.read_bytes() for file in store.rglob("*") if file.is_file())
        assert b"alice" not in data and b"phone" not in data and b"carol" in data
        built(root, rows, ("user", "device", "item"), visitor="device")


def test_a_version_without_a_model_says_what_it_lacks(root):
    put(root / "shop", {"popular": '[{"score": 1, "item": "a"}, {"item": "b"}]'}, value_type="json")
    assert "`together`" in nightkv("rollback", built(root)).stderr
    http = create_app(root).test_client()
    assert http.get("/v1/shop/popular?exclude=a").json["items"] == [{"item": "b"}]
    for path in ("together/a", "again/a", "popular?where=a:b", "recommendations/u?item=a"):
        assert "build recommend" in http.get(f"/v1/shop/{path}").json["detail"]


def test_cutting_a_stored_list_agrees_with_parsing_it():
    chance, taken = random.Random(1), defaultdict(int)
    texts = ["a", "b", "c", "é", '"},{"item":"a', "\\", "}"]
    for _ in range(3_000):
        entries = [
            {
                "item": chance.choice(texts[: chance.choice([4, 4, 7])]),
                "x": [{"item": chance.choice(texts)}],
            }
            for _ in range(chance.randrange(6))
        ]
        stored = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
        start, end, out = chance.randrange(3), chance.randrange(3, 7), chance.sample(texts, 2)
        found = cut(stored, start, end, {out[0].encode()}, {out[1].encode()})
        taken[found is None] += 1
        assert (
            not found
            or json.loads(found[0]) == [e for e in entries if e["item"] not in out][start:end]
        )
        cut(stored[: chance.randrange(len(stored))], start, end, {b"a"}, set())
    assert taken[False] > taken[True] > 0
