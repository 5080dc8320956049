"""The members of values that are JSON objects. Each keeps the digits that it was stored with."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import cython
from msgspec import Raw, defstruct, json, structs

from ...store import Snapshot
from . import keys, limits
from .errors import NoFieldsError

_members = json.Decoder(dict[str, Raw]).decode
_string = json.Decoder(str).decode
_encode = json.Encoder().encode
_IS_WORD = re.compile(rb"[\w .:-]+").fullmatch
_FEW = 50

# Some names as text, and what takes those members from an object.
Picker = tuple[list[str], Callable[[Any], Sequence[Raw | None]]]


def as_object(value: bytes | None, snapshot: Snapshot) -> bytes | None:
    if value is not None and (snapshot.value_type != "json" or not value.startswith(b"{")):
        raise NoFieldsError("the value is not a JSON object, so it has no fields")
    return value


def narrowed(
    values: list[bytes | None], names: list[bytes], snapshot: Snapshot
) -> list[bytes | None]:
    """Each object with just these members, if it has them."""
    labels, pick = _picker(tuple(names))
    found: list[bytes | None] = []
    for value in values:
        if as_object(value, snapshot) is not None:
            chosen = zip(labels, pick(value), strict=True)
            value = _encode({label: member for label, member in chosen if member is not None})
        found.append(value)
    return found


def texts(value: bytes, names: list[bytes], allow_large: bool) -> list[bytes | None]:
    """A string as it is, null as absent, and anything else as JSON."""
    chosen = _picker(tuple(names))[1](value)
    if len(names) * len(value) > limits.LIGHT_REPLY_BYTES:  # a name may repeat
        keys.check_size(sum([len(member or b"") for member in chosen]), len(names), allow_large)
    return [None if member is None else _text(bytes(member)) for member in chosen]


def all_texts(value: bytes) -> dict[bytes, bytes]:
    found = {name.encode(): _text(bytes(member)) for name, member in _members(value).items()}
    return {name: text for name, text in found.items() if text is not None}


def _picker(names: tuple[bytes, ...]) -> Picker:
    if len(names) <= _FEW and len(b"".join(names)) < 100 * _FEW:
        return _skipping(names)
    keys.check_count(names)
    return _plain(names)


def _plain(names: tuple[bytes, ...]) -> Picker:
    labels = [name.decode(errors="surrogateescape") for name in names]
    return labels, lambda value: list(map(_members(value).get, labels))


@lru_cache(1024)
def _skipping(names: tuple[bytes, ...]) -> Picker:
    """A decoder that knows the names passes over the other members, at three times the speed."""
    labels, plain = _plain(names)
    renamed = {f"f{place}": label for place, label in enumerate(labels)}
    # msgspec takes no name twice, and none that JSON would escape.
    if len({*labels}) < len(labels) or not all(map(_IS_WORD, names)):
        return labels, plain
    shape = defstruct("Chosen", [(name, Raw, None) for name in renamed], rename=renamed, gc=False)
    decode = json.Decoder(shape).decode
    return labels, lambda value: structs.astuple(decode(value))


@cython.cfunc
def _text(member: bytes) -> bytes | None:
    if not member.startswith(b'"'):
        return None if member == b"null" else member
    return _string(member).encode() if 92 in member else member[1 : len(member) - 1]  # a backslash
