"""Each compiled loop beside a plain model of it."""

import json
import random
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from nightkv.builder.jobs.codebook import Codebook
from nightkv.builder.jobs.recommend.histories import Histories
from nightkv.builder.jobs.recommend.kernels import dense, lists, sparse
from nightkv.builder.jobs.recommend.model import Lists, Ranked, Recipe
from nightkv.builder.rows import kernels


def test_a_codebook_numbers_texts_as_it_meets_them():
    chance = random.Random(1)
    pieces = ["", "\0", "a", "é", "12345678", "x" * 13]
    book, plain = Codebook(), {}
    for _ in range(20):
        texts = ["".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(1_000)]
        # A cut text may keep the bytes that followed it, and a column may have several chunks.
        padded = pl.Series([f"{text}{chance.randrange(10)}" for text in texts])
        column = pl.concat([padded[:300].str.head(-1), padded.str.head(-1)[300:]])
        assert book.codes(column).tolist() == [plain.setdefault(t, len(plain)) for t in texts]
    assert book.texts().to_list() == list(plain)
    assert Codebook(pl.Series([], dtype=pl.String)).texts().to_list() == []
    with pytest.raises(KeyError):
        Codebook(pl.Series(["a"])).codes(pl.Series(["a", "b"]))


@pytest.mark.parametrize("column", [pl.Series(["a", None]), pl.Series([1, 2])])
def test_a_kernel_refuses_a_column_that_it_would_misread(column):
    with pytest.raises(TypeError):
        Codebook(column)


@pytest.mark.parametrize("cells", [np.ones((2, 2)), np.ones((4, 4), np.float32)[:, ::2]])
def test_a_kernel_refuses_an_array_that_it_would_misread(cells):
    with pytest.raises((TypeError, ValueError)):
        sparse.row_totals(cells)


def test_plain_times_read_as_the_standard_library_reads_them():
    chance = random.Random(2)
    for _ in range(5_000):
        year = chance.choice([0, 1, 1900, 1969, 2000, 2023, 2024, 2100, 9999])
        month, day, hour, minute, second = map(chance.randrange, (14, 33, 25, 61, 61))
        text = f"{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}"
        if chance.random() < 0.1:
            at = chance.choice([*range(10), *range(11, 19)])
            text = f"{text[:at]}x{text[at + 1 :]}"
        try:
            expected = [datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()] * 2
        except ValueError:
            expected = None
        found = kernels.iso_seconds(pl.Series([text, text.replace(" ", "T") + "Z"]))
        if found is None:  # the slower readers then take it
            assert expected is None or hour == 24, text
        else:
            assert found.tolist() == expected, text


def test_lines_have_their_ends_and_widths():
    chance = random.Random(3)
    lines = [bytes(chance.choices(b",,a\xff", k=chance.randrange(900))) + b"\n" for _ in range(200)]
    ends, widths = kernels.line_widths(b"".join(lines), ord(","))
    assert ends.tolist() == np.cumsum(list(map(len, lines))).tolist()
    assert widths.tolist() == [line.count(b",") + 1 for line in lines]
    assert kernels.count_lines(b"\n" * 1_000 + b"a") == 1_000


def test_a_score_is_spelled_as_polars_spells_a_float32():
    chance = np.random.default_rng(4)
    digits = np.concatenate([chance.integers(10_000, 100_000, 200), [10_000, 12_000, 99_999]])
    for decimals in range(30):
        ranks = (64 - decimals) << 49 | digits << 32 | 0xFFFF_FFFF
        text, _ = lists.as_json(ranks[None, :], pl.Series(['{"score":']))
        spelled = [entry["score"] for entry in json.loads(bytes(text), parse_float=str)]
        assert spelled == pl.Series(digits / 10.0**decimals).cast(pl.Float32).cast(str).to_list()


@pytest.mark.parametrize("seed", range(30))
def test_a_list_has_the_best_of_all_items(seed):
    chance = np.random.default_rng(seed)
    count, top = int(chance.choice([3, 40, 400])), int(chance.choice([1, 10, 50]))
    width, blend = min(count, 30), float(chance.choice([0, 0.25, 8]))
    # Sixteenths add up exactly, and tie often.
    near = Lists(
        np.array([chance.permutation(count)[:width] for _ in range(count)], np.uint32),
        (chance.integers(1, 17, (count, width)) / 16).astype(np.float32),
    )
    prior = (chance.integers(1, 17, count) / 16).astype(np.float32)
    groups = chance.integers(0, count, count).astype(np.uint32) if seed % 2 else None
    baskets = [chance.permutation(count)[: chance.integers(1, count)] for _ in range(20)]
    rows = Histories.of_baskets(np.array(list(map(len, baskets))), np.concatenate(baskets), 1)
    ranking = np.argsort(-prior, stable=True).astype(np.uint32)
    found = Ranked(np.zeros((20, top), np.int64), np.zeros(20, np.int64))
    recipe = Recipe(rows.item, rows.weight, None, prior, None, groups, ranking, blend, 0)
    lists.rank(rows, near, recipe, found)

    for basket, items, padding in zip(baskets, found.items, found.padding, strict=True):
        sums = np.bincount(near.items[basket].ravel(), near.scores[basket].ravel(), count)
        sums[basket] = 0
        scores = sums * (1 / max(sums.max(), 1e-16)) + max(blend, 1e-6) * prior.astype(float)
        rounded = [float(f"{score * (1 + 1e-12):.4e}") for score in scores]
        best = {}
        for item in sorted(set(range(count)) - set(basket), key=lambda i: (-rounded[i], i)):
            best.setdefault(item if groups is None else groups[item], item)
        expected = list(best.values())[:top]
        assert items[items != sparse.NONE].tolist() == expected
        assert padding == sum(sums[item] == 0 for item in expected)


def test_the_dense_kernels_round_as_plain_arithmetic_does():
    """So they give the same bits on any processor. One fused multiply and add would show."""
    chance = np.random.default_rng(5)
    basis = chance.random((9, 67), np.float32)
    scale, weights = chance.random((2, 9), np.float32)
    items = np.arange(9, dtype=np.uint32)
    found = np.ones_like(basis)
    dense.gram_times_basis(Histories.of_baskets([9], items, weights), scale, items, basis, found)

    taste = np.zeros(67, np.float32)
    for factor, row in zip(weights * scale, basis, strict=True):
        taste += factor * row
    factors = weights * scale / np.cumsum(weights)[-1]
    assert found.tobytes() == (1 + factors[:, None] * taste).tobytes()


def test_a_basis_becomes_orthonormal_without_its_dependent_columns():
    basis = np.random.default_rng(6).random((200, 5), np.float32)
    basis[:, 3] = basis[:, 0]
    dense.orthonormalise(basis)
    assert np.allclose(basis.T @ basis, np.diag([1, 1, 1, 0, 1]), atol=1e-5)
