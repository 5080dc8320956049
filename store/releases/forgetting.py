"""Replaces every version that holds an ID by one that does not.

Each step can be done again, so a killed run is finished by the next. The hashes are stored first,
and then running builds are ousted: any build that can still finish has read them.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from ..contents import part_of
from ..deriving import tables_without
from ..errors import DamagedError, NightkvError, NotFoundError, RefusedError
from ..forgotten import Forgotten
from ..limits import MAX_KEY_BYTES
from ..manifest import Manifest, TableInfo
from ..model.keys import PERSONAL, USER
from ..scrubbing import without_ids
from ..snapshot import Snapshot
from ..storage import Storage
from ..store import Store
from .claim import Claim
from .record import Release
from .retention import condemn, delete, is_retired, sweep, unlisted

_DERIVED = re.compile(r"\.f\d+$")


@dataclass
class Forgetting:
    ids: int
    found: set[bytes] = field(default_factory=set)  # the IDs that some version had
    replaced: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)  # deleted, with their faults


def begin_forgetting(store: Store, ids: Collection[bytes]) -> None:
    """From when this returns, no build can bring the IDs back."""
    store.state()
    Forgotten.change(store, ids, forget=True)

    def unfinished(release: Release) -> dict[str, Claim]:
        if any(c.is_forgetting and not c.is_dead for c in release.building.values()):
            raise RefusedError("another `nightkv forget` is running: run this one afterwards")
        # A record even if nothing runs: a build that is just entering then comes after it.
        release.describe("forget", reason=f"{len(ids):,} ID{'s' * (len(ids) != 1)}")
        names = [*release.building, *release.deleting, *unlisted(store, release)]
        return {name: condemn(release, name) for name in names}

    sweep(store, store.log.change(unfinished))


def forget_in_versions(store: Store, ids: Collection[bytes]) -> Forgetting:
    done, state = Forgetting(len(ids)), store.state()
    heirs: dict[str, Manifest] = {}
    claims: dict[str, Claim] = {}
    try:
        for name in state.versions:
            try:
                if heir := _derive(store, store.whole_manifest(name), ids, done.found, claims):
                    heirs[name] = heir
            except (DamagedError, NotFoundError) as error:
                done.damaged[name] = str(error)
        condemned = store.log.change(lambda release: _change_over(release, heirs, claims, done))
        sweep(store, condemned)
    finally:
        with suppress(OSError, NightkvError):
            delete(
                store,
                lambda release: [n for n in claims if release.building.get(n) == claims[n]],
                "discard",
            )
    if fault := done.damaged.get(str(store.state().live)):
        raise NightkvError(
            f"the live version may still hold the IDs, as {fault}: "
            "roll back or build anew, and then run this again"
        )
    return done


def _derive(
    store: Store, old: Manifest, ids: Collection[bytes], found: set[bytes], claims: dict[str, Claim]
) -> Manifest | None:
    """The version without the IDs, written beside it; None if it has no trace of them."""
    prefix, folder = USER * old.has_lists, store.folder(old.version)
    store.verify(old.version)  # a damaged index could hide a key
    held = _held(folder, old, old.tables, [prefix], ids, found)
    in_model = _held(folder, old, old.model, PERSONAL, ids, found)
    scrubbed = without_ids(old, lambda words: [word in ids for word in words])
    if not (held or in_model) and scrubbed == old:
        return None

    def enter(release: Release) -> tuple[str, Claim]:
        names = (f"{_DERIVED.sub('', old.version)[:190]}.f{number}" for number in count(1))
        taken = release.versions | release.building | release.deleting
        name = next(n for n in names if n not in taken and not is_retired(store, release, n))
        release.building[name] = replace(Claim.new(release.number), is_forgetting=True)
        release.describe("begin", name)
        return name, release.building[name]

    name, claims[name] = store.log.change(enter)
    source, unwanted = store.folder(old.version), held | in_model
    lost = Counter(part_of(key, old.parts) for here in held.values() for key in here)
    parts = {p: replace(part, keys=part.keys - lost[p]) for p, part in scrubbed.parts.items()}
    heir = replace(
        scrubbed,
        version=name,
        tables=tables_without(source, old.tables, store.folder(name), unwanted),
        model=tables_without(source, old.model, store.folder(name), unwanted),
        parts={prefix: part for prefix, part in parts.items() if part.keys},
        forgotten_from=old.version,
    )
    heir.save(store.folder(name))
    return heir


def _held(
    folder: Storage,
    version: Manifest,
    tables: list[TableInfo],
    prefixes: Iterable[bytes],
    ids: Collection[bytes],
    found: set[bytes],
) -> dict[str, list[bytes]]:
    """The IDs' keys, by the file that has them."""
    owners = {p + each: each for p in prefixes for each in ids if len(p + each) <= MAX_KEY_BYTES}
    held = {}
    for table in tables:
        values = Snapshot.of_table(folder, version, table).get_many(owners)
        if here := [key for key, value in zip(owners, values, strict=True) if value is not None]:
            held[table.file] = here
            found.update(owners[key] for key in here)
    return held


def _change_over(
    release: Release, heirs: dict[str, Manifest], claims: dict[str, Claim], done: Forgetting
) -> dict[str, Claim]:
    done.replaced = {old: heir.version for old, heir in heirs.items() if old in release.versions}
    for old, new in done.replaced.items():
        if release.building.pop(new, None) != claims[new]:
            raise RefusedError(f"another command took over {new}: run this again")
        kept, heir = release.versions[old], heirs[old]
        facts: dict[str, Any] = {"keys": heir.keys, "size": heir.size}
        release.versions[new] = replace(
            kept, **facts, fingerprint=heir.fingerprint, former_names=[*kept.former_names, old]
        )
        release.fallback = [new if name == old else name for name in release.fallback]
        if old in release.withdrawn:
            release.withdrawn[new] = heir.fingerprint
        if release.live == old:
            release.live, release.versions[new].release = new, release.number
    damaged = [name for name in done.damaged if name in release.versions and name != release.live]
    if gone := [*done.replaced, *damaged]:
        release.describe("replace", ", ".join(gone), "forget")
    return {name: condemn(release, name) for name in gone}
