"""The commands that read: from their words to a query, and from its answer to a reply."""

import re
from collections.abc import Callable

import cython

from ..queries import fields, keys, limits
from ..queries.errors import Deferred, NoFieldsError
from .parser import Command
from .reading import Reading
from .replies import Refusal, array, encoded, shown, strings

_PREFIX_PATTERN = re.compile(rb"((?:[^*?\[\\]|\\.)*+)\*+", re.DOTALL).fullmatch


def get(reading: Reading, words: Command) -> bytes:
    return strings(reading.values(words[1:]), reading.protocol)


def mget(reading: Reading, words: Command) -> bytes:
    return array(reading.values(words[1:]), reading.protocol)


def exists(reading: Reading, words: Command) -> bytes:
    return b":%d\r\n" % (len(words) - 1 - reading.sizes(words[1:]).count(None))


def strlen(reading: Reading, words: Command) -> bytes:
    return b":%d\r\n" % (reading.sizes(words[1:])[0] or 0)


def type_(reading: Reading, words: Command) -> bytes:
    return b"+none\r\n" if None in reading.sizes(words[1:]) else b"+string\r\n"


def ttl(reading: Reading, words: Command) -> bytes:
    return b":-2\r\n" if None in reading.sizes(words[1:]) else b":-1\r\n"


def dbsize(reading: Reading, words: Command) -> bytes:
    names = [""]
    if not reading.worker.options.redis_store:
        stores = reading.caller.stores_in(reading.worker.view)
        names = [f"{name}:" for name, store in stores.items() if store.live]
    return b":%d\r\n" % sum([reading.source(n.encode()).snapshot().manifest.keys for n in names])


def hget(reading: Reading, words: Command) -> bytes:
    return strings(_chosen(reading, words), reading.protocol)


def hmget(reading: Reading, words: Command) -> bytes:
    return array(_chosen(reading, words), reading.protocol)


def hexists(reading: Reading, words: Command) -> bytes:
    return b":%d\r\n" % (_chosen(reading, words)[0] is not None)


def _whole(view: Callable[[dict[bytes, bytes]], object]) -> Callable[[Reading, Command], bytes]:
    def read(reading: Reading, words: Command) -> bytes:
        members = fields.all_texts(_object(reading, words[1]))
        return encoded(view(members), reading.protocol)

    return read


@cython.cfunc
def _chosen(reading: Reading, words: Command) -> list[bytes | None]:
    return fields.texts(_object(reading, words[1]), words[2:], reading.allow_large)


@cython.cfunc
def _object(reading: Reading, key: bytes) -> bytes:
    try:
        return fields.as_object(reading.values([key])[0], reading.source(key).snapshot()) or b"{}"
    except NoFieldsError as error:
        raise Refusal(f"WRONGTYPE {error}") from None


def scan(reading: Reading, words: Command) -> bytes:
    if not reading.worker.options.allow_scan:
        raise Refusal("NOPERM a scan lists every customer, so it needs `serve --allow-scan`")
    if not reading.allow_large:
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
    prefix = re.sub(rb"(?s)\\(.)", rb"\1", literal[1])
    source = reading.source(prefix)
    found, cursor = keys.unordered_page(
        source.store,
        source.snapshot(),
        prefix[len(source.prefix) :],
        int(words[1]),
        min(int(count), limits.SCAN_ITEMS),
    )
    return encoded([b"%d" % cursor, [source.prefix + key for key in found]], reading.protocol)


# Each with its number of words, as Redis states it: a negative one is the least.
READS: dict[bytes, tuple[int, Callable[[Reading, Command], bytes]]] = {
    b"GET": (2, get),
    b"MGET": (-2, mget),
    b"EXISTS": (-2, exists),
    b"STRLEN": (2, strlen),
    b"TYPE": (2, type_),
    b"TTL": (2, ttl),
    b"PTTL": (2, ttl),
    b"DBSIZE": (1, dbsize),
    b"HGET": (3, hget),
    b"HMGET": (-3, hmget),
    b"HEXISTS": (3, hexists),
    b"HGETALL": (2, _whole(dict)),
    b"HKEYS": (2, _whole(list)),
    b"HVALS": (2, _whole(lambda texts: list(texts.values()))),
    b"HLEN": (2, _whole(len)),
    b"SCAN": (-2, scan),
}
