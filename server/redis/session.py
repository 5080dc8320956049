"""One connection's commands in order: who may run which, transactions, and runs of GETs."""

from functools import partial
from sys import getsizeof
from time import perf_counter_ns
from typing import Any

import cython
from cython.cimports.nightkv.store.table.raw import i64

from ..queries import keys, limits
from ..queries.errors import Deferred, TooLargeError
from ..worker.outbox import Later
from ..worker.state import Worker
from .handshake import HANDSHAKE, NO_AUTH, WRITES, Peer, wrong_arity
from .parser import Command
from .reading import Reading
from .reads import READS
from .replies import OK, Refusal, shown, strings

_LOGGING_IN = (b"AUTH", b"HELLO")
_ARITIES = {name: entry[0] for name, entry in (READS | HANDSHAKE).items()}
_ARITIES |= {b"MULTI": 1, b"EXEC": 1, b"DISCARD": 1}
_KEYS_AT_ONCE = cython.declare(i64, 256)
_ENOUGH = cython.declare(i64, 64 << 10)  # bytes of replies, after which it may have to wait

Readings = dict[tuple[object, int], Reading]  # by caller and protocol


@cython.cclass
class Session:
    peer: Peer
    commands: list[Command]
    done: i64  # of those
    later: Later[bytes] | None  # a large reply, which is the next to be sent
    _ready: bytes  # the replies to GETs that were answered beside those of others
    _queued: list[Command] | None  # within MULTI
    _queued_bytes: i64
    _queued_memory: i64
    _is_spoilt: cython.bint

    def __init__(self, worker: Worker) -> None:
        self.peer = Peer(worker)
        self.commands = []
        self._ready = b""

    @cython.cfunc
    def answer(self, readings: Readings) -> bytes:
        """The replies to the next commands. Each must have arrived before `readings` was made."""
        replies = []
        size: i64 = 0
        while size < _ENOUGH and self.later is None:
            if not self._ready:
                if self.done == len(self.commands):
                    break
                answer_gets([self], readings)
            reply, self._ready = self._ready or self._next(readings), b""
            replies.append(reply)
            size += len(reply)
        if self.is_through():
            self.commands, self.done = [], 0
        return replies[0] if len(replies) == 1 else b"".join(replies)

    @cython.cfunc
    def is_through(self) -> cython.bint:
        return self.done == len(self.commands) and not self._ready

    @cython.cfunc
    def is_within_transaction(self) -> cython.bint:
        return self._queued is not None

    @cython.cfunc
    def queued_memory(self) -> i64:
        return self._queued_memory if self._queued is not None else 0

    def drop_commands(self) -> None:
        self.commands, self.done, self._queued = [], 0, None

    @cython.cfunc
    def _gets(self) -> list[Command]:
        """The run of GETs that comes next."""
        commands, end = self.commands, self.done
        while end < len(commands) and self._queued is None and not self._ready:
            words: list[bytes] = commands[end]
            if len(words) != 2 or not (words[0] == b"GET" or words[0] == b"get"):
                break
            end += 1
        return commands[self.done : end]

    @cython.cfunc
    def _reading(self, readings: Readings) -> Reading:
        peer = self.peer
        caller: Any = peer.caller  # it has logged in by now
        reading = readings.get((caller, peer.protocol))
        if reading is None:
            reading = readings[caller, peer.protocol] = Reading(peer.worker, caller, peer.protocol)
        return reading

    @cython.cfunc
    def _next(self, readings: Readings) -> bytes:
        words: list[bytes] = self.commands[self.done]
        self.done += 1
        name = words[0] = words[0].upper()
        try:
            self._check(name, words)
            if name in READS and self._queued is None:
                return self._now_or_later(_one, words, readings)
            return self._other(name, words, readings)
        except Refusal as refusal:
            self._is_spoilt |= name != b"MULTI"
            return refusal.encode()

    @cython.cfunc
    def _check(self, name: bytes, words: Command) -> None:
        if self.peer.caller is None and name not in (*_LOGGING_IN, b"QUIT"):
            raise Refusal(NO_AUTH)
        arity = _ARITIES.get(name)
        if arity is None and name in WRITES:
            raise Refusal("READONLY nightkv takes no writes: a store changes by `nightkv build`")
        if arity is None:
            raise Refusal(f"ERR unknown command {shown(name)}: nightkv does not have it")
        if len(words) != arity if arity > 0 else len(words) < -arity:
            raise wrong_arity(words)

    def _other(self, name: bytes, words: Command, readings: Readings) -> bytes:
        queued = self._queued
        if name == b"MULTI":
            if queued is not None:
                raise Refusal("ERR MULTI calls can not be nested")
            self._queued, self._is_spoilt = [], False
            self._queued_bytes = self._queued_memory = 0
            return OK
        if name in (b"EXEC", b"DISCARD"):
            self._queued = None
            if queued is None:
                raise Refusal(f"ERR {name.decode()} without MULTI")
            if name == b"DISCARD":
                return OK
            if self._is_spoilt:
                raise Refusal("EXECABORT Transaction discarded because of previous errors.")
            return self._now_or_later(partial(_transaction, self.peer, queued), words, readings)
        if queued is not None and name != b"QUIT":
            return self._queue(queued, words)
        reply = HANDSHAKE[name][1](self.peer, words)
        if self.peer.has_quit:
            self.done = len(self.commands)
        return reply

    def _queue(self, queued: list[Command], words: Command) -> bytes:
        self._queued_bytes += sum(map(len, words)) + 8 * len(words)  # about as they were sent
        if self._queued_bytes > limits.BODY_BYTES:
            raise Refusal(f"LIMIT a transaction is at most {limits.BODY_BYTES:,} bytes")
        if words[0] in _LOGGING_IN:
            raise Refusal("ERR Command not allowed inside a transaction")
        queued.append(words)
        self._queued_memory += sum(map(getsizeof, words)) + getsizeof(words)
        return b"+QUEUED\r\n"

    @cython.cfunc
    def _now_or_later(self, function: Any, words: Command, readings: Readings) -> bytes:
        reading = self._reading(readings)
        try:
            return _settled(reading, function, words, False)
        except Deferred:
            reading.discard()
            self.later = partial(_later, reading.allowing_large(), function, words)
            return b""


@cython.cfunc
def answer_gets(sessions: list[Session], readings: Readings) -> None:
    """Make the replies to the GETs that come next, in few lookups.

    Their keys then wait for memory side by side, and share the costs of routing and counting.
    """
    runs: list[tuple[Session, list[Command]]] = []
    reading: Reading | None = None
    session: Session
    count: i64 = 0
    for session in sessions:
        gets = session._gets()
        if gets and session.peer.caller is not None:
            own = session._reading(readings)
            if own is not reading or count + len(gets) > _KEYS_AT_ONCE:
                _answer_runs(reading, runs)
                reading, runs, count = own, [], 0
            runs.append((session, gets))
            count += len(gets)
    _answer_runs(reading, runs)


@cython.cfunc
def _answer_runs(reading: Reading | None, runs: list[tuple[Session, list[Command]]]) -> None:
    if reading is None:
        return
    commands, started = [], perf_counter_ns()
    for _, gets in runs:
        commands += gets
    try:
        found = reading.values([words[1] for words in commands])
    except Exception:  # one's fault is not another's, so they go one by one
        reading.discard()
        return
    session: Session
    at: i64 = 0
    size: i64 = 0
    for session, gets in runs:
        session._ready = strings(found[at : at + len(gets)], reading.protocol)
        session.done += len(gets)
        at, size = at + len(gets), size + len(session._ready)
    reading.settle(commands, size, started, 200)


def _one(reading: Reading, words: Command) -> bytes:
    return READS[words[0]][1](reading, words)


def _transaction(peer: Peer, queued: list[Command], reading: Reading, _: Command) -> bytes:
    replies, size = [b"*%d\r\n" % len(queued)], 0
    for words in queued:
        try:
            is_read = words[0] in READS
            reply = _one(reading, words) if is_read else HANDSHAKE[words[0]][1](peer, words)
        except (Deferred, TooLargeError):  # fmt: skip
            raise
        except Exception as error:
            reply = reading.refusal(error).encode()
        replies.append(reply)
        size += len(reply)
        keys.check_size(size, len(queued), reading.allow_large)
    return b"".join(replies)


@cython.cfunc
def _settled(reading: Reading, function: Any, words: Command, again: cython.bint) -> bytes:
    started, status = perf_counter_ns(), 200
    try:
        reply: bytes = function(reading, words)
    except Deferred:
        raise
    except Exception as error:  # every command gets a reply
        refusal = reading.refusal(error)
        reply, status = refusal.encode(), refusal.status
    if again:
        reading.discard()
    reading.settle([words], len(reply), started, status)
    return reply


def _later(
    reading: Reading, function: Any, words: Command, again: bool = False
) -> tuple[bytes, bytes]:
    return b"", _settled(reading, function, words, again)
