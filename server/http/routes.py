"""Each route for data, as a class of request: which keys it will read, and its reply."""

from typing import Any

import cython
import msgspec
from cython.cimports.nightkv.store.table.raw import Words, i64, u64

from ...store.model.model import POPULAR
from ...store.table.buffer import Buffer
from ...store.table.json_values import pairs_as_json, write_as_json
from ...store.table.lookahead import Lookahead
from ...store.table.lookup import Shards, checked_key
from ..lists import queries
from ..lists.queries import look_ahead_for
from ..queries import limits, scans
from ..queries.errors import Deferred, TooLargeError, too_many_keys
from ..queries.reply import Reply
from .arguments import Arguments
from .replies import Head, Problem, Served

_POPULAR = cython.declare(bytes, POPULAR)
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


@cython.cclass
class Query:
    """One request to a route. `write` may be called again, and then gives the same."""

    served: Served
    snapshot: Shards
    find_list: Any  # one of `queries`, if it asks for a list
    subject: bytes  # what follows the route's address, unescaped
    arguments: Arguments
    body: bytes | None  # if it was posted
    # What `write` found.
    hits: i64
    misses: i64
    fallbacks: i64

    @cython.cfunc
    def look_ahead(self, lookahead: Lookahead) -> None:
        """It comes first, and checks what it can."""

    @cython.cfunc
    def write(self, reply: Reply) -> Head:
        raise NotImplementedError


@cython.cclass
class OneKey(Query):
    _hashed: u64

    @cython.cfunc
    def look_ahead(self, lookahead: Lookahead) -> None:
        self._hashed = self.snapshot.look_ahead(lookahead, self.subject)

    @cython.cfunc
    def write(self, reply: Reply) -> Head:
        fields = self.arguments.fields()
        if not self.snapshot.find(self.subject, len(self.subject), self._hashed, reply.value):
            self.misses += 1
            head, body = self.served.missing
            reply.write(body)
            return head
        self.hits += 1
        if fields is None:
            reply.admit(reply.value.size)
            reply.value.write(reply)
        else:
            _write_fields(reply, fields, self.served.value_type)
        return self.served.value_head


@cython.cclass
class ManyKeys(Query):
    _keys: list[bytes]
    _hashes: Buffer

    @cython.cfunc
    def look_ahead(self, lookahead: Lookahead) -> None:
        if self.body is None:
            given = self.arguments.by_name.get(b"key", [])
        else:
            given = _posted(self.body, "keys")["keys"]
        if len(given) > limits.BATCH_KEYS:
            raise too_many_keys()
        try:
            self._keys = [checked_key(key) for key in given]
        except TypeError:
            raise Problem(400, "each key is a string") from None
        self._hashes = Buffer()
        hashes = cython.cast(Words, self._hashes.add(8 * len(self._keys)))
        for at in range(len(self._keys)):
            hashes[at] = self.snapshot.look_ahead(lookahead, self._keys[at])

    @cython.cfunc
    def write(self, reply: Reply) -> Head:
        fields = self.arguments.fields()
        value_type: str = self.served.value_type
        hashes = cython.cast(Words, self._hashes.start)
        value = reply.value
        reply.write(self.served.opening)
        reply.write(b'"values":[')
        for at in range(len(self._keys)):
            key: bytes = self._keys[at]
            if at:
                reply.add(1)[0] = ord(",")
            if not self.snapshot.find(key, len(key), hashes[at], value):
                self.misses += 1
                reply.write(b"null")
                continue
            self.hits += 1
            if fields is not None:
                _write_fields(reply, fields, value_type)
                continue
            reply.admit(value.size)
            write_as_json(reply, value, value_type)
        reply.write(b"]}")
        return self.served.json_head


@cython.cclass
class ScanPage(Query):
    @cython.cfunc
    def write(self, reply: Reply) -> Head:
        if not reply.allow_large:
            raise Deferred
        arguments = self.arguments
        # An empty argument, as a form sends it, is no bound.
        prefix = arguments.single(b"prefix") or b""
        start = arguments.single(b"start") or None
        end = arguments.single(b"end") or None
        if text := arguments.single(b"cursor"):
            cursor = scans.ScanCursor.decode(text)
            prefix, start, end = cursor.start[: cursor.shared], cursor.start, cursor.end
        limit = arguments.count(b"limit", 1, limits.SCAN_ITEMS) or 100
        pairs, following = scans.scan_page(self.served.snapshot, prefix, start, end, limit)
        items = pairs_as_json(pairs, self.served.value_type)
        after = b'"%b"' % following.encode() if following else b"null"
        reply.write(b'%b"items":%b,"next":%b}' % (self.served.opening, items, after))
        return self.served.json_head


@cython.cclass
class OneList(Query):
    @cython.cfunc
    def look_ahead(self, lookahead: Lookahead) -> None:
        wanted = self.arguments.wanted()
        look_ahead_for(self.find_list, lookahead, self.served.snapshot, self.subject, wanted)

    @cython.cfunc
    def write(self, reply: Reply) -> Head:
        served = self.served
        listed = self.find_list(
            served.snapshot, self.subject, self.arguments.wanted(), served.hidden
        )
        reply.write(served.opening)
        _write_list(self, reply, listed)
        return served.json_head


@cython.cclass
class ManyLists(Query):
    _users: list[bytes]

    @cython.cfunc
    def look_ahead(self, lookahead: Lookahead) -> None:
        posted = _posted(self.body or b"", "users")
        wanted = self.arguments.wanted()
        if len(posted) > 1:  # a filter there would be passed over
            raise Problem(400, "the body has only `users`: other arguments go in the URL")
        if len(posted["users"]) > limits.BATCH_KEYS:
            raise TooLargeError(f"a batch has at most {limits.BATCH_KEYS:,} users")
        self._users = []
        for user in posted["users"]:
            if type(user) not in (str, int):
                raise Problem(400, "each user is a string")
            name = str(user).encode()
            self._users.append(name)
            look_ahead_for(queries.for_user, lookahead, self.served.snapshot, name, wanted)

    @cython.cfunc
    def write(self, reply: Reply) -> Head:
        if len(self._users) > limits.LIGHT_USERS and not reply.allow_large:
            raise Deferred
        served, wanted = self.served, self.arguments.wanted()
        reply.write(served.opening)
        reply.write(b'"lists":[')
        for at in range(len(self._users)):
            reply.write(b",{" if at else b"{")
            listed = queries.for_user(served.snapshot, self._users[at], wanted, served.hidden)
            _write_list(self, reply, listed)
        reply.write(b"]}")
        return served.json_head


@cython.cfunc
def _write_list(query: Query, reply: Reply, listed: tuple[bytes, bytes]) -> None:
    """The rest of an object that has been opened."""
    source: bytes = listed[0]
    entries: bytes = listed[1]
    if source == _POPULAR:
        query.fallbacks += 1
    else:
        query.hits += 1
    reply.admit(len(entries))
    reply.write(b'"source":"')
    reply.write(source)
    reply.write(b'","items":')
    reply.write(entries)
    reply.write(b"}")


@cython.cfunc
def _write_fields(reply: Reply, fields: list[tuple[bytes, bytes]], value_type: str) -> None:
    """The value with just these members, if it has them. Each keeps its digits."""
    reply.open_object(value_type == "json")
    start = reply.size
    name: bytes
    label: bytes
    for name, label in fields:
        number = reply.value.members.find(name, len(name))
        if number >= 0:
            reply.write(b"," if reply.size > start else b"{")
            reply.write(label)
            text, size = reply.value.member(number)
            reply.copy(text, size)
    reply.write(b"}" if reply.size > start else b"{}")
    reply.admit(reply.size - start)


def _posted(body: bytes, name: str) -> dict[str, Any]:
    """The body, which must have a list under this name."""
    try:
        posted = _decode_object(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError):  # fmt: skip
        posted = {}
    if not isinstance(posted.get(name), list):
        raise Problem(400, f'the body is JSON of the form {{"{name}": ["a", "b"]}}')
    return posted
