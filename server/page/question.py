"""What a person asks on the page, and one version's answer."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from ...store import Snapshot
from ...store.model import keys
from ...store.model.model import Wanted
from ...store.model.selection import Hidden
from ..queries import lists

_KINDS: dict[str, tuple[str, lists.Query]] = {
    "user": ("For a user", lists.for_users),
    "similar": ("Similar to an item", lists.similar),
    "together": ("Bought together", lists.together),
    "again": ("Buy again", lists.again),
    "popular": ("Popular", lists.popular),
}
_USUAL_LENGTH, _LONGEST = 10, 1_000
_decode = msgspec.json.Decoder(float_hook=Decimal).decode  # a price keeps its digits


class Question(NamedTuple):
    is_asked: bool
    kind: str
    key: str
    clicks: str
    exclude: str
    where: dict[str, str]
    n: int
    versions: tuple[str, str]  # empty for whichever is live, and for the one before it

    @classmethod
    def of(cls, arguments: Mapping[str, str]) -> "Question":
        kind, key, clicks, exclude, n, a, b = (
            arguments.get(name, "") for name in ("kind", "key", "clicks", "exclude", "n", "a", "b")
        )
        where = {
            n.removeprefix("where."): v for n, v in arguments.items() if n.startswith("where.")
        }
        length = min(int(n), _LONGEST) if n.isdecimal() and len(n) < 9 else 0
        return cls(
            "key" in arguments, kind, key, clicks, exclude, where, length or _USUAL_LENGTH, (a, b)
        )


class Answer(NamedTuple):
    note: str
    value: Any = None


def kinds_for(snapshot: Snapshot | None) -> dict[str, str]:
    """The choices, if the version has lists."""
    if not (snapshot and snapshot.manifest.has_lists):
        return {}
    return {
        "": "By its ID",
        **{kind: entry[0] for kind, entry in _KINDS.items()},
        "key": "A stored key",
    }


def answer(snapshot: Snapshot, hidden: Hidden, question: Question) -> Answer:
    # An ID that was copied from somewhere often has a space beside it.
    spellings = [text.encode() for text in (question.key, question.key.strip()) if text]

    def known(prefix: bytes) -> bytes | None:
        return next((name for name in spellings if snapshot.get(prefix + name) is not None), None)

    user, item, key, kind = known(keys.USER), known(keys.ITEM), known(b""), question.kind
    if not kinds_for(snapshot) or kind == "key" or (not kind and key and not (user or item)):
        return _stored(snapshot, key)
    if kind not in _KINDS:
        kind = (
            "similar"
            if item and not user
            else "user"
            if spellings or question.clicks
            else "popular"
        )
    (title, query), is_for_item = _KINDS[kind], kind in ("similar", "together")
    subject = (item if is_for_item else user) or question.key.strip().encode()
    wanted = Wanted(
        snapshot.model.serving.longest
        if snapshot.model
        else None,  # so that a move from far down shows
        exclude=set(_listed(question.exclude)),
        where=tuple(
            b"%b:%b" % (facet.encode(), value)
            for facet, text in question.where.items()
            for value in _listed(text)
        ),
        items=_listed(question.clicks) if kind in ("user", "together") else (),
    )
    query = lists.for_basket if kind == "user" and not subject else query
    ((source, entries),) = query(snapshot, [subject], wanted, hidden)
    note = f"{title}."
    if source == b"popular" and kind != "popular":
        is_unknown = subject and not (item if is_for_item else user)
        why = (
            f"This {'item' if is_for_item else 'user'} is unknown" if is_unknown else "Nothing fits"
        )
        note += f" {why}, so these are the popular items."
    elif user and item and not question.kind:
        note += " An item has this ID too."
    return Answer(note, _decode(entries))


def _stored(snapshot: Snapshot, key: bytes | None) -> Answer:
    if key is None or (value := snapshot.get(key)) is None:
        return Answer("There is no such key.")
    note = f"The stored value, {len(value):,} bytes."
    if snapshot.value_type == "json" and value[:1] in b"[{" and len(value) < 1 << 20:
        return Answer(note, _decode(value))
    return Answer(
        note, value[: 1 << 16].hex(" ") if snapshot.value_type == "bytes" else value.decode()
    )


def _listed(text: str) -> tuple[bytes, ...]:
    return tuple(name.strip().encode() for name in text.split(",") if name.strip())
