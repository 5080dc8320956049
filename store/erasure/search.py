"""Looks for the IDs that `forget` was given: in which versions, with whom, or spelled how else."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ..errors import DamagedError, NotFoundError
from ..limits import show_key
from ..log.record import Release
from ..store import Store
from .forgotten import Forgotten, People
from .holdings import Holdings

_SEPARATORS = re.compile(rb"[,;\t]")


@dataclass(frozen=True)
class Search:
    people: People  # to forget: those that were named, and all who are linked to them
    found: set[bytes]  # those named that a version has
    mistakable: dict[bytes, str]  # those left out, each with what is there instead


def search(
    store: Store,
    release: Release,
    names: set[bytes],
    forgotten: Forgotten,
    *,
    visitors: bool,
    force: bool,
) -> Search:
    with ExitStack() as stack:
        versions = [stack.enter_context(each) for each in _sound_holdings(store, release)]
        found = _among(versions, names, visitors=visitors)
        absent = list(names - found)
        is_listed = forgotten.flags(absent, visitors=visitors)
        new = [name for name, flag in zip(absent, is_listed, strict=True) if not flag]
        mistakable = {} if force else _mistakable(versions, new, visitors)
        return Search(_with_links(versions, names - mistakable.keys(), visitors), found, mistakable)


def _sound_holdings(store: Store, release: Release) -> Iterator[Holdings]:
    for name in release.versions:
        with suppress(DamagedError, NotFoundError):  # cleaning tells of it
            yield Holdings(store, name)


def _among(versions: list[Holdings], names: Collection[bytes], *, visitors: bool) -> set[bytes]:
    found: set[bytes] = set()
    for version in versions:
        with suppress(DamagedError):
            found |= version.visitors_among(names) if visitors else version.ids_among(names)
    return found


def _with_links(versions: list[Holdings], names: set[bytes], visitors: bool) -> People:
    """A user and their visitor IDs are one person, in whichever version they were linked."""
    people = People(visitors=set(names)) if visitors else People(ids=set(names))
    users_of, shared = defaultdict[bytes, set[bytes]](set), set[bytes]()
    for version in versions:
        with suppress(DamagedError):
            shared |= version.shared_among(people.visitors)
            for visitor, user in version.users_of(people.visitors).items():
                users_of[visitor].add(user)
    for visitor, users in users_of.items():
        # A device on which several people have logged in belongs to none of them.
        if len(users) == 1 and visitor not in shared:
            people.ids |= users
    for version in versions:
        with suppress(DamagedError):
            linked = version.visitors_of(people.ids)
            linked |= {name: [name] for name in version.unmarked_among(people.ids)}  # may be either
            for user, own in linked.items():
                people.visitors.update(own)
                people.links.update((visitor, user) for visitor in own)
    return people


def _mistakable(versions: list[Holdings], names: list[bytes], visitors: bool) -> dict[bytes, str]:
    if not names:
        return {}
    prefixes = {b""}
    for version in versions:
        with suppress(DamagedError):
            prefixes |= version.prefixes()
    spellings = {name: _spellings(name, prefixes) for name in names}
    wanted = set[bytes]().union(*spellings.values())
    same_kind = _among(versions, wanted, visitors=visitors)
    other_kind = _among(versions, wanted, visitors=not visitors)
    kind = "as a user: leave out --visitor" if visitors else "as a visitor: add --visitor"
    mistakable = {}
    for name, near in spellings.items():
        if there := near & same_kind:
            mistakable[name] = f"{show_key(min(there))} is there"
        elif there := near & other_kind:
            mistakable[name] = f"{'it' if name in there else show_key(min(there))} is there {kind}"
        if there and _cells(name) != {name.strip()}:
            mistakable[name] += ". This looks like a line of CSV: give one bare ID a line"
    return mistakable


def _spellings(name: bytes, prefixes: set[bytes]) -> set[bytes]:
    stems = {stem.removeprefix(prefix) for stem in (name, *_cells(name)) for prefix in prefixes}
    stems |= {stem.removesuffix(b".0") for stem in stems}
    stems |= {cased for stem in stems for cased in (stem.lower(), stem.upper())}
    forms = (b"%b", b"%b.0", b'"%b"')
    return {prefix + form % stem for stem in stems for form in forms for prefix in prefixes}


def _cells(line: bytes) -> set[bytes]:
    return {cell.strip(b" \"'") for cell in _SEPARATORS.split(line)}
