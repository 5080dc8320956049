"""The two rules that every release record must pass, whichever command writes it.

Erasure: no version that is behind the list of forgotten IDs is taken in, or made live.
Order: a change set goes live only on top of its base, and only once nothing earlier is owed.
"""

from ..errors import RefusedError
from .objections import OVERTAKEN, BlockedError, Gate, Objection
from .record import Delivery, KeptVersion, Release

_DEBTS_LISTED = 20


class BehindError(RefusedError):
    """A version may hold an ID that has been forgotten since it was built."""

    def __init__(self, version: str) -> None:
        super().__init__(version)
        self.version = version

    def __str__(self) -> str:
        return f"{self.version} may hold an ID that has been forgotten since it was built"


def enforce(before: Release, after: Release) -> None:
    made_live = after.live if after.live != before.live else None
    for name in after.behind:
        if name == made_live or name not in before.versions:
            raise BehindError(name)
    # To return to a version that has been live is to undo something. What it lacks is then owed.
    if made_live and _is_first_release(before, after, made_live):
        version = after.versions[made_live]
        if objections := out_of_order(after, version, before.live):
            raise BlockedError(made_live, objections)


def out_of_order(release: Release, version: KeptVersion, live: str | None) -> list[Objection]:
    """Why a version may not follow `live`."""
    if version.onto is None:
        return []
    if live is None or release.name_of(version.onto) != live:
        text = f"its changes are to {version.onto}, and {live} has become live meanwhile"
        return [Objection(OVERTAKEN, f"{text}: load them again")]
    if release.versions[live].whole > version.place:
        return [Objection(OVERTAKEN, "a whole load that started later is live")]
    if earlier := owed_before(release, version):
        return [Objection(Gate.OWED, _as_advice(earlier, live))]
    return []


def owed_before(release: Release, version: KeptVersion) -> list[Delivery]:
    return [debt for debt in release.lacked_by(version) if debt.place <= version.place]


def _is_first_release(before: Release, after: Release, name: str) -> bool:
    if after.action == "rollback":  # which reaches such a version only by --force
        return False
    started = after.versions[name].started  # unlike its name, `forget` does not change this
    return not any(kept.release for kept in before.versions.values() if kept.started == started)


def _as_advice(debts: list[Delivery], live: str) -> str:
    lines = list(map(str, debts[:_DEBTS_LISTED]))
    if unlisted := len(debts) - len(lines):
        lines.append(f"and {unlisted:,} more")
    return (
        "the live version lacks earlier inputs:\n"
        + "".join(f"  {line}\n" for line in lines)
        + "Load them again in this order, or publish one that is staged, and then load this again. "
        f"To put another file in the first one's place, load it with --onto {live}. "
        "To go on without them, add --accept owed"
    )
