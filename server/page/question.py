"""What a person asks on the page, and one version's answer."""

from collections.abc import Iterator, Mapping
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
    if not kind and key == keys.POPULAR and kinds_for(snapshot):
        kind = "popular"
    if not kinds_for(snapshot) or kind == "key" or (not kind and key and not (user or item)):
        note, value = _stored(snapshot, key)
        is_filtered = question.exclude or question.clicks or any(question.where.values())
        return Answer(note + " No filter applies to it." * bool(is_filtered), value)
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
    # The whole list, so that a move from far down shows.
    wanted = Wanted(
        snapshot.model.serving.longest if snapshot.model else None,
        exclude={*_listed(question.exclude)},
        where=tuple(_conditions(snapshot, question.where)),
        items=_listed(question.clicks) if kind in ("user", "together") else (),
    )
    query = lists.for_basket if kind == "user" and not subject else query
    ((source, entries),) = query(snapshot, [subject], wanted, hidden)
    note = f"{title}." + " Clicks don't count here." * bool(question.clicks and not wanted.items)
    for condition in (each for each in wanted.where if not _is_value(snapshot, each)):
        note += f" No item has {condition.decode()}, spelt just so."
    if source == b"popular" and kind != "popular":
        is_unknown = subject and not (item if is_for_item else user)
        why = (
            f"This {'item' if is_for_item else 'user'} is unknown" if is_unknown else "Nothing fits"
        )
        note += f" {why}, so these are the popular items."
    elif user and item and not question.kind:
        note += " An item has this ID too."
    return Answer(note, _decode(entries))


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
