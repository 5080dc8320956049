cimport cython
from libc.stdint cimport int64_t as i64, uint32_t as u32

cdef i64 LAST_ITEM

@cython.locals(place=i64, item=u32, before=float)
cdef i64 add_row(float *sums, u32 *touched, i64 found, const u32 *items, const float *scores, i64 count, float weight) noexcept

@cython.locals(best=double, other=double, at=i64)
cdef double highest(const float *sums, const u32 *touched, i64 found) noexcept

@cython.locals(at=i64, item=u32, floor=double, score=double)
cdef void offer_scored(i64 *heap, i64 size, const float *sums, const u32 *touched, i64 found, double unit, const float *prior, double blend, const u32 *groups, bint has_groups) noexcept

@cython.locals(at=i64, item=u32, floor=double, rank=i64)
cdef void offer_padding(i64 *heap, i64 size, const float *sums, const u32 *ranking, i64 count, const float *prior, double blend, const u32 *groups, bint has_groups) noexcept

@cython.locals(count=i64, at=i64, least=i64)
cdef i64 in_order(i64 *heap, i64 size) noexcept

cdef i64 item_of(i64 rank) noexcept
cdef i64 digits_of(i64 rank) noexcept
cdef i64 decimals_of(i64 rank) noexcept

@cython.locals(scale=double, _=i64)
cdef double score_of(i64 rank) noexcept

@cython.locals(decimals=i64, scale=double, digits=i64)
cdef i64 _rank(double score, i64 item) noexcept

@cython.locals(rival=i64, at=i64, group=u32)
cdef void _offer(i64 *heap, i64 size, i64 rank, const u32 *groups, bint has_groups) noexcept

@cython.locals(child=i64)
cdef void _sink(i64 *heap, i64 size, i64 at, i64 rank) noexcept
