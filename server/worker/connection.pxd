cimport cython

cdef Py_ssize_t _LITTLE_INPUT


cdef class Connection:
    cdef readonly object options, loop, transport, write
    cdef Py_ssize_t answered, _input_bytes
    cdef readonly bint is_paused
    cdef bint is_stopping, takes_input, _is_reading, _has_read_all, _has_ended
    cdef object _connections, _transfer, _timer, _progress
    cdef double _progressed_at

    cdef receive(self, bytes data)
    cdef wake(self)
    cdef bint has_requests(self)
    cdef bint is_within_request(self)
    cdef Py_ssize_t input_bytes(self)
    cdef bint may_read_ahead(self)
    cdef bint is_busy(self)
    cdef bint is_free(self)
    cdef settle(self)

    @cython.locals(size=Py_ssize_t)
    cdef _note_input(self)

    cdef bint _expects_input(self)
    cdef _set_reading(self, bint is_reading)
