cimport cython

from ..worker.connection cimport Connection
from .bypass cimport Bypass


cdef class HttpConnection(Connection):
    cdef object _service, _batches, _flask, _collector, _asker, _from_flask
    cdef Bypass _bypass
    cdef Py_ssize_t _turn

    @cython.locals(plain=tuple, subjects=list, connections=list)
    cdef receive(self, bytes data)

    cdef wake(self)
    cdef bint has_requests(self)
    cdef bint is_within_request(self)
    cdef Py_ssize_t input_bytes(self)
    cdef bint is_busy(self)
    cdef _leave_batch(self)
    cdef _parse(self, bytes data)
    cdef _answer_waiting(self)
    cdef _handle(self, request)
    cdef _own_reply(self, request)
    cdef tuple _framed(self, reply, bint head_only, bint is_last)
