cimport cython
from libc.stdint cimport int64_t as i64

from ..table cimport raw

cdef bytes _OPENING

@cython.locals(data=cython.p_const_uchar, size=i64, parts=list, at=i64, run=i64, stayed=i64, went=i64, is_sifted=bint, is_wanted=bint, closing=i64, quote=i64)
cpdef cut(bytes stored, i64 start, i64 end, excluded, hidden)

@cython.locals(depth=i64, byte=cython.uchar)
cdef i64 _end_of_object(const unsigned char *data, i64 at, i64 size) noexcept
