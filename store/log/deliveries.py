"""Keeps a record's list of deliveries: which have started, in what order, and which are gone.

Nothing here says that one is owed. That follows from what the live version has.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from xxhash import xxh3_128_hexdigest

from ..version.manifest import Manifest
from .record import Delivery, KeptVersion, Release

_PATHS_NAMED = 3
_MOST_SETTLED = 20  # earlier ones are merged, as a version that is kept for long may lack them all


def checksum_of(files: Iterable[tuple[str, str]]) -> str:
    """From each file's input name and checksum. A lone file keeps its own."""
    lines = sorted(f"{name} {checksum}".strip() for name, checksum in files)
    if len(lines) == 1 and " " not in lines[0]:
        return lines[0]
    return xxh3_128_hexdigest("\n".join(lines).encode())


def paths_of(paths: Sequence[str]) -> str:
    """Short enough for every record, and still equal only for the same paths."""
    named = ", ".join(paths[:_PATHS_NAMED])
    if len(paths) <= _PATHS_NAMED:
        return named
    digest = xxh3_128_hexdigest(ascii(sorted(paths)).encode())
    return f"{named} and {len(paths) - _PATHS_NAMED:,} more ({digest[:8]})"


def delivery_of(manifest: Manifest, started: int) -> Delivery:
    """What went into a finished version."""
    files = [(file.name, file.checksum) for file in manifest.inputs if file.checksum]
    return Delivery(
        started,
        started,
        manifest.created,
        paths_of([file.path for file in manifest.inputs]),
        checksum_of(files) if files else manifest.fingerprint,
        is_whole=not manifest.onto,
    )


def put(release: Release, delivery: Delivery) -> None:
    """Add one, or change it."""
    drop(release, [delivery])
    release.deliveries = sorted([*release.deliveries, delivery], key=lambda each: each.place)


def drop(release: Release, deliveries: Iterable[Delivery]) -> None:
    ids = {delivery.id for delivery in deliveries}
    release.deliveries = [each for each in release.deliveries if each.id not in ids]


def follow(release: Release, version: KeptVersion, own: Delivery | None) -> None:
    """Give a version all that its base has, and its own change set if it has one."""
    base = release.versions.get(release.name_of(version.onto or ""))
    if base is None:
        return
    version.is_unchecked = base.is_unchecked
    version.whole = base.whole
    version.place = own.place if own else base.place
    # If the base has later change sets, this one writes over them, and so they are owed again.
    earlier = (each for each in release.deliveries if each.place <= version.place)
    version.change_sets = [
        each.id for each in earlier if each.id in base.change_sets or each == own
    ]


def tidy(release: Release) -> None:
    """Keep the list short, and the debts of every kept version as they are."""
    versions = release.versions.values()
    live = release.versions.get(release.live or "")
    for delivery in release.deliveries:
        if live and delivery.id in live.change_sets and not delivery.has_been_live:
            put(release, replace(delivery, has_been_live=True))
        holders = [version for version in versions if version.whole == delivery.place]
        if delivery.is_staged and any(version.release for version in holders):
            put(release, replace(delivery, is_staged=False))
        elif delivery.is_staged and not holders:
            drop(release, [delivery])
    covered = min((version.whole for version in versions), default=0)
    # A change set stays, so that a late retry of it is known for one.
    drop(release, [d for d in release.deliveries if d.is_whole and d.place < covered])
    drop(release, [d for d, later in pairwise(release.deliveries) if _supersedes(later, d)])
    _merge_oldest(release)
    ids = {delivery.id for delivery in release.deliveries}
    for version in versions:
        version.change_sets = [each for each in version.change_sets if each in ids]


def _supersedes(later: Delivery, earlier: Delivery) -> bool:
    return earlier.is_whole and later.is_whole and not later.is_staged


def _merge_oldest(release: Release) -> None:
    if release.live is None:
        return
    live = release.versions[release.live]
    while len(settled := list(filter(live.has, release.deliveries))) > _MOST_SETTLED:
        first, second = settled[:2]
        for version in release.versions.values():
            if second.id in version.change_sets and not version.has(first):
                version.change_sets.remove(second.id)
        drop(release, [first])
        paths = f"all that came up to {second.time}"
        put(
            release,
            Delivery(second.id, second.place, first.time, paths, "unknown", has_been_live=True),
        )
