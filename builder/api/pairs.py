"""Record-at-a-time MapReduce, as an adapter over datasets: pairs travel as frames."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import wraps
from inspect import isgeneratorfunction, unwrap
from pickle import loads
from typing import Any

from ..errors import JobError, brief
from ..rows.batches import PAIR_OVERHEAD, Frames
from ..rows.memory import CHUNK
from ..runtime.runner import Plan
from ..runtime.sorting import in_order
from ..runtime.task import TaskContext
from .dataset import Dataset
from .pair_frames import KEY, Pair, as_frames, decode_key, decoded, encode_key, groups_of, pickled
from .sort_keys import order_among

__all__ = ["Pair", "Pairs", "Records"]
type Reducer = Callable[[Any, Iterator[Any]], Iterable[Pair]]


class Records:
    """Rows as dicts, each with its line number if that is known."""

    def __init__(self, plan: Plan, produce: Callable[[TaskContext], Iterable[Pair]]) -> None:
        self.plan = plan
        self.produce = produce

    def map(self, function: Callable[[Any], Iterable[Pair]]) -> Pairs:
        produce, function = self.produce, _giving_pairs(function)

        def mapped(context: TaskContext) -> Iterator[Pair]:
            def note(line: int | None, record: Any) -> str:
                locate = context.tally.locate
                where = f" at {locate(line)}" if line is not None and locate else ""
                return f"The record{where}: {brief(record)}"

            return _outputs(function, produce(context), note, takes_both=False)

        return Pairs(self.plan, mapped)


class Pairs:
    """Lazy (key, value) pairs. A key is a str, bytes, a number, None or a tuple of those."""

    def __init__(self, plan: Plan, produce: Callable[[TaskContext], Iterable[Pair]]) -> None:
        self.plan = plan
        self.produce = produce

    def map(self, function: Callable[[Any, Any], Iterable[Pair]]) -> Pairs:
        produce, function = self.produce, _giving_pairs(function)
        numbered = Records(self.plan, lambda context: ((None, pair) for pair in produce(context)))
        return numbered.map(wraps(function)(lambda pair: function(*pair)))

    def reduce(
        self,
        function: Reducer,
        combine: Reducer | None = None,
        sort_key: Callable[[Any], Any] | None = None,
    ) -> Pairs:
        """Call `function(key, values)` once a key. Values stream in, in order of `sort_key`."""
        function, combine = _giving_pairs(function), combine and _giving_pairs(combine)
        shuffled = self._encoded(combine, sort_key).partition(KEY)
        order = [KEY, *order_among(shuffled.exchange.schema.columns)]
        frames = shuffled.produce

        def reduced(context: TaskContext) -> Iterator[Pair]:
            return _reduced(function, groups_of(in_order(frames(context), order, context.scratch)))

        return Pairs(shuffled.plan, reduced)

    def named(self, name: str) -> Pairs:
        return Pairs(replace(self.plan, name=name), self.produce)

    def concat(self, other: Pairs) -> Pairs:
        """These pairs, then the other's."""
        return _pairs_of(self._encoded().concat(other._encoded()))

    def keep(self) -> Pairs:
        """Run the stage, and keep its pairs for several uses."""
        return _pairs_of(self._encoded().keep())

    def collect(self) -> list[Pair]:
        return list(decoded([self._encoded().collect()]))

    def _encoded(
        self, combine: Reducer | None = None, sort_key: Callable[[Any], Any] | None = None
    ) -> Dataset:
        produce = self.produce

        def frames(context: TaskContext) -> Frames:
            pairs = _combined(produce(context), combine) if combine else produce(context)
            return as_frames(pairs, sort_key)

        return Dataset(self.plan, frames)


def _pairs_of(encoded: Dataset) -> Pairs:
    frames = encoded.produce
    return Pairs(encoded.plan, lambda context: decoded(frames(context)))


def _giving_pairs(function: Callable[..., Iterable[Pair]]) -> Callable[..., Iterable[Pair]]:
    """A pair that is returned, not yielded, would be taken apart as if it were several."""
    if isgeneratorfunction(function):
        return function

    @wraps(function)
    def checked(*arguments: Any) -> Iterable[Pair]:
        pairs: Any = function(*arguments)
        is_one = type(pairs) is tuple and not all(isinstance(pair, tuple | list) for pair in pairs)
        if is_one or not isinstance(pairs, Iterable | None):
            raise _not_yielded(function)
        return pairs  # type: ignore[return-value]

    return checked


def _not_yielded(function: Callable[..., Any]) -> JobError:
    code = getattr(unwrap(function), "__code__", None)
    name = f"{code.co_qualname} ({code.co_filename}, line {code.co_firstlineno})" if code else "it"
    return JobError(f"{name} returns what it should yield: write `yield key, value`")


def _outputs(
    function: Callable[..., Any],
    inputs: Iterable[Pair],
    note: Callable[[Any, Any], str],
    takes_both: bool,
) -> Iterator[Pair]:
    """The pairs that `function` gives for each input, or for its second half.

    An error gets a `note` of the input that was to blame.
    """
    first = second = None

    def given() -> Iterator[Any]:
        nonlocal first, second
        for first, second in inputs:
            try:
                pairs = function(first, second) if takes_both else function(second)
                returned = yield from pairs or ()
                if type(returned) is tuple:  # from a generator, it would be lost
                    raise _not_yielded(function)
            except Exception as error:
                error.add_note(note(first, second))
                raise

    for pair in given():
        if type(pair) is tuple and len(pair) == 2:
            yield pair
        elif isinstance(pair, tuple | list) and len(pair) == 2:
            yield pair[0], pair[1]
        else:
            advice = "write `yield key, value`"
            fault = JobError(f"the job gave {brief(pair)}, which is no pair: {advice}")
            fault.add_note(note(first, second))
            raise fault


def _reduced(function: Reducer, groups: Iterable[Pair]) -> Iterator[Pair]:
    return _outputs(function, groups, lambda key, _: f"The key: {brief(key)}", takes_both=True)


def _combined(pairs: Iterable[Pair], combine: Reducer) -> Iterator[Pair]:
    pairs = iter(pairs)
    limit = size = 3 * CHUNK
    while size >= limit:
        groups, size = defaultdict(list), 0
        for key, value in pairs:
            if type(value) not in (int, float):
                # A copy, because the mapper may change its object after yielding it.
                data = pickled(value)
                value = loads(data)
                size += 4 * len(data)
            groups[key if type(key) is str else encode_key(key)].append(value)
            if (size := size + PAIR_OVERHEAD) >= limit:
                break
        keys = (key if isinstance(key, str) else decode_key(key) for key in groups)
        yield from _reduced(combine, zip(keys, map(iter, groups.values()), strict=True))
