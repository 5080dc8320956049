"""Brings versions that are behind the list of forgotten IDs up to it.

Any command may do this at any time, and several at once. The release log takes the first result
for each version, and only if the list has not changed meanwhile.
"""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from ..errors import DamagedError, NightkvError, NotFoundError, RefusedError
from ..limits import MAX_KEY_BYTES
from ..log.claim import Claim
from ..log.record import Release, derived_name, times_derived
from ..retention.pruning import condemn, delete, is_retired, sweep
from ..snapshot import Snapshot
from ..store import Store
from ..version.contents import part_of
from ..version.manifest import Manifest, TableInfo
from .forgotten import Forgotten, People
from .holdings import Edits, Holdings
from .quotes import without_quotes
lazy from ..table.editing import edited_tables

log = logging.getLogger("nightkv")


class Addition(NamedTuple):
    """How one list differs from the one before. It spares hashing every ID of a version."""

    before: int
    after: int
    people: People


@dataclass
class Cleaned:
    replaced: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)  # deleted, with their faults


class _Plan(NamedTuple):
    manifest: Manifest  # as it is to be, but for its name and tables
    edits: dict[str, Edits]  # by file


def clean(
    store: Store,
    *,
    only: str | None = None,
    addition: Addition | None = None,
    done: Cleaned | None = None,
) -> None:
    """Return once no version is behind, or `only` is not. `done` gets what this call did."""
    while True:
        state = store.log.current()
        names = [name for name in state.behind if not only or name == state.name_of(only)]
        if not names:
            return
        try:
            _Round(store, state, addition, done or Cleaned()).run(names)
        except NightkvError, OSError:
            now = store.state()
            if now.forgotten == state.forgotten and set(names) <= set(now.behind):
                raise  # as no other command has got in its way


def finish_if_abandoned(store: Store) -> None:
    """For a command that has done its own work, and must not fail by this."""
    claims = store.state().building.values()
    if any(claim.is_forgetting and claim.is_running for claim in claims):
        return
    try:
        clean(store)
    except (NightkvError, OSError) as error:
        log.warning("A `nightkv forget` is unfinished, so run it again: %s", error)


class _Round:
    def __init__(
        self, store: Store, state: Release, addition: Addition | None, done: Cleaned
    ) -> None:
        self._store = store
        self._state = state
        self._addition = addition
        self._done = done
        self._forgotten = Forgotten.load(store, state.forgotten)
        self._claims: dict[str, Claim] = {}

    def run(self, names: list[str]) -> None:
        plans: dict[str, _Plan | None] = {}
        damaged: dict[str, str] = {}
        for name in names:
            try:
                plans[name] = self._plan(name)
            except (DamagedError, NotFoundError) as error:
                damaged[name] = str(error)
        try:
            heirs = self._derive({name: plan for name, plan in plans.items() if plan})
            self._change_over(list(plans), heirs, damaged)
        finally:
            with suppress(OSError, NightkvError):
                delete(self._store, self._unused_claims, "discard")
        if fault := damaged.get(str(self._store.state().live)):
            raise NightkvError(
                f"the live version may still hold forgotten IDs, as {fault}: "
                "roll back or build anew, and then run `nightkv forget` again"
            )

    def _plan(self, name: str) -> _Plan | None:
        """None if the version is clean as it is."""
        store = self._store
        old = store.verify(name).with_inputs(store.folder(name))  # a damaged index could hide a key
        with Holdings(store, name) as holdings:
            to_tables, to_model = holdings.edits_to_erase(self._people_in(name, holdings))
        edits = self._by_file(old, old.tables, to_tables)
        lost = Counter(part_of(key, old.parts) for here in edits.values() for key in here)
        edits |= self._by_file(old, old.model, to_model)
        marked = replace(old, clean_of=self._forgotten.number)
        new = without_quotes(marked)
        if new == marked and not edits:
            return None
        parts = {prefix: replace(p, keys=p.keys - lost[prefix]) for prefix, p in old.parts.items()}
        parts = {prefix: part for prefix, part in parts.items() if part.keys}
        return _Plan(replace(new, parts=parts), edits)

    def _people_in(self, name: str, holdings: Holdings) -> People:
        step = self._state.versions[name].clean_of, self._forgotten.number
        if self._addition and step == (self._addition.before, self._addition.after):
            return self._addition.people
        return holdings.everyone_on(self._forgotten)

    def _by_file(
        self, version: Manifest, tables: list[TableInfo], edits: Edits
    ) -> dict[str, Edits]:
        wanted = [key for key in edits if len(key) <= MAX_KEY_BYTES]
        by_file = {}
        for table in tables:
            with Snapshot.of_table(self._store.folder(version.version), version, table) as one:
                found = zip(wanted, one.get_many(wanted), strict=True)
                if here := {key: edits[key] for key, value in found if value is not None}:
                    by_file[table.file] = here
        return by_file

    def _derive(self, plans: dict[str, _Plan]) -> dict[str, Manifest]:
        """Write each version's replacement beside it."""
        if not plans:
            return {}
        names, self._claims = self._store.log.change(lambda release: self._claim(release, plans))
        heirs = {}
        for old, (manifest, edits) in plans.items():
            source, folder = self._store.folder(old), self._store.folder(names[old])
            heirs[old] = replace(
                manifest,
                version=names[old],
                tables=edited_tables(source, manifest.tables, folder, edits, manifest.value_type),
                model=edited_tables(source, manifest.model, folder, edits),
                forgotten_from=old,
            )
            heirs[old].save(folder)
        return heirs

    def _claim(
        self, release: Release, plans: dict[str, _Plan]
    ) -> tuple[dict[str, str], dict[str, Claim]]:
        self._check_list(release)
        names = {}
        for old in plans:
            former = self._state.versions[old].former_names
            original, first = (former[0], times_derived(old) + 1) if former else (old, 1)
            taken = release.versions | release.building | release.deleting
            fresh = (derived_name(original, number) for number in count(first))
            name = next(n for n in fresh if not (n in taken or is_retired(self._store, release, n)))
            release.building[name] = release.new_claim(is_forgetting=True)
            names[old] = name
        release.describe("begin", ", ".join(names.values()), "forget")
        return names, {name: release.building[name] for name in names.values()}

    def _change_over(
        self, checked: list[str], heirs: dict[str, Manifest], damaged: dict[str, str]
    ) -> None:
        def decide(release: Release) -> dict[str, Claim]:
            self._check_list(release)
            behind = release.behind
            # The files of a version go only once the log has dropped it, so these are damaged.
            gone = [name for name in damaged if name in behind and name != release.live]
            cleared = [name for name in checked if name in behind]
            for name in cleared:
                release.versions[name].clean_of = self._forgotten.number
                if name in heirs:
                    self._replace(release, name, heirs[name])
                    gone.append(name)
            if gone or cleared:
                release.describe("replace" if gone else "check", ", ".join(gone), "forget")
            return {name: condemn(release, name) for name in gone}

        condemned = self._store.log.change(decide)
        for name in condemned:
            if name in heirs:
                self._done.replaced[name] = heirs[name].version
            else:
                self._done.damaged[name] = damaged[name]
        sweep(self._store, condemned)

    def _replace(self, release: Release, old: str, heir: Manifest) -> None:
        new, kept = heir.version, release.versions[old]
        if release.building.pop(new, None) != self._claims[new]:
            raise RefusedError(f"another command took over {new}: run this again")
        release.versions[new] = replace(
            kept,
            keys=heir.keys,
            size=heir.size,
            fingerprint=heir.fingerprint,
            former_names=kept.former_names or [old],
        )
        release.fallback = [new if name == old else name for name in release.fallback]
        if old in release.withdrawn:
            release.withdrawn[new] = heir.fingerprint
            if kept.former_names:
                del release.withdrawn[old]
        if release.live == old:
            release.live = new
            release.versions[new].release = release.number

    def _check_list(self, release: Release) -> None:
        if release.forgotten != self._forgotten.number:
            raise RefusedError("the list of forgotten IDs has changed")

    def _unused_claims(self, release: Release) -> list[str]:
        return [name for name, claim in self._claims.items() if release.building.get(name) == claim]
