"""The routes that read keys: plain functions of a version and a request's arguments."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

import orjson

from ...store.spelling import pair_as_json, values_as_json
from . import limits
from .arguments import Arguments, count, single
from .meter import MISSES, Meter, tally
from .replies import Heavy, Problem, Reply, Served


def keys(
    served: Served, meter: Meter, names: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    snapshot, light = served.snapshot, limits.LIGHT_REPLY_BYTES
    if (
        snapshot.largest_value > light
        and not served.is_patient
        and max(snapshot.sizes(names)) > light
    ):
        raise Heavy
    values = snapshot.get_many(names)
    tally(meter, values, MISSES)
    head, missing = served.value_head, served.missing
    return [missing if value is None else (head, value) for value in values]


def lookup(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    keys = arguments.get(b"key", []) if body is None else _posted_keys(body)
    if len(keys) > limits.BATCH_KEYS:
        raise Problem(413, f"a lookup takes at most {limits.BATCH_KEYS:,} keys")
    snapshot = served.snapshot
    try:
        if len(keys) * snapshot.largest_value > limits.LIGHT_REPLY_BYTES:
            size = sum(snapshot.sizes(keys))
            if size > limits.BATCH_REPLY_BYTES and len(keys) > 1:
                raise Problem(
                    413, f"the values exceed {limits.BATCH_REPLY_BYTES:,} bytes: ask for fewer"
                )
            if size > limits.LIGHT_REPLY_BYTES and not served.is_patient:
                raise Heavy
        values = snapshot.get_many(keys)
    except TypeError:
        raise Problem(400, "each key is a string") from None
    tally(meter, values, MISSES)
    spelled = values_as_json(values, snapshot.value_type)
    return [(served.json_head, b'%b"values":%b}' % (served.opening, spelled))]


def _posted_keys(body: bytes) -> list[bytes]:
    try:
        keys = orjson.loads(body)["keys"]
    except (ValueError, TypeError, KeyError):
        keys = None
    if not isinstance(keys, list):
        raise Problem(400, 'the body is JSON of the form {"keys": ["a", "b"]}')
    return keys


class Cursor(NamedTuple):
    """Where a scan goes on. It holds the scan's bounds, so that it can be sent alone."""

    version: bytes
    start: bytes
    shared: int  # how much of `start` is the prefix
    end: bytes | None

    def encode(self) -> bytes:
        sizes = b"%b %d %d %d " % (self.version, len(self.start), self.shared, self.end is not None)
        return urlsafe_b64encode(sizes + self.start + (self.end or b"")).rstrip(b"=")

    @classmethod
    def decode(cls, text: bytes) -> "Cursor":
        try:
            version, size, shared, ends, keys = urlsafe_b64decode(text + b"===").split(b" ", 4)
            return cls(
                version, keys[: int(size)], int(shared), keys[int(size) :] if int(ends) else None
            )
        except ValueError:
            raise Problem(400, "the cursor is not one that a scan gave") from None


def scan(
    served: Served, meter: Meter, _: list[bytes], arguments: Arguments, body: bytes | None
) -> list[Reply]:
    if not served.is_patient:
        raise Heavy
    # An empty argument, as a form sends it, is no bound.
    prefix, start, end = (single(arguments, name) or None for name in (b"prefix", b"start", b"end"))
    if text := single(arguments, b"cursor"):
        cursor = Cursor.decode(text)
        prefix, start, end = cursor.start[: cursor.shared], cursor.start, cursor.end
    limit = count(arguments, b"limit", limits.SCAN_ITEMS) or 100
    snapshot = served.snapshot
    items: list[bytes] = []
    size, following = 0, b"null"
    for name, value in snapshot.scan(prefix or b"", start, end):
        size += len(name) + len(value)
        if len(items) == limit or (items and size > limits.BATCH_REPLY_BYTES):
            following = (
                b'"%b"' % Cursor(snapshot.version.encode(), name, len(prefix or b""), end).encode()
            )
            break
        items.append(pair_as_json(name, value, snapshot.value_type))
    page = b'%b"items":[%b],"next":%b}' % (served.opening, b",".join(items), following)
    return [(served.json_head, page)]
