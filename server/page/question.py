"""What a person asks on the page, and one version's answer."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from ...store import Snapshot
from ...store.model import keys
from ...store.model.model import Wanted
from ...store.model.selection import Hidden
from ..lists.kinds import KINDS

_TITLES = {name: kind.title for name, kind in KINDS.items() if kind.title}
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
    def of(cls, arguments: Mapping[str, str]) -> Question:
        kind, key, clicks, exclude, n, a, b = (
            arguments.get(name, "") for name in ("kind", "key", "clicks", "exclude", "n", "a", "b")
        )
        where = {
            n.removeprefix("where."): v for n, v in arguments.items() if n.startswith("where.")
        }
        length = min(int(n), _LONGEST) if n.isdecimal() and len(n) < 9 else 0
        return cls(
            "key" in arguments or bool(kind),
            kind,
            key,
            clicks,
            exclude,
            where,
            length or _USUAL_LENGTH,
            (a, b),
        )


class Answer(NamedTuple):
    note: str
    value: Any = None


def kinds_for(snapshot: Snapshot | None) -> dict[str, str]:
    """The choices, if the version has lists."""
    if not (snapshot and snapshot.manifest.has_lists):
        return {}
    return {"": "By its ID", **_TITLES, "key": "A stored key"}


class _Known(NamedTuple):
    """The ID that was typed, as each of the things that it may be; None if it is no such thing."""

    user: bytes | None
    item: bytes | None
    key: bytes | None

    @classmethod
    def of(cls, snapshot: Snapshot, typed: str) -> _Known:
        # An ID that was copied from somewhere often has a space beside it.
        spellings = [text.encode() for text in (typed, typed.strip()) if text]

        def under(prefix: bytes) -> bytes | None:
            return next((s for s in spellings if snapshot.get(prefix + s) is not None), None)

        return cls(under(keys.USER), under(keys.ITEM), under(b""))


def answer(snapshot: Snapshot, hidden: Hidden, question: Question) -> Answer:
    known = _Known.of(snapshot, question.key)
    name = _kind_meant(question, known) if kinds_for(snapshot) else "key"
    if name != "key":
        return _list(snapshot, hidden, question, name, known)
    note, value = _stored(snapshot, known.key)
    if question.exclude or question.clicks or any(question.where.values()):
        note += " No filter applies to it."
    return Answer(note, value)


def _kind_meant(question: Question, known: _Known) -> str:
    if question.kind == "key" or question.kind in _TITLES:
        return question.kind
    if known.key == keys.POPULAR:
        return "popular"
    if known.user:
        return "user"
    if known.item:
        return "similar"
    if known.key:
        return "key"
    return "user" if question.key or question.clicks else "popular"


def _list(
    snapshot: Snapshot, hidden: Hidden, question: Question, name: str, known: _Known
) -> Answer:
    kind = KINDS[name]
    found = known.item if kind.subject == "item" else known.user
    subject = found or question.key.strip().encode()
    wanted = Wanted(
        # The whole list, so that a move from far down shows.
        n=snapshot.model.serving.longest if snapshot.model else None,
        exclude={*_listed(question.exclude)},
        where=tuple(_conditions(snapshot, question.where)),
        items=_listed(question.clicks) if kind.items else (),
    )
    query = KINDS["basket"].query if name == "user" and not subject else kind.query
    source, entries = query(snapshot, subject, wanted, hidden)

    notes = [f"{kind.title}."]
    if question.clicks and not wanted.items:
        notes.append("Clicks don't count here.")
    for condition in wanted.where:
        if not _is_value(snapshot, condition):
            notes.append(f"No item has {condition.decode()}, spelt just so.")
    if source == b"popular" and name != "popular":
        why = f"This {kind.subject} is unknown" if subject and not found else "Nothing fits"
        notes.append(f"{why}, so these are the popular items.")
    elif known.user and known.item and not question.kind:
        notes.append("An item has this ID too.")
    return Answer(" ".join(notes), _decode(entries))


def _conditions(snapshot: Snapshot, where: dict[str, str]) -> Iterator[bytes]:
    """Commas part the values, unless the catalogue has a value with them."""
    for facet, text in where.items():
        whole, prefix = f"{facet}:{text.strip()}".encode(), f"{facet}:".encode()
        yield from (
            [whole] if text and _is_value(snapshot, whole) else (prefix + v for v in _listed(text))
        )


def _is_value(snapshot: Snapshot, condition: bytes) -> bool:
    return bool(snapshot.model and snapshot.model.tables.get(keys.facet_key(condition)))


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
