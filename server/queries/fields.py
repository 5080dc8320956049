"""The members of values that are JSON objects. Each keeps the digits that it was stored with."""

from typing import Any

from msgspec import Raw, json

from ...store import Snapshot
from . import keys, limits
from .errors import NoFieldsError

_members = json.Decoder(dict[str, Raw]).decode
_string = json.Decoder(str).decode
_encode = json.Encoder().encode


def as_object(value: bytes | None, snapshot: Snapshot) -> bytes | None:
    if value is not None and (snapshot.value_type != "json" or not value.startswith(b"{")):
        raise NoFieldsError("the value is not a JSON object, so it has no fields")
    return value


def narrowed(values: list[bytes | None], names: list[str], snapshot: Snapshot) -> list[Any]:
    """Each object with just these members, if it has them."""
    found: list[bytes | None] = []
    for value in values:
        members = None if value is None else _members(as_object(value, snapshot) or b"")
        found.append(
            None if members is None else _encode({n: members[n] for n in names if n in members})
        )
    return found


def texts(value: bytes, names: list[bytes], patient: bool) -> list[bytes | None]:
    """A string as it is, null as absent, and anything else as JSON."""
    keys.check_count(names)
    members = _members(value)
    chosen = [members.get(name.decode(errors="surrogateescape")) for name in names]
    if len(names) * len(value) > limits.LIGHT_REPLY_BYTES:  # a name may repeat
        keys.check_size(sum([len(raw or b"") for raw in chosen]), len(names), patient)
    return [None if raw is None else _text(bytes(raw)) for raw in chosen]


def all_texts(value: bytes) -> dict[bytes, bytes]:
    found = {name.encode(): _text(bytes(raw)) for name, raw in _members(value).items()}
    return {name: text for name, text in found.items() if text is not None}


def _text(member: bytes) -> bytes | None:
    if not member.startswith(b'"'):
        return None if member == b"null" else member
    return _string(member).encode() if b"\\" in member else member[1 : len(member) - 1]
