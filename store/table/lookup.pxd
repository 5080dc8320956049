cimport cython
from libc.stdint cimport uint64_t as u64

from . cimport raw

ctypedef u64 *p_u64

cdef int _BLOCK_BITS
cdef Py_ssize_t _MAX_KEY_BYTES, _FETCH_AHEAD
cdef u64 _FRAME_HEADER, _LOW_HALF, _LONG_SCAN, _READ_AHEAD
cdef object _key_digest

cdef class Cursor


@cython.final
cdef class Table:
    cdef object file
    cdef const unsigned char *data
    cdef const unsigned char *checked
    cdef bint compressed
    cdef u64 records_size, strides, sparse_index_at, hash_index_at, checksums_at
    cdef u64 typical_record, home_slots, slot_size, offset_bits, offset_mask, tag_mask

    @cython.locals(block=u64)
    cdef inline int touch(self, u64 start, u64 end) except -1

    @cython.locals(data=cython.p_const_uchar, key_size=u64, value_size=u64, shift=int, value_at=u64)
    cdef (u64, u64, u64) record(self, u64 at)

    cdef bytes value(self, u64 start, u64 end)

    cdef inline u64 home(self, u64 hashed) noexcept

    @cython.locals(tag=u64, slot=u64, offset=u64)
    cdef (u64, u64) probe(self, u64 slot_at, u64 hashed)

    @cython.locals(start=u64, end=u64)
    cdef object find(self, bytes key, u64 hashed)

    @cython.locals(start=u64, end=u64, header_end=u64)
    cdef object size(self, bytes key, u64 hashed)

    @cython.locals(slot_at=u64, offset=u64, key_at=u64, value_at=u64, end=u64)
    cdef inline (u64, u64) locate(self, bytes key, u64 hashed)

    @cython.locals(cursor=Cursor)
    cdef object stride_of(self, bytes key)

    cdef inline void fetch_ahead(self, u64 at) noexcept

    @cython.locals(at=u64)
    cdef u64 first_record(self, u64 stride) except? 0

    @cython.locals(key_at=u64, value_at=u64, end=u64)
    cdef u64 step_past(self, u64 at, bytes key) except? 0


@cython.final
cdef class Cursor:
    cdef Table table
    cdef bytes key
    cdef u64 low, high, value_at, end, expect_at, expected

    cdef int aim(self) except -1

    @cython.locals(table=Table, middle=u64, following=u64)
    cdef bint narrow(self, bytes key) except -1

    @cython.locals(following=u64)
    cdef bint settle(self, bytes key) except -1

    @cython.locals(table=Table, key_at=u64, start=u64)
    cdef bint advance(self) except -1

    cdef inline bint precedes(self, bytes key) noexcept


@cython.final
cdef class Scan:
    cdef list heap
    cdef bytes end
    cdef bint started

    @cython.locals(cursors=list, cursor=Cursor, narrowing=bint)
    cdef int position(self, list tables, bytes start) except -1

    @cython.locals(heap=list, cursor=Cursor)
    cdef tuple take(self)

    @cython.locals(heap=list, cursor=Cursor, least=Cursor, other=Cursor, child=Py_ssize_t)
    cdef int sink(self, Py_ssize_t place) except -1


cdef class Shards:
    cdef list _tables

    @cython.locals(table=Table, cursor=Cursor)
    cpdef list landmarks(self, bytes prefix, most)

    @cython.locals(table=Table, cursor=Cursor)
    cpdef tuple keys_from(self, place, bytes prefix, about)

    @cython.locals(hashed=u64, digest=bytes, key=bytes)
    cpdef list sizes(self, keys)

    @cython.locals(hashes=p_u64, digest=bytes, hashed=u64, table=Table, place=Py_ssize_t)
    cdef _find_group(self, list keys, Py_ssize_t start, Py_ssize_t end)

    @cython.locals(hashed=u64, digest=bytes)
    cdef object _find(self, bytes key)

    @cython.locals(hashed=u64, digest=bytes, table=Table, start=u64, end=u64)
    cpdef tuple place(self, bytes key)

    cdef list _open_tables(self)

    @cython.locals(tables=list)
    cdef Table _shard(self, u64 hashed)


cdef bytes _as_bytes(object key)

@cython.locals(encoded=bytes)
cdef bytes _checked_key(object key)

cpdef u64 shard_of(u64 hashed, u64 shards) noexcept

@cython.locals(hashes=p_u64, digest=bytes, place=Py_ssize_t)
cpdef bytes hashes_of(list keys)
