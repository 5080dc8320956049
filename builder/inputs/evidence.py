"""Which of a file's columns could play each role, and how well their content fits it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from ...store.version.contents import plain
from ..errors import InputError
from ..rows.batches import stacked
from ..rows.values import as_text
from .accounts import Accounts
from .columns import LINE, Column, Kind, Names, Pick
from .converting import Converter
from .formats.reader import FileReader
from .nulls import is_given
from .times import PLAUSIBLE, AmbiguousTimesError, check_unambiguous
from .wrappers import unwrapped_column

BY_CONTENT = 100  # the rank of a column that nothing but its content speaks for
_MOST_LOOKED_AT = 200
_CLOCK = r"(?i)^\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M| ?[-+]\d\d:?\d\d|Z)?\s*$"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d{4} \d\d?:\d\d|\d{8}T\d{6}"
_OF_TIME = re.compile(r"(?i)time|date|when|(^|[\W_])(ts|at|on)$")
_OF_ANOTHER_TIME = re.compile(r"(?i)birth|dob|sign|regist|join|since|releas|publish|expir|launch")


@dataclass(frozen=True)
class Candidate:
    pick: Pick
    rank: float
    rows: int = 0  # of the sample
    filled: int = 0
    fitting: int = 0  # a plausible time, or a known value
    read: int = 0  # a time, whether plausible or not


def candidates_of(reader: FileReader, columns: Sequence[Column]) -> dict[str, list[Candidate]]:
    """By role. Where names alone leave the choice open, a sample of the rows is weighed too."""
    columns = [column for column in columns if column.kind != "rest"]
    reader.find_more_paths(_likelier_names(columns, _by_name(reader, columns)))
    found = _by_name(reader, columns)
    undecided = [c for c in columns if _needs_a_look(c, found[c.role], reader)]
    sample = _sample_for(reader, undecided, found)
    if sample.is_empty():
        return found

    taken = {name for each in found.values() for candidate in each for name in candidate.pick.names}
    for column in undecided:
        weighed = [_weighed(reader, sample, column, each) for each in found[column.role]]
        if not column.name and not any(2 * each.fitting > each.filled for each in weighed):
            others = _by_content(sample.drop(LINE, *taken, strict=False), column)
            weighed += [_weighed(reader, sample, column, each) for each in others]
        found[column.role] = weighed
    return found


def _likelier_names(columns: list[Column], found: dict[str, list[Candidate]]) -> Iterator[str]:
    """Those that would beat each role's best, if rows further down had them."""
    for column in columns:
        ranks = [int(each.rank) for each in found[column.role]]
        for group in column.groups[: min(ranks, default=None)]:
            for name in group:
                yield from {name, *name.split(",")}


def _sample_for(
    reader: FileReader, columns: list[Column], found: dict[str, list[Candidate]]
) -> pl.DataFrame:
    names = [name for c in columns for each in found[c.role] for name in each.pick.sources]
    if any(not c.name and (c.kind == "time" or c.known) for c in columns):
        names += _scalars(reader)[:_MOST_LOOKED_AT]
    if not names:
        return pl.DataFrame()
    sample = _sample(reader, names, whole=False)
    # The first rows may be a stretch of visitors, or of orders.
    ids = [each.pick.names[0] for c in columns if c.kind == "id" for each in found[c.role]]
    if len(sample) > 100 and any(2 * is_given(sample[name]).sum() < len(sample) for name in ids):
        return _sample(reader, names, whole=True)
    return sample


def _by_name(reader: FileReader, columns: Sequence[Column]) -> dict[str, list[Candidate]]:
    unnest, constants = reader.options.unnest, reader.constant_names()
    everything = Names([*reader.paths, *constants], unnest)
    found = {c.role: list(everything.candidates(c)) for c in columns if c.name}
    # A column that was named for one role is not guessed for another.
    named = {name for picks in found.values() for _, pick in picks for name in pick.names}
    own, folders = (
        Names((n for n in names if n not in named), unnest)
        for names in (_scalars(reader), constants)
    )
    for column in (column for column in columns if not column.name):
        in_folders = ((rank + 0.5, pick) for rank, pick in folders.candidates(column))
        found[column.role] = [*own.candidates(column), *in_folders]  # type: ignore[list-item]
    return {role: [Candidate(pick, rank) for rank, pick in picks] for role, picks in found.items()}


def _scalars(reader: FileReader) -> list[str]:
    return [name for name in reader.paths if name not in reader.containers]


def _needs_a_look(column: Column, candidates: list[Candidate], reader: FileReader) -> bool:
    if column.kind in ("time", "number", "any"):  # so that what settles them is found only once
        return column.kind == "time" or len(reader.parts) > 1 or len(candidates) > 1
    if column.kind == "key":
        return False
    is_sure = len(candidates) == 1 and not column.is_weak(candidates[0].rank)
    return not column.name and (bool(column.known) or not is_sure)


def _sample(reader: FileReader, names: list[str], *, whole: bool) -> pl.DataFrame:
    own: dict[str, Kind] = {name: "text" for name in names if name in reader.paths}
    accounts = Accounts(len(reader.files))
    if whole:
        frames = (f for part in reader.parts for f in reader.select(part, accounts, own))
        rows = stacked(_spread(frame) for frame in frames)
    else:
        rows = reader.sample(own)
    rows = pl.DataFrame({column.name: unwrapped_column(column) for column in rows})
    return rows.with_columns(**reader.constants(rows[LINE], accounts)) if len(rows) else rows


def _spread(frame: pl.DataFrame) -> pl.DataFrame:
    """A few rows of a frame, among them the first with a value in each column."""
    firsts = [row for column in frame for row in is_given(column).arg_true().head(1)]
    return frame[sorted({*firsts, *range(0, len(frame), 1 + len(frame) // 200)})]


def _by_content(sample: pl.DataFrame, column: Column) -> Iterator[Candidate]:
    if column.kind != "time" and not column.known:
        return
    for source in sample:
        outer = source.name.rpartition(".")[0]
        if outer and outer in sample.columns:  # what a wrapper holds
            continue
        if source.dtype == pl.Binary or not len(texts := as_text(source.filter(is_given(source)))):
            continue
        if column.known:
            is_state = "stat" in plain(source.name)  # an order that is `paid` is no event
            is_like = (
                not is_state
                and texts.n_unique() < 30
                and _known(texts, column) >= 0.9 * len(sample)
            )
        else:
            is_dated = re.search(_DATE, texts[0]) or _OF_TIME.search(source.name)
            is_like = (
                bool(is_dated)
                and len(texts) >= 0.9 * len(sample)
                and not _OF_ANOTHER_TIME.search(source.name)
            )
        if is_like:
            yield Candidate(Pick((source.name,)), BY_CONTENT)


def _weighed(
    reader: FileReader, sample: pl.DataFrame, column: Column, candidate: Candidate
) -> Candidate:
    pick, converter = candidate.pick, Converter(reader, Accounts(len(reader.files)))
    if column.kind == "any":
        sample = reader.sample(dict.fromkeys(pick.names, "any"))
    sources = [sample[name] for name in pick.names]
    given = pl.select(
        pl.any_horizontal(s.is_not_null() if s.dtype == pl.Binary else is_given(s) for s in sources)
    ).to_series()
    filled = fitting = read = int(given.sum())
    try:
        if column.kind == "time":
            check_unambiguous(sample[pick.names[0]], reader.options)
        values = converter.values(sample, column, pick) if column.kind != "id" else given
        if column.kind == "time":
            fitting, read = int(values.is_between(*PLAUSIBLE).sum()), values.count()
            fitting = read if reader.options.time_format else fitting
            if not column.name and (values % 86_400 == 0).all():
                pick = pick._replace(clock=_clock_beside(pick.names[0], sample))
        elif column.known:
            fitting = _known(values.drop_nulls(), column)
    except AmbiguousTimesError:
        if column.name or _OF_TIME.search(pick.names[0]):
            raise
    except InputError:
        pass  # it is raised when the column is read, if it is chosen
    return replace(
        candidate, pick=pick, rows=len(sample), filled=filled, fitting=fitting, read=read
    )


def _known(texts: pl.Series, column: Column) -> int:
    return sum(
        count for text, count in texts.value_counts(name=LINE).rows() if plain(text) in column.known
    )


def _clock_beside(date: str, sample: pl.DataFrame) -> str | None:
    """The column with the time of day that goes with a date: `order_time` for `order_date`."""
    stem = re.sub("date|day|dt", "", plain(date))
    for source in sample.select(pl.col(pl.String, pl.Time)):
        is_partner = re.sub("timeofday|time|hour|clock|tm", "", plain(source.name)) in ("", stem)
        texts = as_text(source.filter(is_given(source)))
        if is_partner and len(texts) and texts.str.contains(_CLOCK).mean() > 0.9:  # type: ignore[operator]
            return source.name
    return None
