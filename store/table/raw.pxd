# What compiled modules need of C and can't say in Python: its types, and access to raw memory.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_SIMPLE
from cpython.buffer cimport PyBuffer_Release, PyObject_GetBuffer
from cpython.time cimport perf_counter_ns
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, strchr, strlen

ctypedef int64_t i64
ctypedef uint32_t u32
ctypedef uint64_t u64
ctypedef float f32
ctypedef unsigned char *Bytes
ctypedef uint32_t *Uints
ctypedef int64_t *Longs
ctypedef uint64_t *Words
ctypedef float *Floats
ctypedef double *Doubles

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "nightkv reads its tables in place, which needs a little-endian processor"
    #endif

    #include <fcntl.h>
    #ifdef SYNC_FILE_RANGE_WRITE
    #define start_writeback(file) sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE)
    #else
    #define start_writeback(file) 0
    #endif

    #include <sys/mman.h>
    #include <sys/socket.h>
    #define touch(start) ((void) *(volatile unsigned char *) (start))
    """
    int lowest_bit "__builtin_ctzll"(u64) noexcept nogil
    u64 byte_swapped "__builtin_bswap64"(u64) noexcept nogil
    int start_writeback(int descriptor) noexcept nogil
    int mincore(void *start, size_t size, void *pages) noexcept nogil
    int MADV_WILLNEED
    int madvise(void *start, size_t size, int advice) noexcept nogil
    int MSG_NOSIGNAL
    i64 send(int descriptor, const void *start, size_t size, int flags) noexcept nogil
    void touch(const void *) noexcept nogil
    void prefetch_line "__builtin_prefetch"(const void *) noexcept nogil


# It is valid for as long as the buffer's owner lives: a table keeps its maps and never closes them.
cdef inline Bytes address(object buffer) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    cdef Bytes start = <Bytes> view.buf
    PyBuffer_Release(&view)
    return start


cdef inline u64 word(Bytes data) noexcept nogil:
    cdef u64 value
    memcpy(&value, data, 8)
    return value


# In these two, the lowest bit is in the word's first such byte. They are 0 if it has none.
cdef inline u64 bytes_below(u64 word, unsigned char limit) noexcept nogil:
    return (word - 0x0101010101010101ULL * limit) & ~word & 0x8080808080808080ULL


cdef inline u64 bytes_equal(u64 word, unsigned char byte) noexcept nogil:
    return bytes_below(word ^ 0x0101010101010101ULL * byte, 1)


# The clock of `time.perf_counter_ns`.
cdef inline i64 nanoseconds() noexcept nogil:
    return perf_counter_ns()


cdef inline u32 bits_of(f32 number) noexcept nogil:
    cdef u32 bits
    memcpy(&bits, &number, 4)
    return bits


cdef inline f32 float_of(u32 bits) noexcept nogil:
    cdef f32 number
    memcpy(&number, &bits, 4)
    return number


# Below, at or above zero, as the first sorts before, with or after the second.
cdef inline i64 compare(Bytes first, i64 first_size, Bytes second, i64 second_size) noexcept nogil:
    return memcmp(first, second, min(first_size, second_size)) or first_size - second_size


# For keys and names, which are so short that a call of `memcmp` would take longer.
cdef inline bint is_same(Bytes first, Bytes second, i64 size) noexcept nogil:
    cdef i64 at = 0
    if size < 8:
        while at < size and first[at] == second[at]:
            at += 1
        return at == size
    while at < size - 8 and word(first + at) == word(second + at):
        at += 8
    return at >= size - 8 and word(first + size - 8) == word(second + size - 8)


# Give where the digits end. They are 20 at most.
cdef inline Bytes paste_number(Bytes target, u64 number) noexcept nogil:
    cdef Bytes end = target + 1
    cdef u64 rest = number
    while rest >= 10:
        end += 1
        rest //= 10
    cdef Bytes place = end
    while place > target:
        place -= 1
        place[0] = 48 + number % 10
        number //= 10
    return end


# Any address is harmless.
cdef inline void prefetch(const void *start, u64 size) noexcept nogil:
    cdef u64 line
    for line in range(<u64> start >> 6, ((<u64> start + size) >> 6) + 1):
        prefetch_line(<const void *> (line << 6))


# An array's numbers. It must be contiguous, and have one of these type codes and this item size.
cdef inline void *_numbers(object array, const char *codes, i64 size) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef void *start = view.buf
    cdef bint fits = view.itemsize == size and strchr(codes, view.format[strlen(view.format) - 1])
    PyBuffer_Release(&view)
    if not fits:
        raise TypeError("an array has the wrong type")
    return start


cdef inline Bytes flags(object array) except? NULL:
    return <Bytes> _numbers(array, "?B", 1)


cdef inline Uints uints(object array) except? NULL:
    return <Uints> _numbers(array, "I", 4)


cdef inline Longs longs(object array) except? NULL:
    return <Longs> _numbers(array, "lq", 8)


cdef inline Words words(object array) except? NULL:
    return <Words> _numbers(array, "LQ", 8)


cdef inline Floats floats(object array) except? NULL:
    return <Floats> _numbers(array, "f", 4)


cdef inline Doubles doubles(object array) except? NULL:
    return <Doubles> _numbers(array, "d", 8)
