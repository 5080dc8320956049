import random
from collections import defaultdict

import numpy as np
import pytest

from nightkv.builder import BuildOptions, InputError, Recommend, evaluate, rebuild
from nightkv.builder.jobs.recommend import nights
from nightkv.builder.jobs.recommend.arithmetic import halved, power
from nightkv.builder.jobs.recommend.settings import Settings
from support.logs import DAY, START, items_of, night, run, shop_events, write_csv

EVENTS = shop_events()


@pytest.fixture
def lists(tmp_path):
    def build(rows=EVENTS, header=("user_id", "item_id", "event", "timestamp"), **parameters):
        log = write_csv(tmp_path / "log.csv", rows, header)
        return run(Recommend(**{"tune": False} | parameters), log)

    return build


def overlap(first, second):
    users = [key for key in first if key.startswith("user/")]
    return np.mean(
        [len({*items_of(first[u])} & {*items_of(second[u])}) / len(first[u]) for u in users]
    )


def test_scores_follow_the_documented_formula(lists):
    pairs = sorted({(user, item) for user, item, *_ in EVENTS})
    users, items = (sorted({pair[n] for pair in pairs}) for n in (0, 1))
    x = np.zeros((len(users), len(items)))
    for user, item in pairs:
        x[users.index(user), items.index(item)] = 1
    degree = x.sum(axis=0)
    near = (x / x.sum(axis=1, keepdims=True)).T @ x * degree**-0.125
    np.fill_diagonal(near, 0)
    near = (near * degree[:, None] ** -0.875) ** 1.25
    scores = x @ (near / np.sqrt(near.sum(axis=1, keepdims=True))) * (1 - x)
    scores /= scores.max(axis=1, keepdims=True)
    stored = lists(pairs, ("user", "item"), top=3)
    for row, user in enumerate(users):
        entries = stored[f"user/{user}"]
        assert [e["score"] for e in entries] == pytest.approx(sorted(scores[row])[:-4:-1], abs=2e-3)
        for entry in entries:
            assert entry["score"] == pytest.approx(
                scores[row, items.index(entry["item"])], abs=2e-3
            )


@pytest.mark.parametrize("exclude", ["seen", "bought", "none"])
def test_lists_are_full_ordered_and_free_of_excluded_items(lists, exclude):
    stored, barred, seen = lists(top=40, exclude=exclude), defaultdict(set), defaultdict(set)
    for user, item, event, _ in EVENTS:
        seen[f"user/{user}"].add(item)
        barred[f"item/{item}"].add(item)
        if exclude == "seen" or (exclude == "bought" and event == "purchase"):
            barred[f"user/{user}"].add(item)
    assert set(stored) == {"popular", *seen, *barred}
    for key, entries in stored.items():
        assert len({*items_of(entries)} - barred[key]) == len(entries) == 40
        assert entries == sorted(entries, key=lambda entry: (-entry["score"], entry["item"]))
    assert any(seen[user] & {*items_of(stored[user])} for user in seen) == (exclude != "seen")


def test_the_smallest_logs(lists):
    assert lists([]) == {}
    assert lists([("u", "i", "refund", START)], tune=True) == {}
    one = lists([("u", "i", "view", START)], tune=True)
    assert (one["user/u"], one["item/i"], items_of(one["popular"])) == ([], [], ["i"])


def test_row_order_does_not_matter(lists):
    assert lists(random.Random(1).sample(EVENTS, len(EVENTS)), tune=True) == lists(tune=True)


def test_event_weights(lists):
    names = ("zap", "Add to cart", "PURCHASE", "remove_from_cart")
    rows = [(f"u{n}", name, name, START) for n, name in enumerate(names)]
    stored = lists(rows)
    assert items_of(stored["popular"]) == ["PURCHASE", "Add to cart", "zap"]
    assert stored.flow.report["unknown events"] == {"zap": 1}
    assert items_of(lists(rows, event_weights={"zap": 9, "purchase": 0})["popular"]) == [
        "zap",
        "Add to cart",
    ]


def test_purchases_by_another_name_or_without_one(tmp_path, lists):
    rows = [("u", "a", "settled", START), ("v", "a", "view", START), ("v", "b", "view", START)]
    stored = lists(
        rows, exclude="bought", event_weights={"settled": 5, "typo": 2}, block_items=["A"]
    )
    assert items_of(stored["user/u"]) == ["b"]
    assert stored.flow.without_effect == ["--event-weight typo", "--block-items A"]
    orders = write_csv(
        tmp_path / "event=purchase/orders.csv", [("w", "c", START)], ("user", "item", "ts")
    )
    assert items_of(run(Recommend(), [tmp_path / "log.csv", orders])["popular"]) == ["c", "a", "b"]


def test_a_huge_order_does_not_rule_and_a_return_is_no_liking(lists):
    rows = [
        ("big", "bulk", 80_000),
        ("back", "returned", -1),
        *((f"u{n}", "usual", 2) for n in range(5)),
    ]
    for weight in (None, "Quantity"):
        assert items_of(lists(rows, ("user", "item", "Quantity"), weight=weight)["popular"]) == [
            "usual",
            "bulk",
        ]
    ratings = [("a", "disliked", 1), ("b", "loved", 9)]
    assert (
        items_of(lists(ratings, ("user", "item", "stars"), weight="stars")["popular"])[0] == "loved"
    )


def test_the_window_gives_what_a_log_cut_to_it_would(lists):
    as_of, since = START + 20 * DAY + 4_321, START + 10 * DAY + 4_321
    windowed = lists(as_of="2026-01-21T01:12:01Z", since="10d")
    inside = [row for row in EVENTS if since <= row[3] <= as_of]
    assert overlap(windowed, lists(inside)) > 0.99
    assert set(windowed) == set(lists(inside))
    assert sum(windowed.flow.runner.accounts.skipped_later.values()) == len(EVENTS) - len(inside)


def test_recent_events_count_for_more_and_a_stray_time_changes_little(lists):
    rows = [*EVENTS, *((f"late{n}", "new", "view", EVENTS[-1][3]) for n in range(20))]
    usual, with_stray = lists(rows), lists([*rows, ("x", "i1", "view", START + 9_000 * DAY)])
    assert items_of(usual["popular"])[0] == items_of(with_stray["popular"])[0] == "new"
    assert with_stray.flow.newest_event == usual.flow.newest_event
    assert overlap(usual, with_stray) > 0.97


def test_a_crawler_is_capped_and_moves_little(lists):
    crawl = [("bot", f"i{n % 1_500}", "view", START + n * 25) for n in range(100_000)]
    crawled = lists([*EVENTS, *crawl])
    assert crawled.flow.counters["users with over 1,000 items, capped"] == 1
    assert crawled["user/bot"] == []  # it has seen everything, beyond the cap too
    assert overlap(lists(), crawled) > 0.95


def test_blocked_items_and_the_catalogue(tmp_path, lists):
    assert not any("i0" in items_of(entries) for entries in lists(block_items=["i0"]).values())
    on_sale = [(f"i{n}", f'Title "{n}"', "x") for n in range(0, 120, 2)]
    inputs = {
        "": tmp_path / "log.csv",
        "catalogue": write_csv(tmp_path / "c.csv", on_sale, ("SKU", "Title", "cost")),
    }
    stored = run(Recommend(catalogue_columns=["title"]), inputs)
    titles = {item: title for item, title, _ in on_sale}
    assert "item/i1" in stored
    for entries in stored.values():
        assert [(e["title"], len(e)) for e in entries] == [(titles[e["item"]], 3) for e in entries]
        assert len(entries) == 10
    with pytest.raises(InputError, match="no column 'price'"):
        run(Recommend(catalogue_columns=["price"]), inputs)


def fashions():
    """Everyone takes the items of the week, whatever they took before."""
    chance = random.Random(1)
    times = [chance.randrange(70 * DAY) for _ in range(9_000)]
    return [
        (
            f"u{chance.randrange(900)}",
            f"i{t // (3 * DAY) + chance.randrange(30)}",
            "view",
            START + t,
        )
        for t in times
    ]


def test_tuning_adapts_to_the_log_and_respects_pins(lists):
    by_taste = lists(shop_events(users=2_000, clusters=20, items=1_000), tune=True).flow.report
    assert by_taste["tuning"]["recall"] > 5 * by_taste["tuning"]["baselines"]["popular"]
    assert by_taste["model"]["blend"] < 1
    by_fashion = lists(fashions(), tune=True, pinned={"sharpness": 1.1}).flow.report
    assert by_fashion["tuning"]["recall"] > 0.1 + by_fashion["tuning"]["baselines"]["popular"]
    assert by_fashion["model"]["sharpness"] == 1.1
    assert by_fashion["model"]["blend"] >= 1 or by_fashion["model"]["trend_power"] >= 1


@pytest.mark.parametrize("by_file", [False, True])
def test_evaluate_measures_what_a_build_would_serve(tmp_path, lists, by_file):
    cut = int(len(EVENTS) * 0.8)
    stored, wanted = lists(EVENTS[:cut], top=5), defaultdict(set)
    for user, item in {row[:2] for row in EVENTS[cut:]} - {row[:2] for row in EVENTS[:cut]}:
        if f"user/{user}" in stored:
            wanted[f"user/{user}"].add(item)
    recall = np.mean(
        [len(items & {*items_of(stored[user])}) / len(items) for user, items in wanted.items()]
    )
    inputs = {"": tmp_path / "log.csv", "test": write_csv(tmp_path / "test.csv", EVENTS[cut:])}
    result = evaluate(Recommend(top=5, tune=False), inputs if by_file else list(inputs.values()))
    assert result["users"] == len(wanted)
    assert result["methods"]["nightkv"]["recall"] == pytest.approx(
        recall, abs=1e-4 if by_file else 0.01
    )
    assert result["methods"]["nightkv"]["ndcg"] > 2 * result["methods"]["popular"]["ndcg"]


def test_portable_arithmetic_is_close_to_numpys():
    numbers = np.linspace(0.01, 19, 500)
    for exponent in (-1.25, -0.125, 0, 0.875, 2):
        assert power(numbers, exponent) == pytest.approx(numbers**exponent)
    assert halved(numbers, 1) == pytest.approx(0.5**numbers, rel=0.01)


def test_low_ratings_are_no_liking_and_views_need_no_quantity(lists):
    rated = [("u", "loved", 5), ("u", "hated", 0.5), ("v", "loved", 5), ("v", "fine", 3)]
    rated += [("w", "hated", 4), ("w", "other", 4)]
    for weight in (None, "rating"):
        stored = lists(rated, ("user", "item", "rating"), weight=weight)
        assert (
            items_of(stored["user/u"]) == ["fine", "other"] and stored["user/u"][1]["score"] < 1e-5
        )
    assert "item/fine" not in lists(rated, ("user", "item", "rating"), min_rating=4)
    counted = [("u", "a", "view", 0), ("u", "b", "purchase", 1), ("u", "c", "purchase", 0)]
    assert items_of(lists(counted, ("user", "item", "event", "qty"))["popular"]) == ["b", "a"]


def test_orders_without_a_customer_count_but_get_no_list(lists):
    rows = [("", "a", 1), ("", "b", 1), ("", "b", 2), ("u", "a", 3), ("", "c", "")]
    stored = lists(rows, ("user", "item", "order_id"))
    assert set(stored) == {"popular", "item/a", "item/b", "user/u"}
    assert stored["user/u"] == [{"item": "b", "score": 1}]
    assert stored.files[0].skipped == {"no user": 1}


def test_sessions_that_never_return_are_tuned_on(lists):
    rows = [
        (user, item, event, START + 600 * int(user[1:]))
        for user, item, event, _ in shop_events(2_000)
    ]
    tuning = lists(rows, tune=True).flow.report["tuning"]
    assert (
        tuning["held_out"] == "random events"
        and tuning["recall"] > 2 * tuning["baselines"]["popular"]
    )


def test_tuning_starts_from_the_live_settings_and_can_be_repeated(tmp_path):
    rows, store = sorted(fashions(), key=lambda row: row[3]), tmp_path / "shop"
    logs = write_csv(tmp_path / "1.csv", rows[:-150]), write_csv(tmp_path / "2.csv", rows[-150:])
    first, second = (night(Recommend(), store, logs[:n]).manifest for n in (1, 2))
    assert first.report["model"] == second.report["model"]
    assert second.report["tuning"]["start"]["blend"] == first.report["model"]["blend"]
    assert night(Recommend(), store, logs).status == "unchanged"
    assert rebuild(store, first.version)[0]


def test_a_large_log_is_searched_only_when_that_is_due(tmp_path, monkeypatch):
    monkeypatch.setattr(nights, "_LARGE_LOG", 0)
    rows, store = sorted(fashions(), key=lambda row: row[3]), tmp_path / "shop"
    parts = rows[:-40], rows[-40:-20], rows[-20:]
    logs = [write_csv(tmp_path / f"{n}.csv", part) for n, part in enumerate(parts)]
    tunings = [night(Recommend(), store, logs[:n]).manifest.report["tuning"] for n in (1, 2, 3)]
    assert [each["outcome"] for each in tunings] == ["first", "settled", "not searched"]
    assert all(tunings[2][name] == tunings[1][name] for name in ("search", "chosen"))
    assert night(Recommend(), store, logs).status == "unchanged"

    pinned = night(Recommend(pinned={"blend": 1}), store, logs, BuildOptions(force=True))
    assert pinned.manifest.report["tuning"]["outcome"] != "not searched"

    search = nights.Search(events=100, newest=0, recall=0.5)
    assert search.least_recall(124, 6 * 86_400) == 0.45
    for due in ((125, 0), (80, 0), (100, 7 * 86_400), (100, -1), (100, None)):
        assert search.least_recall(*due) is None


def test_variety_and_tastes_do_what_they_say(lists):
    usual, varied = (lists(fashions(), variety=v).flow.report["variety"] for v in (0, 1))
    assert varied["commonest"] < usual["commonest"] and varied["coverage"] >= usual["coverage"]
    sparse = shop_events(users=600, clusters=4, items=800)

    def share_in_own_cluster(tastes):
        stored = lists(sparse, top=60, pinned={"tastes": tastes})
        pairs = [(key, item) for key in stored if "item/" in key for item in items_of(stored[key])]
        return np.mean([int(item[1:]) % 4 == int(key[6:]) % 4 for key, item in pairs])

    assert share_in_own_cluster(4) > share_in_own_cluster(0) + 0.1


def test_evaluate_compares_user_by_user(tmp_path):
    log = write_csv(tmp_path / "log.csv", EVENTS)
    same, worse = (evaluate(Recommend(tune=False), log, compare={"blend": b}) for b in (0, 1000))
    assert (same["difference"]["recall"], same["difference"]["interval"]) == (0, 0)
    assert worse["difference"]["recall"] < -worse["difference"]["interval"] < 0


def test_settings_move_a_quarter_of_the_way():
    moved = Settings(half_life=16, history_half_life=4).toward(
        Settings(blend=2, half_life=1, tastes=8)
    )
    assert moved == Settings(
        blend=0.5, half_life=8, history_half_life=8, tastes=8, taste_weight=0.375
    )
    assert moved.toward(moved) == moved
