"""A rank is one integer that sorts as a list does: by the score, cut to five digits, then by item.

No rank is 0, so that stands for an empty place. Nothing here can fail, or needs the GIL.
"""

import cython
from cython.cimports.nightkv.store.table.raw import Bytes, i64, u32

NO_ITEM = cython.declare(u32, 0xFFFF_FFFF)  # that of an empty place
LONGEST_SCORE = cython.declare(i64, 24)  # in characters
_MOST_DECIMALS = cython.declare(i64, 60)
_POWERS_OF_TEN = cython.declare(cython.double[65])
_POWERS_OF_TEN[0] = 1
for _exponent in range(64):
    _POWERS_OF_TEN[_exponent + 1] = 10 * _POWERS_OF_TEN[_exponent]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def rank_of(score: cython.double, item: u32) -> i64:
    decimals: i64 = 0
    while score * _POWERS_OF_TEN[decimals] < 9_999.95 and decimals < _MOST_DECIMALS:
        decimals += 1
    digits = cython.cast(i64, min(99_999.0, score * _POWERS_OF_TEN[decimals] + 0.5))
    return (64 - decimals) << 49 | digits << 32 | cython.cast(u32, ~item)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def item_of(rank: i64) -> u32:
    return ~cython.cast(u32, rank)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def score_of(rank: i64) -> cython.double:
    return _digits_of(rank) / _POWERS_OF_TEN[_decimals_of(rank)]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def write_score(rank: i64, text: Bytes) -> i64:
    """As a JSON number. Return its length."""
    digits = cython.declare(cython.uchar[5])
    number = _digits_of(rank)
    for place in range(4, -1, -1):
        digits[place] = ord("0") + number % 10
        number //= 10
    count: i64 = 5
    while count > 1 and digits[count - 1] == ord("0"):
        count -= 1

    whole = 5 - _decimals_of(rank)  # digits before the point
    if whole < -5:
        return _write_with_exponent(digits, count, 1 - whole, text)
    size: i64 = 0
    for place in range(min(0, whole - 1), max(count, whole + 1)):
        if place == whole:
            text[size] = ord(".")
            size += 1
        text[size] = digits[place] if 0 <= place < count else ord("0")
        size += 1
    return size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _write_with_exponent(digits: Bytes, count: i64, exponent: i64, text: Bytes) -> i64:
    size: i64 = 0
    for place in range(count):
        if place == 1:
            text[size] = ord(".")
            size += 1
        text[size] = digits[place]
        size += 1
    text[size] = ord("e")
    text[size + 1] = ord("-")
    size += 2
    if exponent >= 10:
        text[size] = ord("0") + exponent // 10
        size += 1
    text[size] = ord("0") + exponent % 10
    return size + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _digits_of(rank: i64) -> i64:
    return (rank >> 32) & 0x1_FFFF


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _decimals_of(rank: i64) -> i64:
    return 64 - ((rank >> 49) & 127)
