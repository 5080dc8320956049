"""One connection's commands in order: who may run which, transactions, and runs of GETs."""

from functools import partial
from time import perf_counter_ns
from typing import Any

from ..queries import keys, limits
from ..queries.errors import Heavy, TooLargeError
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
_ENOUGH = 64 << 10  # bytes of replies, after which the connection may have to wait


class Session:
    def __init__(self, worker: Worker) -> None:
        self.peer = Peer(worker)
        self.commands: list[Command] = []
        self.done = 0  # of those
        self.later: Later | None = None  # a heavy reply, which is the next to be sent
        self._reading: Reading | None = None
        self._queued: list[Command] | None = None  # within MULTI
        self._queued_bytes, self._is_spoilt = 0, False

    def answer(self) -> bytes:
        """The replies to the next commands. Each had arrived before the stores are looked at."""
        replies, size = [], 0
        while self.done < len(self.commands) and size < _ENOUGH and self.later is None:
            reply = self._run_of_gets() or self._next()
            replies.append(reply)
            size += len(reply)
        self._reading = None  # so that an idle connection holds no version
        return b"".join(replies)

    def _read(self) -> Reading:
        if self._reading is None:
            peer = self.peer
            self._reading = Reading(peer.worker, peer.caller, peer.protocol)  # type: ignore[arg-type]
        return self._reading

    def _run_of_gets(self) -> bytes:
        """As one lookup, in which the keys wait for memory side by side."""
        names, commands = [], self.commands
        for place in range(self.done, len(commands)):
            words = commands[place]
            if len(words) != 2 or not (words[0] == b"GET" or words[0] == b"get"):
                break
            names.append(words[1])
        if not names or self._queued is not None or self.peer.caller is None:
            return b""
        reading, started = self._read(), perf_counter_ns()
        try:
            reply = strings(reading.values(names), reading.protocol)
        except Exception:  # one's fault is not another's, so they go one by one
            reading.discard()
            return b""
        reading.settle(commands[self.done : self.done + len(names)], len(reply), started, 200)
        self.done += len(names)
        return reply

    def _next(self) -> bytes:
        words = self.commands[self.done]
        self.done += 1
        name = words[0] = words[0].upper()
        try:
            self._check(name, words)
            if name in READS and self._queued is None:
                return self._now_or_later(_one, words)
            return self._other(name, words)
        except Refusal as refusal:
            self._is_spoilt |= name != b"MULTI"
            return refusal.encode()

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

    def _other(self, name: bytes, words: Command) -> bytes:
        queued = self._queued
        if name == b"MULTI":
            if queued is not None:
                raise Refusal("ERR MULTI calls can not be nested")
            self._queued, self._queued_bytes, self._is_spoilt = [], 0, False
            return OK
        if name in (b"EXEC", b"DISCARD"):
            self._queued = None
            if queued is None:
                raise Refusal(f"ERR {name.decode()} without MULTI")
            if name == b"DISCARD":
                return OK
            if self._is_spoilt:
                raise Refusal("EXECABORT Transaction discarded because of previous errors.")
            return self._now_or_later(partial(_transaction, self.peer, queued), words)
        if queued is not None and name != b"QUIT":
            return self._queue(queued, words)
        self._reading = None  # the caller or the protocol may change
        reply = HANDSHAKE[name][1](self.peer, words)
        if self.peer.has_quit:
            self.done = len(self.commands)
        return reply

    def _queue(self, queued: list[Command], words: Command) -> bytes:
        self._queued_bytes += sum(map(len, words)) + 8 * len(words)  # about as they were sent
        if self._queued_bytes > limits.BODY_BYTES:
            raise Refusal(f"ERR a transaction is at most {limits.BODY_BYTES:,} bytes")
        if words[0] in _LOGGING_IN:
            raise Refusal("ERR Command not allowed inside a transaction")
        queued.append(words)
        return b"+QUEUED\r\n"

    def _now_or_later(self, function: Any, words: Command) -> bytes:
        reading = self._read()
        try:
            return _settled(reading, function, words, False)
        except Heavy:
            reading.discard()
            reading.is_patient = True
            self.later = partial(_later, reading, function, words)
            return b""


def _one(reading: Reading, words: Command) -> bytes:
    return READS[words[0]][1](reading, words)


def _transaction(peer: Peer, queued: list[Command], reading: Reading, _: Command) -> bytes:
    replies, size = [b"*%d\r\n" % len(queued)], 0
    for words in queued:
        try:
            is_read = words[0] in READS
            reply = _one(reading, words) if is_read else HANDSHAKE[words[0]][1](peer, words)
        except (Heavy, TooLargeError):
            raise
        except Exception as error:
            reply = reading.refusal(error)[0].encode()
        replies.append(reply)
        size += len(reply)
        keys.check_size(size, len(queued), reading.is_patient)
    return b"".join(replies)


def _settled(reading: Reading, function: Any, words: Command, again: bool) -> bytes:
    started, status = perf_counter_ns(), 200
    try:
        reply: bytes = function(reading, words)
    except Heavy:
        raise
    except Exception as error:  # every command gets a reply
        refusal, status = reading.refusal(error)
        reply = refusal.encode()
    if again:
        reading.discard()
    reading.settle([words], len(reply), started, status)
    return reply


def _later(reading: Reading, function: Any, words: Command, again: bool) -> tuple[None, bytes]:
    return None, _settled(reading, function, words, again)
