"""What one night's tuning takes over from the night before."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ....store import Manifest
from .timeline import DAY

_LARGE_LOG = 1_000_000  # events. In a smaller one, a search is quick, and a night's recall is noisy
_OPTIONS = ("exclude", "pinned", "neighbours")  # under which a search holds
_WEEK = 7 * DAY
_MOST_GROWTH = 1.25
_LEAST_RECALL = 0.9  # of what it was


@dataclass(frozen=True)
class Search:
    """A search for settings that ended on those that are live."""

    events: int
    newest: int | None
    recall: float

    def least_recall(self, events: int, newest: int | None) -> float | None:
        """With this much, the live settings need no search tonight. None if one is due anyway."""
        has_grown = not 1 / _MOST_GROWTH < events / self.events < _MOST_GROWTH
        is_old = newest is None or self.newest is None or not 0 <= newest - self.newest < _WEEK
        if events <= _LARGE_LOG or has_grown or is_old:
            return None
        return _LEAST_RECALL * self.recall


@dataclass(frozen=True)
class Start:
    settings: dict[str, Any] = field(default_factory=dict)  # the live ones
    search: Search | None = None

    @classmethod
    def after(cls, past: Manifest | None, night: list[Any], parameters: dict[str, Any]) -> Start:
        """The same night starts where it did before, and so ends there too."""
        tuning = past.report.get("tuning") if past and past.has_lists else None
        if not (past and isinstance(tuning, dict)):
            return cls()
        given = past.settings.get("parameters", {})
        has_like_options = all(given.get(name) == parameters[name] for name in _OPTIONS)
        is_same_night = tuning.get("night") == night
        facts = tuning.get("search before" if is_same_night else "search")
        search = Search(**facts) if facts and has_like_options else None
        if is_same_night:
            return cls(dict(tuning["start"]), search)

        has_like_times = bool(past.newest_event) == bool(night[2])
        if given.get("exclude") != parameters["exclude"] or not has_like_times:
            return cls()
        if "recall" not in tuning:
            return cls()
        chosen = tuning.get("chosen") or past.report["model"]
        fixed = {"neighbours", *(given["pinned"] or ())}
        settings = {name: value for name, value in chosen.items() if name not in fixed}
        return cls(settings, search)

    def facts(self, tuning: dict[str, Any], events: int, newest: int | None) -> dict[str, Any]:
        """For the report, from which the next night reads them."""
        search = None
        if tuning.get("outcome") == "not searched":
            search = self.search
        elif tuning.get("outcome") == "settled":
            search = Search(events, newest, tuning["recall"])
        return {
            "start": self.settings,
            "search before": self.search and asdict(self.search),
            "search": search and asdict(search),
        }
