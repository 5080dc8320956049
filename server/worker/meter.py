"""Counting in plain integers, which costs a request a hundredth of what a metrics library would."""

import cython
from cython.cimports.nightkv.store.table.raw import i64

# In microseconds. They are closest around 5 ms, which is a common target.
BUCKETS = [5, 10, 25, 50, 100, 250, 500, 1_000, 2_000, 3_000, 4_000, 5_000, 7_500, 10_000]
BUCKETS += [25_000, 50_000, 100_000, 250_000, 1_000_000]
_BOUNDS = cython.declare(i64[19])
_BOUNDS[:] = [1_000 * bound for bound in BUCKETS]  # which fails unless they are as many


@cython.cclass
class Meter:
    """One caller's requests to one route of one store."""

    hits: i64
    misses: i64
    fallbacks: i64
    _refused: i64
    _failed: i64
    _nanoseconds: i64
    _by_bucket: i64[20]

    @cython.cfunc
    @cython.exceptval(check=False)
    def spend(self, requests: i64, nanoseconds: i64) -> cython.void:
        """Each took that long."""
        bucket: i64 = 0
        while bucket < 19 and nanoseconds > _BOUNDS[bucket]:
            bucket += 1
        self._by_bucket[bucket] += requests
        self._nanoseconds += requests * nanoseconds

    @cython.cfunc
    @cython.exceptval(check=False)
    def count_error(self, status: i64) -> cython.void:
        if status >= 500:
            self._failed += 1
        else:
            self._refused += 1

    def numbers(self) -> list[int]:
        """In the order of `totals.Counts`."""
        by_bucket: list[int] = self._by_bucket
        outcomes = [self.hits, self.misses, self.fallbacks, self._refused, self._failed]
        return [*outcomes, self._nanoseconds, *by_bucket]
