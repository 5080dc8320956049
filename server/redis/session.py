"""One connection's commands in order: who may run which, and transactions."""

from functools import partial
from typing import Any

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import i64

from ..queries import limits
from ..queries.errors import Deferred, TooLargeError
from ..queries.reply import Reply
from ..worker.outbox import Later
from ..worker.state import Worker
from ..worker.turns import Turn
from .handshake import HANDSHAKE, KINDS, NO_AUTH, WRITES, Peer, wrong_arity
from .parser import Command, Parser, words_of
from .reading import Reading
from .reads import Kind
from .replies import OK, Refusal, shown

_LOGGING_IN = (b"AUTH", b"HELLO")
_KINDS = cython.declare(dict, KINDS | {name: Kind(1) for name in (b"MULTI", b"EXEC", b"DISCARD")})
_AT_ONCE = cython.declare(i64, 512)  # commands of a transaction


@cython.cclass
class Session:
    peer: Peer
    later: Later | None  # a large reply, which is the next to be sent
    queued: bytearray | None  # within MULTI: the commands as they were sent
    started: i64  # when the commands at hand became due, in nanoseconds
    _reading: Reading | None  # for them. It stays while they wait for the disk
    _login: tuple[Any, int] | None  # the caller and the protocol
    _queued_count: i64
    _is_spoilt: cython.bint
    # Most commands are of the same kind as the one before.
    _name: bytes
    _kind: Kind | None

    def __init__(self, worker: Worker) -> None:
        self.peer = Peer(worker)
        self._name = b""
        self._note_login()

    @cython.cfunc
    def look_ahead(self, turn: Turn, command: Command) -> None:
        if command.count < 2:
            return
        kind = self._kind_of(command)
        if kind is None or not kind.last_key:
            return
        reading = self._reading_in(turn)
        if reading is None:
            return
        turn.lookahead.wants_values = kind.wants_values
        for at in range(1, command.count if kind.last_key < 0 else 2):
            reading.look_ahead(turn.lookahead, command.words + at)
        turn.lookahead.wants_values = True

    @cython.cfunc
    @cython.exceptval(-1)
    def answer(self, turn: Turn, command: Command) -> cython.bint:
        """Write its reply, unless that is for `later`. Say whether more commands may follow."""
        if not command.count:
            return True
        kind = self._kind_of(command)
        if kind is not None and kind.read is not None and self.queued is None:
            reading = self._reading_in(turn)
            if reading is not None and _has_arity(command, kind):
                self._now_or_later(reading, command, None)
                return True

        words = words_of(command)
        words[0] = words[0].upper()
        try:
            self._check(command, kind, words)
            turn.reply.write(self._other(turn, command, words))
        except Refusal as refusal:
            self._is_spoilt |= words[0] != b"MULTI"
            turn.reply.write(refusal.encode())
        self._note_login()
        return not self.peer.has_quit

    @cython.cfunc
    def end(self) -> None:
        """Of the commands at hand."""
        if self._reading is not None:
            self._reading.stop_clock(self.started)
            self._reading = None

    @cython.cfunc
    @cython.final
    def _note_login(self) -> None:
        login = (self.peer.caller, self.peer.protocol) if self.peer.caller else None
        if login != self._login:
            self.end()
            self._login = login

    @cython.cfunc
    @cython.final
    def _kind_of(self, command: Command) -> Kind | None:
        name = command.words[0]
        if name.size != len(self._name) or not raw.is_same(name.start, self._name, name.size):
            self._name = name.start[: min(name.size, 32)]
            self._kind = _KINDS.get(self._name.upper())
        return self._kind

    @cython.cfunc
    @cython.final
    def _reading_in(self, turn: Turn) -> Reading | None:
        """None until it has logged in."""
        if self._reading is None:
            if self._login is None:
                return None
            reading: Reading | None = turn.notes.get(self._login)
            if reading is None:
                caller, protocol = self._login
                reading = turn.notes[self._login] = Reading(self.peer.worker, caller, turn.reply)
                reading.protocol = protocol
            self._reading = reading
        return self._reading

    @cython.cfunc
    @cython.final
    def _check(self, command: Command, kind: Kind | None, words: list[bytes]) -> None:
        name = words[0]
        if self.peer.caller is None and name not in (*_LOGGING_IN, b"QUIT"):
            raise Refusal(NO_AUTH)
        if kind is None and name in WRITES:
            raise Refusal("READONLY nightkv takes no writes: a store changes by `nightkv build`")
        if kind is None:
            raise Refusal(f"ERR unknown command {shown(name)}: nightkv does not have it")
        if not _has_arity(command, kind):
            raise wrong_arity(words)

    @cython.cfunc
    @cython.final
    def _other(self, turn: Turn, command: Command, words: list[bytes]) -> bytes:
        """What is still to be written of its reply."""
        name, queued = words[0], self.queued
        if name == b"MULTI":
            if queued is not None:
                raise Refusal("ERR MULTI calls can not be nested")
            self.queued, self._queued_count, self._is_spoilt = bytearray(), 0, False
            return OK
        if name in (b"EXEC", b"DISCARD"):
            self.queued = None
            if queued is None:
                raise Refusal(f"ERR {name.decode()} without MULTI")
            if name == b"DISCARD":
                return OK
            if self._is_spoilt:
                raise Refusal("EXECABORT Transaction discarded because of previous errors.")
            reading: Any = self._reading_in(turn)
            self._now_or_later(reading, command, (self._queued_count, bytes(queued)))
            return b""
        if queued is None or name == b"QUIT":
            return HANDSHAKE[name][1](self.peer, words)

        if len(queued) + command.sent_size > limits.BODY_BYTES:
            raise Refusal(f"LIMIT a transaction is at most {limits.BODY_BYTES:,} bytes")
        if name in _LOGGING_IN:
            raise Refusal("ERR Command not allowed inside a transaction")
        queued += command.sent[: command.sent_size]
        self._queued_count += 1
        return b"+QUEUED\r\n"

    @cython.cfunc
    @cython.final
    def _now_or_later(
        self, reading: Reading, command: Command, transaction: tuple[int, bytes] | None
    ) -> None:
        start = reading.reply.size
        try:
            status = self._read(reading, command, transaction)
        except Deferred:
            reading.reply.size = start
            reading.discard()
            sent: bytes = command.sent[: command.sent_size]
            twin = reading.allowing_large()
            self.later = partial(self._make_large, twin, sent, transaction, self.started)
            return
        reading.settle(command, status, reading.reply.size - start, self.started)

    def _make_large(
        self,
        reading: Reading,
        sent: bytes,
        transaction: tuple[int, bytes] | None,
        started: i64,
        again: bool = False,
    ) -> tuple[bytes, bytes]:
        parser = Parser()
        parser.add(sent)
        parser.parse(1)
        status = self._read(reading, parser.command(0), transaction)
        body = reading.reply.take()
        reading.reply = Reply(True)  # so that it holds none of that memory
        if again:
            reading.discard()
        reading.settle(parser.command(0), status, len(body), started)
        reading.stop_clock(started)
        return b"", body

    @cython.cfunc
    @cython.final
    @cython.exceptval(-1)
    def _read(
        self, reading: Reading, command: Command, transaction: tuple[int, bytes] | None
    ) -> i64:
        """Write a read's reply, or EXEC's. Give the status that HTTP would."""
        start = reading.reply.size
        reading.reply.begin()
        try:
            if transaction is None:
                self._run(reading, command)
            else:
                self._run_all(reading, transaction[0], transaction[1])
        except Deferred:
            raise
        except Exception as error:  # every command gets a reply
            return _write_refusal(reading, start, error)
        return 200

    @cython.cfunc
    @cython.final
    def _run_all(self, reading: Reading, count: i64, queued: bytes) -> None:
        reply = reading.reply
        reply.write(b"*%d\r\n" % count)
        parser = Parser()
        parser.add(queued)
        while parser.has_more():
            parser.parse(_AT_ONCE)
            for number in range(parser.count):
                start = reply.size
                try:
                    self._run(reading, parser.command(number))
                except (Deferred, TooLargeError):  # fmt: skip
                    raise
                except Exception as error:
                    _write_refusal(reading, start, error)
            parser.finish(parser.count)

    @cython.cfunc
    @cython.final
    def _run(self, reading: Reading, command: Command) -> None:
        kind: Kind = cython.cast(Kind, self._kind_of(command))
        if kind.read is not None:
            reading.command = command
            kind.read(reading)
            return
        words = words_of(command)
        written: bytes = HANDSHAKE[words[0].upper()][1](self.peer, words)
        reading.reply.admit(len(written))
        reading.reply.write(written)


@cython.cfunc
def _has_arity(command: Command, kind: Kind) -> cython.bint:
    return command.count == kind.arity if kind.arity > 0 else command.count >= -kind.arity


@cython.cfunc
def _write_refusal(reading: Reading, start: i64, error: Exception) -> i64:
    """In the place of what was written from `start` on. Give its status."""
    refusal = reading.refusal(error)
    reading.reply.size = start
    reading.reply.write(refusal.encode())
    return refusal.status
