"""The requests that arrive in one turn of the event loop, answered together in any protocol.

First their keys are looked ahead, so that the waits for memory overlap. Then each gets its reply.
A request that would wait for the disk steps aside until its blocks have been read.
"""

import asyncio
from functools import partial
from typing import Any

import cython
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import i64

from ...store.table.lookahead import Lookahead
from ...store.table.values import Value
from ..queries.errors import reported
from ..queries.reply import Reply
from .disk_reads import DiskReads

_GROUP = cython.declare(i64, 64)  # keys; after many more, the first would have left the cache
_ROUNDS = cython.declare(i64, 8)  # for a long pipeline in one turn, so that others have theirs


@cython.cclass
class Turn:
    """What a turn's requests share. It is dropped at the end, so it keeps no old version mapped."""

    lookahead: Lookahead
    reply: Reply
    notes: dict[Any, Any]  # for a protocol's own use


@cython.cclass
class Party:
    """A connection, as far as turns are concerned."""

    due_since: i64  # nanoseconds; 0 if it waits for no turn
    is_back_from_disk: cython.bint  # what it took last has been read in, and is still to answer

    @cython.cfunc
    def look_ahead(self, turn: Turn) -> None:
        """Take the next requests, if they can be answered now, and add their keys."""
        raise NotImplementedError

    @cython.cfunc
    def answer(self, turn: Turn) -> cython.bint:
        """Answer those that it took. Say whether more could be answered at once."""
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError


@cython.cclass
class Turns:
    """One for each worker. It adds no wait: a turn ends when no more input is ready."""

    _due: list[Party]
    _reply: Reply
    _soon: Any
    _disk: Any

    def __init__(self) -> None:
        self._due = []
        self._reply = Reply()
        self._soon = asyncio.get_running_loop().call_soon
        self._disk = DiskReads()

    @cython.cfunc
    def add(self, party: Party) -> None:
        if not party.due_since:
            party.due_since = raw.nanoseconds()
            self._queue(party)

    def run(self) -> None:
        due = self._due
        self._due = []
        turn: Turn = Turn.__new__(Turn)
        turn.lookahead = Lookahead()
        turn.reply = self._reply
        turn.notes = {}
        for _ in range(_ROUNDS):
            due = self._round(turn, due)
            if not due:
                break
        for party in due:
            self._queue(party)
        self._reply.value = Value()

    def on_read_in(self, party: Party) -> None:
        party.is_back_from_disk = True
        self._queue(party)

    @cython.cfunc
    def _queue(self, party: Party) -> None:
        if not self._due:
            self._soon(self.run)
        self._due.append(party)

    @cython.cfunc
    def _round(self, turn: Turn, due: list[Party]) -> list[Party]:
        """Give those that have more to answer."""
        lookahead = turn.lookahead
        unfinished = []
        group: list[Party] = []
        party: Party
        for place in range(len(due)):
            if self._look_ahead(turn, due[place]):
                group.append(due[place])
            if lookahead.added < _GROUP and place + 1 < len(due):
                continue
            lookahead.flush()
            lookahead.added = 0
            for party in group:
                if self._answer(turn, party):
                    unfinished.append(party)
            group = []
        return unfinished

    @cython.cfunc
    def _look_ahead(self, turn: Turn, party: Party) -> cython.bint:
        """Say whether it can be answered without the disk."""
        try:
            party.look_ahead(turn)
        except Exception as error:
            _give_up(party, error)
        party.is_back_from_disk = False
        if turn.lookahead.absent is None:
            return True
        self._disk.start(turn.lookahead.take_absent(), partial(self.on_read_in, party))
        return False

    @cython.cfunc
    def _answer(self, turn: Turn, party: Party) -> cython.bint:
        has_more: cython.bint = False
        try:
            has_more = party.answer(turn)
        except Exception as error:
            _give_up(party, error)
        party.due_since = raw.nanoseconds() if has_more else 0
        return has_more


def _give_up(party: Party, error: Exception) -> None:
    """A fault that no reply can tell of ends one connection, and the turn goes on."""
    reported(error, "a connection")
    party.abort()
