"""The gates that look at what a shop's pages would show."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
lazy from statistics import median

from ....store.errors import DamagedError, NotFoundError
from ....store.log.objections import Gate, Objection
from ....store.log.record import Release
from ....store.model.keys import POPULAR
from ....store.store import Store
from ....store.version.contents import InputInfo
from ....store.version.manifest import Manifest
lazy from ....store.table.json_values import as_python

_TELLING_ROWS = 50  # of all logs
_LEAST_KNOWN = 0.25  # below this, a file's sample is too small to tell
_STRAY_ROWS = 0.05  # of a night's
# Anyone can place a guest's order. In Online Retail no item ever has a lead of 2.5, while in
# MovieTweetings, which has no orders, a blockbuster's first day has one of 5.
_LEAD_IN_ORDERS, _LEAD, _LEAP = 3, 6, 3


def shop_objections(
    store: Store, release: Release, built: Manifest, live: Manifest | None
) -> Iterator[Objection]:
    yield from _as_withdrawn(store, release, built)
    if live and live.serving and built.serving:
        yield from _emptied_columns(built, live)
        yield from _unknown_items(built, live)
        with suppress(DamagedError):  # a rebuild is how a damaged version is replaced
            yield from _sudden_bestseller(store, built, live)


def _as_withdrawn(store: Store, release: Release, built: Manifest) -> Iterator[Objection]:
    """Without a forgotten user the same logs give other lists, so the tables no longer tell."""
    for name in release.withdrawn.keys() & release.versions.keys():
        with suppress(DamagedError, NotFoundError):
            if release.versions[name].former_names and _is_alike(built, store.whole_manifest(name)):
                text = f"it has the inputs and settings of {name}, which was withdrawn"
                yield Objection(Gate.WITHDRAWN, text)


def _is_alike(built: Manifest, past: Manifest) -> bool:
    has_same_inputs = not (built.inputs_not_in(past) or past.inputs_not_in(built))
    return has_same_inputs and (past.job, past.settings) == (built.job, built.settings)


def _emptied_columns(built: Manifest, live: Manifest) -> Iterator[Objection]:
    for name, share in built.filled.items():
        before = live.filled.get(name, 0)
        # A column that few items have, such as `on sale`, comes and goes.
        if before >= 0.5 and share < before / 2:
            yield Objection(
                Gate.CATALOGUE,
                f"the catalogue has {name!r} for {share:.0%} of its items, and had it for "
                f"{before:.0%} in the live version",
            )


def _unknown_items(built: Manifest, live: Manifest) -> Iterator[Objection]:
    new = built.inputs_not_in(live)
    checksums = {file.checksum for file in new}
    olds = [file for file in built.inputs if file.checksum not in checksums]
    shares = sorted(_known_shares(olds) or _known_shares(live.inputs))
    # Files of some kinds, such as all page views, always have less than others.
    usual = shares[len(shares) // 4] if shares else 0
    strange = [file for file in new if file.known is not None and file.known < usual / 4]
    rows = sum(file.used for file in new if file.known is not None)
    if usual >= _LEAST_KNOWN and sum(file.used for file in strange) > _STRAY_ROWS * rows:
        more = f", as of {len(strange) - 1:,} more files" if len(strange) > 1 else ""
        yield Objection(
            Gate.UNKNOWN_ITEMS,
            f"the catalogue knows the items of {strange[0].known:.0%} of the rows of the new input "
            f"{strange[0].path}{more}; of earlier ones it knows {usual:.0%}",
        )


def _known_shares(files: list[InputInfo]) -> list[float]:
    return [file.known for file in files if file.known is not None]


def _sudden_bestseller(store: Store, built: Manifest, live: Manifest) -> Iterator[Objection]:
    now, before = _leads(store, built), _leads(store, live)
    if not (now and before) or live.rows_used < _TELLING_ROWS:
        return
    item, lead = next(iter(now.items()))
    earlier = before.get(item, min(before.values()))
    least = _LEAD_IN_ORDERS if built.serving and built.serving.has_orders else _LEAD
    if lead >= least and lead >= _LEAP * earlier:
        was = f"it had {earlier:.1f} times" if item in before else "it was not in that list"
        yield Objection(
            Gate.BESTSELLER,
            f"{item!r} leads `popular` with {lead:.1f} times the usual score of the first ten, and "
            f"in the live version {was}. If those orders are not real, see --block-items",
        )


def _leads(store: Store, manifest: Manifest) -> dict[str, float]:
    """The most popular items, with their scores as multiples of the median."""
    with store.snapshot(manifest.version) as snapshot:
        entries: list[dict[str, Any]] = as_python(snapshot.get(POPULAR), "json") or []
    scores = {entry["item"]: entry["score"] for entry in entries[:10]}
    if len(scores) < 3 or not (usual := median(scores.values())):
        return {}
    return {item: score / usual for item, score in scores.items()}
