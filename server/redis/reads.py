"""The commands that read. Each takes its words from a `Reading`, and writes into its reply."""

import re
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.string import memchr, memcmp, memcpy
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, i64

from ...store.table.objects import unescaped
from ..queries import limits, scans
from ..queries.errors import Deferred, too_many_keys
from ..queries.reply import Reply
from .parser import Word, words_of
from .reading import Reading, Source
from .replies import NULLS, Refusal, encoded, shown

_BATCH_KEYS = cython.declare(i64, limits.BATCH_KEYS)
_FRAMING = cython.declare(i64, 32)  # room for a string's size, and two ends of line
_NULLS = cython.declare(tuple, (NULLS[2], NULLS[3]))
_PREFIX_PATTERN = re.compile(rb"((?:[^*?\[\\]|\\.)*+)\*+", re.DOTALL).fullmatch


@cython.cclass
class Kind:
    """A command, as Redis describes it. A negative arity is the least number of words."""

    arity = cython.declare(i64, visibility="readonly")
    last_key = cython.declare(i64, visibility="readonly")  # -1 for the last word; 0 for no keys
    read: Any  # None unless it reads a store
    wants_values: cython.bint

    def __init__(
        self,
        arity: int,
        read: Callable[[Reading], None] | None = None,
        last_key: int = 0,
        wants_values: bool = True,
    ) -> None:
        self.wants_values = wants_values
        self.arity = arity
        self.read = read
        self.last_key = last_key


def get(reading: Reading) -> None:
    _write_value(reading, reading.command.words + 1)


def mget(reading: Reading) -> None:
    _write_head(reading.reply, ord("*"), _count_from(reading, 1))
    for at in range(1, reading.command.count):
        _write_value(reading, reading.command.words + at)


def exists(reading: Reading) -> None:
    found: i64 = 0
    for at in range(_count_from(reading, 1)):
        found += reading.find(reading.command.words + 1 + at)
    _write_head(reading.reply, ord(":"), found)


def strlen(reading: Reading) -> None:
    _write_head(reading.reply, ord(":"), reading.reply.value.size if _find(reading) else 0)


def type_(reading: Reading) -> None:
    reading.reply.write(b"+string\r\n" if _find(reading) else b"+none\r\n")


def ttl(reading: Reading) -> None:
    reading.reply.write(b":-1\r\n" if _find(reading) else b":-2\r\n")


def hget(reading: Reading) -> None:
    _write_field(reading, _find_object(reading), reading.command.words + 2)


def hmget(reading: Reading) -> None:
    _write_head(reading.reply, ord("*"), _count_from(reading, 2))
    is_found = _find_object(reading)
    for at in range(2, reading.command.count):
        _write_field(reading, is_found, reading.command.words + at)


def hexists(reading: Reading) -> None:
    is_there = _find_object(reading) and _field(reading.reply, reading.command.words + 2) >= 0
    _write_head(reading.reply, ord(":"), is_there)


def hgetall(reading: Reading) -> None:
    fields = _all_fields(reading)
    if reading.protocol == 3:
        _write_head(reading.reply, ord("%"), len(fields))
    else:
        _write_head(reading.reply, ord("*"), 2 * len(fields))
    for number in fields:
        _write_name(reading.reply, number)
        _write_text(reading.reply, number)


def hkeys(reading: Reading) -> None:
    fields = _all_fields(reading)
    _write_head(reading.reply, ord("*"), len(fields))
    for number in fields:
        _write_name(reading.reply, number)


def hvals(reading: Reading) -> None:
    fields = _all_fields(reading)
    _write_head(reading.reply, ord("*"), len(fields))
    for number in fields:
        _write_text(reading.reply, number)


def hlen(reading: Reading) -> None:
    _write_head(reading.reply, ord(":"), len(_fields(reading)))


def dbsize(reading: Reading) -> None:
    prefixes = [b""]
    if not reading.worker.options.redis_store:
        stores = reading.caller.stores_in(reading.worker.view)
        prefixes = [f"{name}:".encode() for name, store in stores.items() if store.live]
    keys: i64 = 0
    prefix: bytes
    for prefix in prefixes:
        keys += reading.use(prefix, len(prefix)).snapshot.manifest.keys
    _write_head(reading.reply, ord(":"), keys)


def scan(reading: Reading) -> None:
    words = words_of(reading.command)
    if not reading.worker.options.allow_scan:
        raise Refusal("NOPERM a scan lists every customer, so it needs `serve --allow-scan`")
    if not reading.reply.allow_large:
        raise Deferred
    if not (words[1].isdigit() and len(words[1]) <= 20):
        raise Refusal("ERR invalid cursor")
    given = dict(zip([word.upper() for word in words[2::2]], words[3::2], strict=False))
    count, pattern = given.pop(b"COUNT", b"10"), given.pop(b"MATCH", b"*")
    if given.pop(b"TYPE", b"string").lower() != b"string":
        raise Refusal("ERR every key has the type string")
    if given or len(words) % 2 or not (count.isdigit() and len(count) < 20 and int(count)):
        raise Refusal("ERR syntax error")
    literal = _PREFIX_PATTERN(pattern)
    if not literal or not (b":" in pattern or reading.worker.options.redis_store):
        raise Refusal(f"ERR SCAN needs a prefix, as in MATCH shop:user/*, and not {shown(pattern)}")
    prefix: bytes = re.sub(rb"(?s)\\(.)", rb"\1", literal[1])
    source: Source = reading.use(prefix, len(prefix))
    found, cursor = scans.unordered_page(
        source.store,
        source.snapshot,
        prefix[len(source.prefix) :],
        int(words[1]),
        min(int(count), limits.SCAN_ITEMS),
    )
    keys = [source.prefix + key for key in found]
    page: bytes = encoded([b"%d" % cursor, keys], reading.protocol)
    reading.reply.admit(len(page))
    reading.reply.write(page)


READS = {
    b"GET": Kind(2, get, 1),
    b"MGET": Kind(-2, mget, -1),
    b"EXISTS": Kind(-2, exists, -1, wants_values=False),
    b"STRLEN": Kind(2, strlen, 1, wants_values=False),
    b"TYPE": Kind(2, type_, 1, wants_values=False),
    b"TTL": Kind(2, ttl, 1, wants_values=False),
    b"PTTL": Kind(2, ttl, 1, wants_values=False),
    b"DBSIZE": Kind(1, dbsize),
    b"HGET": Kind(3, hget, 1),
    b"HMGET": Kind(-3, hmget, 1),
    b"HEXISTS": Kind(3, hexists, 1),
    b"HGETALL": Kind(2, hgetall, 1),
    b"HKEYS": Kind(2, hkeys, 1),
    b"HVALS": Kind(2, hvals, 1),
    b"HLEN": Kind(2, hlen, 1),
    b"SCAN": Kind(-2, scan),
}


# Keys, and the fields of their values. A field is a member that is not null, by its number.


@cython.cfunc
def _count_from(reading: Reading, first: i64) -> i64:
    if reading.command.count - first > _BATCH_KEYS:
        reading.use(reading.command.words[1].start, reading.command.words[1].size)  # to be counted
        raise too_many_keys()
    return reading.command.count - first


@cython.cfunc
def _find(reading: Reading) -> cython.bint:
    return reading.find(reading.command.words + 1)


@cython.cfunc
def _find_object(reading: Reading) -> cython.bint:
    if not _find(reading):
        return False
    reading.reply.open_object(reading.source.is_json)
    return True


@cython.cfunc
def _field(reply: Reply, name: cython.pointer[Word]) -> i64:
    """Or -1."""
    number = reply.value.members.find(name.start, name.size)
    return -1 if number < 0 or _is_null(reply, number) else number


@cython.cfunc
def _fields(reading: Reading) -> list[int]:
    """As in a dict, a name that repeats has its first place and its last value."""
    if not _find_object(reading):
        return []
    members = reading.reply.value.members
    lasts = dict.fromkeys([members.last_of_its_name(number) for number in range(members.count)])
    return [number for number in lasts if not _is_null(reading.reply, number)]


@cython.cfunc
def _all_fields(reading: Reading) -> list[int]:
    """To be written."""
    fields = _fields(reading)
    if fields:
        reading.reply.admit(reading.reply.value.size)
    return fields


@cython.cfunc
def _is_null(reply: Reply, number: i64) -> cython.bint:
    text, size = reply.value.member(number)
    return size == 4 and not memcmp(text, b"null", 4)


# Writing.


@cython.cfunc
def _write_value(reading: Reading, key: cython.pointer[Word]) -> None:
    reply = reading.reply
    if not reading.find(key):
        reply.write(_NULLS[reading.protocol - 2])
        return
    reply.admit(reply.value.size)
    reply.value.copy_to(_open_string(reply, reply.value.size))


@cython.cfunc
def _write_field(reading: Reading, is_found: cython.bint, name: cython.pointer[Word]) -> None:
    number = _field(reading.reply, name) if is_found else -1
    if number < 0:
        reading.reply.write(_NULLS[reading.protocol - 2])
    else:
        reading.reply.admit(reading.reply.value.member(number)[1])
        _write_text(reading.reply, number)


@cython.cfunc
def _write_name(reply: Reply, number: i64) -> None:
    member = reply.value.members.at + number
    _write_string(reply, member.name, member.name_size)


@cython.cfunc
def _write_text(reply: Reply, number: i64) -> None:
    """A string as it is, and anything else as JSON."""
    text, size = reply.value.member(number)
    if size < 2 or text[0] != ord('"'):
        _write_string(reply, text, size)
    elif memchr(text, ord("\\"), size):
        plain = unescaped(text + 1, size - 2)
        _write_string(reply, plain, len(plain))
    else:
        _write_string(reply, text + 1, size - 2)


@cython.cfunc
def _write_string(reply: Reply, text: Bytes, size: i64) -> None:
    memcpy(_open_string(reply, size), text, size)


@cython.cfunc
@cython.inline
def _open_string(reply: Reply, size: i64) -> Bytes:
    """Write all of a string but its text, and give the place for that."""
    text = _paste_head(reply.room(size + _FRAMING), ord("$"), size)
    memcpy(text + size, b"\r\n", 2)
    reply.size = text + size + 2 - reply.start
    return text


@cython.cfunc
def _write_head(reply: Reply, kind: cython.uchar, number: i64) -> None:
    end = _paste_head(reply.room(_FRAMING), kind, number)
    reply.size = end - reply.start


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _paste_head(target: Bytes, kind: cython.uchar, number: i64) -> Bytes:
    target[0] = kind
    end = raw.paste_number(target + 1, number)
    memcpy(end, b"\r\n", 2)
    return end + 2
