cimport cython
from libc.stdint cimport int64_t as i64, uint32_t as u32

from ..table cimport raw
from . cimport scoring
from .records cimport ModelRecords

ctypedef u32 *Uints
ctypedef float *Floats
ctypedef i64 *Longs

cdef double _BARRED, _LEAST_BLEND
cdef i64 _HEADER, _ENTRY


@cython.final
cdef class Ranker:
    cdef ModelRecords _records
    cdef public bint explains
    cdef bint _has_groups
    cdef object _memory, _history
    cdef Floats _sums, _prior, _likeness
    cdef Uints _touched, _groups
    cdef i64 *_heap
    cdef unsigned char *_text
    cdef i64 _found, _history_at, _history_size, _sources, _purchases
    cdef double _best
    cdef list _barred, _rows

    @cython.locals(records=ModelRecords, counts=Uints)
    cpdef bint start_history(self, bytes user) except -1

    @cython.locals(start=i64, count=i64, at=i64, items=Uints, place=i64)
    cpdef bar_history(self)

    @cython.locals(at=i64, count=i64, items=Uints, weights=Floats, place=i64)
    cpdef add_history(self)

    @cython.locals(at=i64, count=i64, items=Uints, scores=Floats)
    cpdef add_purchases(self, double weight)

    cpdef add(self, i64 kind, i64 item, double weight)

    @cython.locals(at=i64)
    cpdef add_alike(self, i64 item)

    @cython.locals(records=ModelRecords, count=i64)
    cpdef add_members(self, bytes facet, i64 most)

    @cython.locals(records=ModelRecords, count=i64, at=i64, best=double, items=Uints, scores=Floats, alike=Floats)
    cpdef add_click(self, i64 item, double weight)

    cpdef bar(self, i64 item)
    cpdef bar_variants(self, i64 item)

    @cython.locals(records=ModelRecords, members=Uints, place=i64)
    cpdef bar_group(self, i64 group)

    @cython.locals(heap=Longs, sums=Floats, prior=Floats, groups=Uints, popular=Uints, grouped=bint, padding=i64, is_own=bint, at=i64, parts=list)
    cpdef tuple finish(self, allowed, bytes ranking, double blend, i64 start, i64 end)

    @cython.locals(records=ModelRecords, count=i64, items=Uints, scores=Floats)
    cdef int _add(self, i64 kind, i64 item, float weight) except -1

    cdef int _add_row(self, Uints items, Floats scores, i64 count, float weight) except -1

    @cython.locals(flags=cython.p_uchar, kept=i64, at=i64, item=u32)
    cdef int _keep_only(self, allowed) except -1

    @cython.locals(at=i64, item=i64)
    cdef int _clear(self) except -1

    @cython.locals(records=ModelRecords, at=i64, count=i64, place=i64, items=Uints, scores=Floats, kind=i64, weight=double, part=double, best=list)
    cdef list _reasons(self, list rows, i64 start, i64 end)

    @cython.locals(entry=bytes, at=i64)
    cdef bytes _because(self, i64 item)

    @cython.locals(records=ModelRecords, size=i64)
    cdef bytes _entry(self, i64 item)

    @cython.locals(digits=i64, decimals=i64, at=i64, text=cython.p_uchar)
    cdef bytes _score(self, i64 rank)
