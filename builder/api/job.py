from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, ClassVar

from ...store.version.manifest import ValueType
from ..errors import JobError
from ..rows.tally import Tally
from ..runtime.bytecode import names_in
lazy from .dataset import Dataset
lazy from .flow import Flow
lazy from .pairs import Pair, Pairs

_STEPS = ("map", "combine", "reduce", "sort_key")


class Job:
    """A batch job. Define `map` and `reduce`, or `run` for anything longer.

    Public class attributes are the job's parameters: `MyJob(top=5)` or `--param top=5` sets one.
    Each task works on a fresh copy of the job, so what a method stores on `self` stays there.
    """

    value_type: ValueType | None = None  # by default pairs are JSON, and columns go by their type
    cache: ClassVar[bool] = False  # True if `map` depends on nothing but this file and parameters
    copies_input: ClassVar[bool] = False  # if so, `cache` covers only files that have come again

    def __init__(self, **parameters: Any) -> None:
        known = self.parameters()
        for name, value in parameters.items():
            if name not in known:
                has = ", ".join(known) or "none"
                raise JobError(f"{type(self).__name__} has no parameter {name!r}; it has: {has}")
            setattr(self, name, value)

    def map(self, record: dict[str, Any]) -> Iterable[Pair]:
        """Yield (key, value) pairs for one input record."""
        raise JobError(f"{type(self).__name__} defines neither map nor run")

    def combine(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        """Optional: shrink some of a key's values before the shuffle."""
        return ((key, value) for value in values)

    def reduce(self, key: Any, values: Iterator[Any]) -> Iterable[Pair]:
        """Yield the pairs to store. Values come in input order, or in order of `sort_key`."""
        return ((key, value) for value in values)

    def sort_key(self, value: Any) -> Any:
        """Optional: a number, text, time or tuple of those, by which `reduce` gets its values."""

    def run(self, flow: Flow) -> Dataset | Pairs | Sequence[Dataset | Pairs]:
        """Chain the stages, and return the rows to store, or a list of such."""
        self._check_methods()
        pairs = flow.records().map(self.map)
        if not self._defines("reduce"):
            return pairs
        combine = self.combine if self._defines("combine") else None
        return pairs.reduce(
            self.reduce, combine, self.sort_key if self._defines("sort_key") else None
        )

    def count(self, counter: str, amount: int = 1) -> None:
        """Add to a counter of the report. A retried task counts once."""
        self._tally.counters[counter] += amount

    def skip(self, reason: str, rows: int = 1) -> None:
        """Report input rows as skipped rather than used."""
        self._tally.skip(reason, rows)

    def parameters(self) -> dict[str, Any]:
        names = (name for name in dir(type(self)) if name[0] != "_" and not hasattr(Job, name))
        found = {name: getattr(type(self), name) for name in names}
        return {
            name: getattr(self, name)
            for name, default in found.items()
            if not callable(default) and not hasattr(default, "__get__")
        }

    def _check_methods(self) -> None:
        """A step under a wrong name would be left out in silence, and the map's output stored."""
        own = [vars(kind) for kind in type(self).__mro__ if kind not in Job.__mro__]
        methods = {n: m for members in own for n, m in members.items() if hasattr(m, "__code__")}
        called = {name for method in methods.values() for name in names_in(method.__code__)}
        for name in sorted(methods.keys() - called - {*dir(Job), "parameters"}):
            likes = get_close_matches(name.lower(), _STEPS, 1, 0.62)
            if name[0] != "_" and likes and not self._defines(likes[0]):
                raise JobError(f"{type(self).__name__}.{name} is never called: name it {likes[0]}")
            if name.endswith(("_init", "_final")) or name == "steps":
                raise JobError(f"{type(self).__name__}.{name} is never called: use `run` for that")
        for step in ("combine", "sort_key"):
            if self._defines(step) and not self._defines("reduce"):
                raise JobError(f"{type(self).__name__} defines {step}, which needs a reduce")

    @cached_property
    def _tally(self) -> Tally:
        return Tally()

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Job, method)
