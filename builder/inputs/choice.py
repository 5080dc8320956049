"""Chooses an input's columns, once for all its files, from what the survey found in each."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...store.version.contents import plain
from ..errors import InputError
from .columns import Column, Pick
from .evidence import BY_CONTENT, Candidate
from .formats.reader import FileReader
from .members import are_alike
from .survey import Surveyed


class Choice(NamedTuple):
    picks: list[dict[str, Pick]]  # for each reader, by role
    hints: list[str]


def choose(columns: Sequence[Column], surveyed: list[Surveyed]) -> Choice:
    choice = Choice([{} for _ in surveyed], [])
    for column in (column for column in columns if column.kind != "rest"):
        judge = _Judge(column, [c for each in surveyed for c in each.candidates[column.role]])
        chosen = [judge.best(each, choice.hints) for each in surveyed]
        ranks = {each.rank: each for each in chosen if each}
        for place, (each, best) in enumerate(zip(surveyed, chosen, strict=True)):
            reader, first = each.reader, ranks[min(ranks)] if ranks else None
            # Sessions in one file and customers in the next would be counted as the same people.
            if (
                best
                and first
                and column.kind == "id"
                and best.rank != first.rank
                and column.is_weak(best.rank)
            ):
                if reader.declares_columns:
                    raise _in(
                        each,
                        f"it has {str(best.pick)!r} for the {column.role}, and other files have "
                        f"{str(first.pick)!r}: choose with --{column.role}",
                    )
                best = None
            # A table's older files lack the columns that it gained later.
            is_strict = reader.declares_columns and not reader.files[0].table
            if best:
                choice.picks[place][column.role] = best.pick
            elif column.is_needed and reader.paths and (is_strict or not ranks):
                if not column.unless:
                    raise _in(each, column.missing(reader.paths, _advice(column, each)))
                reader.lacks += (column.role,)
        if column.if_absent and not ranks and any(each.reader.paths for each in surveyed):
            passed = "".join(f"; {name!r} does not fit" for name in judge.passed_over[:3])
            choice.hints.append(
                f"no {column.role} column was found, so {column.if_absent}{passed}. "
                f"Name one with --{column.role}"
            )
    for column in (column for column in columns if column.is_object):
        _agree_on_members(column, [each.reader for each in surveyed])
    return Choice(choice.picks, list(dict.fromkeys(choice.hints)))


def _agree_on_members(column: Column, readers: list[FileReader]) -> None:
    """As they were so far, or else as the first file has them. A JSON object's may be data."""
    members = column.members
    for reader in (reader for reader in readers if reader.declares_columns):
        names = [name for name, path in reader.paths.items() if len(path) == 1]
        names += reader.constant_names()
        members = members or tuple(names)
        reader.members = () if are_alike(names, members) else members


class _Judge:
    """A name fits or not over all files together, so that a quiet day changes nothing."""

    def __init__(self, column: Column, candidates: list[Candidate]) -> None:
        self._column = column
        self._totals = defaultdict[str, Counter[str]](Counter)
        for each in candidates:
            counts = {
                "rows": each.rows,
                "filled": each.filled,
                "fitting": each.fitting,
                "read": each.read,
            }
            self._total(each).update(counts)
        self.passed_over = list(dict.fromkeys(str(each.pick) for each in candidates))

    def best(self, surveyed: Surveyed, hints: list[str]) -> Candidate | None:
        column, paths = self._column, surveyed.reader.paths
        candidates = sorted(surveyed.candidates[column.role], key=lambda each: each.rank)
        if column.is_subject and any("email" in plain(name) for name in paths):
            # If there is an email column, `device_id` is a sales terminal, not a user.
            candidates = [
                c for c in candidates if column.name or plain(c.pick.names[0]) != "deviceid"
            ]
        fitting = [each for each in candidates if column.name or self._fits(each)]
        fitting = fitting or [each for each in candidates if self._is_last_resort(each)]
        if not fitting:
            return None
        best = sorted(
            (c for c in fitting if c.rank == fitting[0].rank), key=self._share, reverse=True
        )
        if len(best) > 1 and not (column.known and self._share(best[0]) > self._share(best[1])):
            if best[0].rank == BY_CONTENT:
                return None
            names = " and ".join(repr(str(each.pick)) for each in best)
            raise _in(
                surveyed,
                f"{names} could each be the {column.role} column: choose with --{column.role}",
            )
        if f"{best[0].pick.names[0]} (2)" in paths:
            raise _in(surveyed, f"two columns are named {best[0].pick.names[0]!r}: rename one")
        if column.is_subject and column.kind != "key":
            self._check_subject(surveyed, best[0], candidates, hints)
        return best[0]

    def _check_subject(
        self, surveyed: Surveyed, best: Candidate, candidates: list[Candidate], hints: list[str]
    ) -> None:
        role, name = self._column.role, str(best.pick)
        for other in (each for each in candidates if each is not best):
            own, theirs = (self._share(each, "filled") for each in (best, other))
            if other.rank < best.rank and theirs:
                raise _in(
                    surveyed,
                    f"{str(other.pick)!r} is filled in only {theirs:.0%} of the rows, and {name!r} "
                    f"in {own:.0%}: choose the {role} with --{role}"
                    + (
                        f", or use both with --visitor {shlex.quote(name)}"
                        if role == "user"
                        else ""
                    ),
                )
            if theirs > own + 0.05:
                hints.append(
                    f"{name!r} is filled in {own:.0%} of the rows, and {str(other.pick)!r} in "
                    f"{theirs:.0%}: see --{role}"
                )

    def _fits(self, candidate: Candidate) -> bool:
        total, column = self._total(candidate), self._column
        if not total["rows"]:
            return True  # it was the only one, or there are no rows
        if column.kind == "time":
            return total["fitting"] > total["filled"] * (
                0.9 if candidate.rank == BY_CONTENT else 0.5
            )
        if column.is_subject:
            return 2 * total["filled"] >= total["rows"]
        return total["fitting"] > 0

    def _is_last_resort(self, candidate: Candidate) -> bool:
        """A name that can mean nothing else. Numbers that are no plausible times are not times."""
        total = self._total(candidate)
        is_counting = self._column.kind == "time" and 2 * total["read"] > total["filled"]
        is_empty = not total["filled"] and not self._column.required
        return not (self._column.is_weak(candidate.rank) or is_counting or is_empty)

    def _share(self, candidate: Candidate, of: str = "fitting") -> float:
        return self._total(candidate)[of] / max(1, self._total(candidate)["rows"])

    def _total(self, candidate: Candidate) -> Counter[str]:
        return self._totals[plain(candidate.pick.names[-1])]


def _advice(column: Column, surveyed: Surveyed) -> str:
    reader = surveyed.reader
    addresses = [name for name in reader.paths if column.is_subject and "email" in plain(name)]
    if addresses and not column.name:
        return f", as in --{column.role} {shlex.quote(addresses[0])}, to key by address"
    if reader.files[0].format in ("zip", "workbook"):
        return f"{reader.advice()}. To read one part of the file alone, write it as FILE@PART"
    return reader.advice()


def _in(surveyed: Surveyed, fault: object) -> InputError:
    return InputError(f"{surveyed.reader.files[0].origin}: {fault}")
