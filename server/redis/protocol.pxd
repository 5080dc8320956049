cimport cython

from .parser cimport Parser
from .session cimport Session, answer_gets

cdef int _ROUNDS

cdef class RedisProtocol


@cython.final
cdef class Inbox:
    cdef Py_ssize_t unread
    cdef list _waiting
    cdef object _soon

    cdef add(self, RedisProtocol connection)

    @cython.locals(waiting=list, each=RedisProtocol, connection=RedisProtocol)
    cpdef answer(self)


@cython.final
cdef class RedisProtocol:
    cdef readonly object transport
    cdef readonly bint is_paused
    cdef Session session
    cdef Parser _parser
    cdef Inbox _inbox
    cdef object _options, _outbox, _connections, _loop, _transfer, _write, _stall, _timer
    cdef Py_ssize_t _answered, _unread
    cdef bint is_due, _is_reading, _has_ended, _is_stopping

    @cython.locals(session=Session, parser=Parser)
    cdef bint take_commands(self)

    @cython.locals(session=Session)
    cdef proceed(self, dict readings)

    @cython.locals(session=Session, parser=Parser)
    cdef _rest(self)
