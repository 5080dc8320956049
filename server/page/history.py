"""A store's past, from its release log."""

from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

from ...store import Store
from ...store.log.record import Release

_RECORDS, _STEPS, _NIGHTS = 150, 10, 30
_BOOKKEEPING = ("begin", "read", "check", "discard", "sweep", "prune")


def recent(store: Store) -> list[Release]:
    """The newest first."""
    with suppress(OSError):
        return list(islice(store.log.history(), _RECORDS))
    return []


def timeline(records: list[Release]) -> list[dict[str, Any]]:
    steps = []
    for record, before in pairwise([*records, Release()]):
        has_failed = record.action == "discard" and record.last_build != before.last_build
        if has_failed or record.action not in _BOOKKEEPING:
            withdrawn = [name for name in before.published if name in record.withdrawn]
            steps.append(record.step() | {"withdrew": withdrawn})
    return steps[:_STEPS]


def nights(records: list[Release]) -> list[dict[str, Any]]:
    """The oldest first. The newest record that names a version has the last word on it."""
    found = {
        kept.started: {
            "name": name,
            "state": record.state_of(name),
            "count": kept.keys,
            "bytes": kept.size,
        }
        | kept.figures
        for record in reversed(records)
        for name, kept in record.versions.items()
    }
    return [found[started] for started in sorted(found)[-_NIGHTS:]]
