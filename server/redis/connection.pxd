cimport cython

from ..worker.connection cimport Connection
from .parser cimport Parser
from .session cimport Session, answer_gets

cdef int _ROUNDS
cdef Py_ssize_t _MOST_UNREAD

cdef class RedisConnection


@cython.final
cdef class Inbox:
    cdef list _waiting
    cdef object _soon

    cdef add(self, RedisConnection connection)

    @cython.locals(waiting=list, each=RedisConnection, connection=RedisConnection)
    cpdef answer(self)


cdef class RedisConnection(Connection):
    cdef Session session
    cdef Parser _parser
    cdef Inbox _inbox
    cdef bint is_due

    cdef receive(self, bytes data)
    cdef wake(self)
    cdef bint has_requests(self)
    cdef bint is_within_request(self)
    cdef Py_ssize_t input_bytes(self)
    cdef bint may_read_ahead(self)

    @cython.locals(session=Session)
    cdef bint take_commands(self)

    @cython.locals(session=Session)
    cdef answer(self, dict readings)
