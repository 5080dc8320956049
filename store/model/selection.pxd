cimport cython
from libc.stdint cimport int64_t as i64, uint32_t as u32

from ..table cimport raw

ctypedef u32 *Uints

@cython.locals(count=i64, at=i64, numbers=Uints, before=cython.p_uchar, after=cython.p_uchar)
cdef _carry_over(bytes members, bytearray source, bytearray target)

@cython.locals(count=i64, found=i64, at=i64, numbers=Uints, out=Uints, flags=cython.p_uchar)
cdef bytes _among(bytes ranking, bytearray allowed)
