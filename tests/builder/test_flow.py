"""The MapReduce API, against plain Python and Polars."""

import random
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import reduce

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from nightkv.builder import (
    BudgetError,
    BuildOptions,
    InputError,
    Job,
    JobError,
    Pairs,
    Top,
    peek,
    run_in_memory,
)
from nightkv.builder.api import dataset, joins
from nightkv.builder.api import flow as flows
from nightkv.builder.runtime import shuffle, sorting
from nightkv.builder.runtime.engine import Engine
from nightkv.builder.runtime.spill import PieceWriter


def new_flow(folder, budget=2 << 30):
    return flows.new_flow(Job(), Engine(str(folder), budget), {}, BuildOptions())


@pytest.fixture
def cramped():
    """Batches so small that a few hundred rows spill, merge and straddle frames."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name, size in (
            (sorting, "SORT_RUN", 2_000),
            (sorting, "_BLOCK", 200),
            (joins, "SORT_RUN", 2_000),
            (joins, "CHUNK", 500),
            (dataset, "CHUNK", 500),
            (shuffle, "PARTITION", 3_000),
            (shuffle, "_SMALLEST_PIECE", 500),
        ):
            patch.setattr(module, name, size)
        patch.setattr(sorting.in_order, "__defaults__", (2_000,))
        yield


@given(
    keys=st.lists(st.none() | st.integers(0, 9).map(str), min_size=1, max_size=400),
    step=st.integers(1, 90),
)
def test_the_external_sort_is_stable(tmp_path_factory, cramped, keys, step):
    frame = pl.DataFrame({"key": keys}, {"key": pl.String}).with_row_index()
    frames = sorting.in_order(
        frame.iter_slices(step), ["key"], str(tmp_path_factory.mktemp("sort")), 600
    )
    assert_frame_equal(pl.concat(frames), frame.sort("key", maintain_order=True))


@given(
    prefix=st.sampled_from([b"", b"user/", b"a long prefix that every key shares/"]),
    rows=st.lists(
        st.tuples(
            st.none() | st.lists(st.sampled_from(b"\0a\xff"), max_size=20).map(bytes),
            st.integers(0, 2),
        )
    ),
)
def test_sorting_by_leading_bytes_is_pythons_sort(prefix, rows):
    rows = [(key if key is None else prefix + key, tie, n) for n, (key, tie) in enumerate(rows)]
    schema = {"key": pl.Binary, "tie": pl.Int64, "n": pl.Int64}
    frame = pl.DataFrame(rows, schema, orient="row")
    assert sorting.sorted_by(frame, ["key", "tie"]).rows() == sorted(
        rows, key=lambda row: (row[0] is not None, row[0] or b"", row[1])
    )


@pytest.mark.parametrize(
    ("dtype", "mapped"),
    [(pl.String, True), (pl.UInt32, True), (pl.Int128, False), (pl.Datetime("ms", "UTC"), False)],
)
def test_a_large_piece_comes_back_as_it_was_even_once_its_file_is_gone(tmp_path, dtype, mapped):
    frame = pl.DataFrame({"a": [None, *range(10**9, 10**9 + 50_000)], "b": 1}).cast({"a": dtype})
    with (tmp_path / "scratch").open("wb") as file:
        pieces = list(map(PieceWriter(file).write, (frame.head(3), frame, frame.slice(7))))
    loaded = [piece.load(["a"]) for piece in pieces]
    (tmp_path / "scratch").unlink()
    assert [piece.mapped for piece in pieces] == [False, mapped, mapped]
    assert_frame_equal(
        pl.concat(loaded), pl.concat([frame.head(3), frame, frame[7:]])["a"].to_frame()
    )


sides = st.lists(st.none() | st.just(0) | st.integers(0, 12), max_size=120)


@pytest.mark.parametrize("strategy", joins.STRATEGIES)
@settings(max_examples=25)
@given(left=sides, right=sides, how=st.sampled_from(joins.HOWS))
def test_joins(tmp_path_factory, cramped, strategy, left, right, how):
    how = "inner" if (how, strategy) == ("full", "broadcast") else how
    left, right = (
        pl.DataFrame({"k": keys}, {"k": pl.Int64}).with_row_index("n") for keys in (left, right)
    )
    flow = new_flow(tmp_path_factory.mktemp("join"))
    joined = (
        flow.from_frame(left, 40).join(flow.from_frame(right, 40), "k", how, strategy).collect()
    )
    assert_frame_equal(joined, left.join(right, "k", how=how, coalesce=True), check_row_order=False)


@pytest.mark.parametrize("strategy", joins.STRATEGIES)
def test_joins_across_types_and_with_an_empty_file(strategy):
    class Joins(Job):
        def run(self, flow):
            return flow.read("a").join(flow.read("b"), "key", "left", strategy)

    texts = pl.DataFrame({"key": ["1", "2"], "a": "x"})
    for keys in ([1], [1.0], pl.Series(["1"], dtype=pl.Categorical)):
        joined = run_in_memory(Joins(), a=texts, b=pl.DataFrame({"key": keys, "b": "y"}))
        assert joined == {"1": {"a": "x", "b": "y"}, "2": {"a": "x", "b": None}}
    assert run_in_memory(Joins(), a=texts, b=[]) == {"1": {"a": "x"}, "2": {"a": "x"}}


def test_sides_partitioned_alike_are_not_shuffled_again(tmp_path):
    flow = new_flow(tmp_path)
    left, right = (
        flow.from_frame(pl.DataFrame({"k": [1, 2], name: [3, 4]})).partition("k") for name in "ab"
    )
    stages = []
    flow.runner.on_stage = lambda name, _: stages.append(name)
    assert left.join(right, "k", strategy="hash").collect().height == 2
    assert stages == ["hash join"]


def test_a_broadcast_side_that_cannot_fit_is_refused(tmp_path):
    flow = new_flow(tmp_path, 470_000_000)
    side = flow.from_frame(pl.DataFrame({"k": range(100_000)}))
    with pytest.raises(BudgetError, match=r"broadcast side.*needs --memory 4\d\dMB"):
        side.join(side, "k", strategy="broadcast")


def test_a_hot_key_is_folded_or_streamed_but_never_held(tmp_path, cramped):
    flow = new_flow(tmp_path)
    rows = flow.from_frame(pl.DataFrame({"k": ["hot"] * 3_000 + ["cold"], "n": 1}), 50).partition(
        "k"
    )

    def total(frame):
        return frame.group_by("k", maintain_order=True).sum()

    assert dict(rows.reduce("k", total, total).collect().rows()) == {"hot": 3_000, "cold": 1}
    sizes = rows.stream(
        "k", lambda frames: (pl.DataFrame({"n": [len(f)]}) for f in frames)
    ).collect()["n"]
    assert sizes.sum() == 3_001 and sizes.max() < 1_000
    with pytest.raises(BudgetError, match=r"'hot'.*combine"):
        rows.reduce("k", total).collect()


@pytest.mark.parametrize("key", ["user", None])
def test_top_against_a_counter(cramped, key):
    chance = random.Random(1)
    rows = [
        {
            "user": chance.choice(["hot", f"u{chance.randrange(30)}"]),
            "item": f"i{chance.randrange(150)}",
        }
        for _ in range(3_000)
    ]
    counts = {}
    for row in rows:
        counts.setdefault(row[key] if key else "top", Counter())[row["item"]] += 1
    assert run_in_memory(Top(key=key, top=3), rows) == {
        name: [
            {"item": item, "count": n}
            for item, n in sorted(c.items(), key=lambda e: (-e[1], e[0]))[:3]
        ]
        for name, c in counts.items()
    }


class Gather(Job):
    def map(self, record):
        self.count("records")
        yield (record["k"], None), record["v"]

    def reduce(self, key, values):
        yield key[0], list(values)


class Sorted(Gather):
    def sort_key(self, value):
        return value % 2, -value


def test_values_arrive_in_input_order_or_by_sort_key(cramped):
    rows = [{"k": n % 3, "v": n * 7919 % 1000} for n in range(600)]
    expected = {str(k): [row["v"] for row in rows if row["k"] == k] for k in range(3)}
    result = run_in_memory(Gather(), rows)
    assert (result, result.counters) == (expected, {"records": 600})
    assert run_in_memory(Sorted(), rows) == {
        k: sorted(v, key=lambda n: (n % 2, -n)) for k, v in expected.items()
    }
    assert run_in_memory(Sorted(), []) == {}
    assert run_in_memory(Gather(), [{"k": 1, "v": 1}, {"k": 1.0, "v": 2}]) == {"1": [1, 2]}


def listed(sources, sort_key=None):
    """The values that one key's reducer gets, each source coming from a stage of its own."""

    class Lists(Job):
        def run(self, flow):
            def only(chosen):
                return flow.records().map(lambda _: [("k", value) for value in chosen])

            pairs = reduce(Pairs.concat, map(only, sources))
            return pairs.reduce(lambda key, found: [(key, repr(list(found)))], sort_key=sort_key)

    return run_in_memory(Lists(), ["x"])


def sorted_values(*sources):
    return listed(sources, sort_key=lambda value: value)["k"]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        (10, "9", "sort_key mixes types: number and str"),
        (("a", 10), ("a", "9"), r"sort_key\[1\] mixes types: number and str"),
        ((1, 2), (1, 2, 3), "sort_key mixes types: tuple of 2 and tuple of 3"),
        ((1, 2), 1, "sort_key mixes types: number and tuple of 2"),
    ],
)
def test_sort_keys_that_cannot_be_compared_are_refused(first, last, message, together):
    with pytest.raises(JobError, match=message):
        sorted_values(*([[first, last]] if together else [[first], [None], [last]]))


@pytest.mark.parametrize(
    ("high", "low"),
    [(10, 9.5), (("a", 10), ("a", None)), ((0, 0, 1, *[0] * 9), (0, 0, *[0, 1] * 5))],
)
def test_integers_floats_and_none_sort_together(high, low):
    expected = repr([None, low, high])
    assert sorted_values([high], [None], [low]) == sorted_values([high, None, low]) == expected


def test_a_column_name_is_never_code():
    class Echo(Job):
        def map(self, record):
            yield "k", record

    row = {"": 0, "a b": 1, "'}) or exit() #": 2, "line": 3, "name0": 4, "cell1": 5}
    assert run_in_memory(Echo(), [row]) == {"k": row}


def test_values_of_any_type_come_back_as_they_were():
    values = ["text", 1, 1 << 70, True, 1.0, b"bytes", None, ("a", 1)]
    assert listed([*([value] for value in values), values]) == {"k": repr(values * 2)}


@pytest.mark.parametrize("combines", [False, True])
def test_a_value_is_stored_as_it_was_when_yielded(combines):
    class Reuses(Job):
        def map(self, record):
            value = {"big": 10**30}
            for value["n"] in range(2):
                yield "k", value

        def reduce(self, key, values):
            yield key, list(values)

        if combines:

            def combine(self, key, values):
                return ((key, value) for value in values)

    assert run_in_memory(Reuses(), ["x"]) == {
        "k": [{"big": 10**30, "n": 0}, {"big": 10**30, "n": 1}]
    }


@pytest.mark.parametrize(
    ("pairs", "error", "message"),
    [
        ([(["a"], 1)], JobError, "is a list"),
        ([(("a", None), 1)], JobError, "can't be stored: expected str or bytes, not NoneType"),
        ([("a", object())], JobError, "JSON has no form"),
        ([("a", 1), ("a", 2)], InputError, "'a' has two different values"),
        (["not a pair"], JobError, "(?s)is no pair.*The record at line 1"),
    ],
)
def test_what_cannot_be_stored_is_refused(pairs, error, message):
    class Gives(Job):
        def map(self, record):
            return pairs

        def reduce(self, key, values):
            return ((key, value) for value in values)

    with pytest.raises(error, match=message):
        run_in_memory(Gives(), ["x"])


def test_a_value_that_cannot_be_pickled_is_named():
    class Lazy(Job):
        def map(self, record):
            yield "a", (letter for letter in "bc")

        def reduce(self, key, values):
            yield key, 1

    with pytest.raises(JobError, match=r"<generator .* can't go to another task"):
        run_in_memory(Lazy(), ["x"])


def test_a_job_that_never_converges_fails(tmp_path):
    with pytest.raises(JobError, match="did not converge in 3 rounds"):
        new_flow(tmp_path).repeat(
            lambda n: n + 1, 0, until=lambda before, after: before == after, limit=3
        )


def test_peek_shows_each_stage_on_a_sample(tmp_path):
    (tmp_path / "log.csv").write_text("k,v\n" + "a,1\n" * 50)
    mapped, stored = peek(Gather(), tmp_path / "log.csv", sample=2)
    assert mapped.rows == [{"key": ("a", None), "value": "1"}] * 2
    assert stored.rows == [{"key": "a", "value": ["1", "1"]}]


NOON = datetime(2026, 1, 1, 12)


@pytest.mark.parametrize("strategy", ["merge", "hash", "broadcast"])
@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [
        (pl.Series(["", "a"]), pl.Series(["", "a", ""]), 1),
        (pl.Series([NOON], dtype=pl.Datetime("ms")), pl.Series([NOON], dtype=pl.Datetime("us")), 1),
        (pl.Series([NOON]), pl.Series([NOON.replace(hour=13)]).dt.replace_time_zone("CET"), 1),
        (pl.Series([NOON.date()]), pl.Series([NOON.replace(hour=0), NOON]), 1),
        (pl.Series([1.5, 2]).cast(pl.Decimal(9, 2)), pl.Series([1.5, 2]).cast(pl.Decimal(9, 3)), 2),
        (pl.Series([1.5, 2]).cast(pl.Decimal(9, 2)), pl.Series([2]), 1),
    ],
)
def test_equal_keys_match_in_any_precision_and_blank_ones_never(
    tmp_path, strategy, left, right, matches
):
    flow = new_flow(tmp_path)
    left, right = (flow.from_frame(side.to_frame("k")) for side in (left, right))
    rows = len(left.collect())
    assert len(left.join(right, "k", strategy=strategy).collect()) == matches
    assert flow.runner.accounts.joins == {"k": [matches, rows]}


def test_a_jobs_own_except_hides_no_bad_pair():
    class Careless(Job):
        def map(self, record):
            with suppress(Exception):
                yield 1, 2, 3
            yield "k", 1

    with pytest.raises(JobError, match="which is no pair"):
        run_in_memory(Careless(), [{"a": 1}])
