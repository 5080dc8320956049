"""What the status page shows. The template escapes all of it."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import orjson

from ...store import NightkvError, clock
from ...store.model.keys import USER
from ...store.releases.draft import NO_NEW_VERSION
from ...store.report import report_lines
from ...store.sizes import show_size
from ..queries import status
from ..swap.view import StoreView, View

_RECORDS_READ = 150
_NIGHTS_CHARTED = 30
_SHOWN_BYTES = 4_000
_BOOKKEEPING = ("begin", "sweep", "prune")

FILTERS = {
    "ago": lambda stamp: f"{clock.show_duration(clock.age(stamp))} ago",
    "number": "{:,}".format,
    "size": show_size,
    "quoted": shlex.quote,
}


def content(view: View, stores: dict[str, StoreView], query: Mapping[str, str]) -> dict[str, Any]:
    cards = [
        _card(stores[name], view, query if query.get("store") == name else {})
        for name in sorted(stores)
    ]
    return {"stores": cards, "source_error": view.source_error, "now": clock.stamp()}


def _card(store: StoreView, view: View, query: Mapping[str, str]) -> dict[str, Any]:
    history = []
    with suppress(OSError):
        history = list(islice(store.store.log.history(), _RECORDS_READ))
    # The newest record that names a version has the last word on it.
    nights = {
        name: (kept, release.state_of(name))
        for release in reversed(history)
        for name, kept in release.versions.items()
    }
    charted = sorted(nights.items(), key=lambda night: night[1][0].started)[-_NIGHTS_CHARTED:]
    pinnable = store.announced["pinnable"]
    live, before = [*pinnable, *pinnable, "", ""][:2]
    chosen = [query.get("a") or live, query.get("b") or before]
    steps = [release.step() for release in history if release.action not in _BOOKKEEPING]
    return status.of_store(store, view) | {
        "location": f"{view.source}/{store.store.name}",
        "timeline": [step for step in steps if step["reason"] != NO_NEW_VERSION][:10],
        "nights": [
            {"name": n, "key_count": k.keys, "bytes": k.size, "state": s} for n, (k, s) in charted
        ],
        "report": report_lines(store.live.manifest) if store.live else [],
        "pinnable": pinnable,
        "query": query,
        "chosen": chosen,
        "found": [_found(store, version, query["key"]) for version in chosen]
        if query.get("key")
        else [],
    }


def _found(store: StoreView, version: str, text: str) -> dict[str, Any]:
    """What a version has for a key, or for a user of that name."""
    try:
        snapshot = store.pinned(version)
        if snapshot is None:
            return {"version": version, "note": "Not a published version that this server keeps."}
        key = text if snapshot.get(text) is not None else USER.decode() + text
        value = snapshot.get(key)
    except (NightkvError, OSError) as error:
        return {"version": version, "note": str(error)}
    if value is None:
        return {"version": version, "note": "No such key or user."}
    found: dict[str, Any] = {"version": version, "key": key}
    if snapshot.manifest.job == "recommend":
        return found | {"entries": orjson.loads(value)[:100]}
    shown = value[:_SHOWN_BYTES].decode(errors="backslashreplace")
    return found | {"text": shown + ("…" if len(value) > _SHOWN_BYTES else "")}
