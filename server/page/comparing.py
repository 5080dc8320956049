"""Two versions' answers side by side, with what differs marked."""

from typing import Any

from msgspec import json

from ...store import NightkvError, NotFoundError
from ..lists.hiding import HidingView
from ..swap.store_view import StoreView
from .question import Answer, Question, answer

type Side = dict[str, Any]
_CHARACTERS, _MOST_FIELDS = 4_000, 500
_encode = json.Encoder(decimal_format="number").encode


def compared(store: StoreView, view: HidingView, question: Question) -> list[Side]:
    states = {kept["name"]: kept["state"] for kept in store.announced["state"]["versions"]}
    live = store.live.version if store.live else None
    before = store.announced["state"]["rollback_target"]
    # After a rollback, the version to compare with is the one that was withdrawn.
    newer = next((name for name in states if name != live and states[name] != "previous"), None)
    usual = live, newer if next(iter(states), None) == newer else before
    versions = [given or other for given, other in zip(question.versions, usual, strict=True)]
    answers = {name: _answer(store, view, question, name, states) for name in versions if name}
    if live and (released := store.announced["state"]["live"]) not in (live, None):
        states |= {live: "served", released: "damaged" if store.error else "loading"}
    # The marks tell what the later build changed, on whichever side that is.
    later, sides = next((name for name in states if name in answers), None), []
    for name, (note, value) in answers.items():
        others = [each.value for other, each in answers.items() if other != name]
        other = others[0] if others and others[0] is not None else value
        side = {"version": name, "state": states.get(name), "note": note}
        sides.append(side | _shown(value, other, question.n, is_later=name == later))
    return sides


def _answer(
    store: StoreView, view: HidingView, question: Question, version: str, states: dict[str, str]
) -> Answer:
    """Unlike the routes for data, the page may show a withdrawn or blocked version. It says so."""
    if version not in states:
        return Answer("The store has no such version.")
    try:
        snapshot = store.pinned(version) or store.store.snapshot(version)
    except NotFoundError:
        return Answer("This server does not have that version's files.")
    except (NightkvError, OSError) as error:
        return Answer(f"{error}.")
    try:
        return answer(snapshot, view.hidden_for(snapshot), question)
    except (NightkvError, OSError, ValueError, RecursionError) as error:
        return Answer(f"{error}.")


def _shown(value: Any, other: Any, length: int, *, is_later: bool) -> Side:
    only = "new" if is_later else "dropped"
    if _is_list(value):
        ranks = (
            {_text(e["item"]): rank for rank, e in enumerate(other, 1)} if _is_list(other) else {}
        )
        columns = list(dict.fromkeys(name for entry in value[:length] for name in entry))
        rows = []
        for rank, entry in enumerate(value[:length], 1):
            theirs = ranks.get(_text(entry["item"]))
            mark = only if theirs is None else _move(rank, theirs, is_later)
            rows.append((mark, [str(rank), *(_text(entry.get(name, "")) for name in columns)]))
        return {"columns": ["#", *columns], "rows": rows, "more": max(0, len(value) - length)}
    if isinstance(value, dict):
        fields = other if isinstance(other, dict) else {}
        rows = [
            (
                only if name not in fields else ("changed" if fields[name] != own else ""),
                [name, _text(own)],
            )
            for name, own in list(value.items())[:_MOST_FIELDS]
        ]
        return {"columns": ["field", "value"], "rows": rows, "more": len(value) - len(rows)}
    return {} if value is None else {"text": _text(value), "differs": value != other}


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(e, dict) and "item" in e for e in value)


def _move(rank: int, theirs: int, is_later: bool) -> str:
    if rank == theirs:
        return ""
    before, after = (theirs, rank) if is_later else (rank, theirs)
    return f"{'▲' if after < before else '▼'} {'from' if is_later else 'to'} {theirs}"


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else _encode(value).decode()
    return text[:_CHARACTERS] + ("…" if len(text) > _CHARACTERS else "")
