from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef extern from *:
    void __builtin_prefetch(const void *)


# Valid for as long as the buffer's owner lives: a table keeps its maps and never closes them.
cdef inline const unsigned char *address(object buffer) except NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    cdef const unsigned char *start = <const unsigned char *> view.buf
    PyBuffer_Release(&view)
    return start


cdef inline uint64_t word(const unsigned char *data, uint64_t at) noexcept:
    cdef uint64_t value
    memcpy(&value, data + at, 8)
    return value


cdef inline Py_ssize_t compare(const unsigned char *data, uint64_t at, Py_ssize_t size, bytes key) noexcept:
    cdef Py_ssize_t key_size = PyBytes_GET_SIZE(key)
    return memcmp(data + at, PyBytes_AS_STRING(key), min(size, key_size)) or size - key_size


cdef inline void prefetch(const unsigned char *data, uint64_t at, uint64_t size) noexcept:
    cdef uint64_t line
    for line in range(at >> 6, ((at + size) >> 6) + 1):
        __builtin_prefetch(data + (line << 6))


cdef inline uint32_t *uints(object buffer, int64_t at, int64_t count) except NULL:
    return <uint32_t *> (address(buffer) + at)


cdef inline float *floats(object buffer, int64_t at, int64_t count) except NULL:
    return <float *> (address(buffer) + at)


cdef inline int64_t *longs(object buffer) except NULL:
    return <int64_t *> address(buffer)


cdef inline uint64_t *words(object buffer) except NULL:
    return <uint64_t *> address(buffer)


cdef inline unsigned char *octets(object buffer) except NULL:
    return <unsigned char *> address(buffer)


cdef inline bytes copied(const unsigned char *data, int64_t start, int64_t end):
    return data[start:end]


cdef inline int64_t paste(unsigned char *target, int64_t at, bytes data) noexcept:
    memcpy(target + at, PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))
    return at + PyBytes_GET_SIZE(data)


cdef inline object blank(int64_t size):
    return PyBytes_FromStringAndSize(NULL, size)
