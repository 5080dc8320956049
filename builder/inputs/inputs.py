"""A build's inputs as the driver sees them, and the account of their rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, Protocol

import polars as pl

from ...store.erasure.forgotten import Forgotten
from ...store.version.contents import MALFORMED, InputInfo
from ..errors import InputError
from ..options import InputOptions
from ..rows.tally import Tally
from .accounts import Account
from .choice import choose
from .columns import Column
from .file import InputFile, naming
from .files import Elsewhere, check_no_twins, find_files
from .formats import ending_of, wants_columns
from .formats.logs import AccessLog
from .formats.reader import FileReader
from .not_rows import side_files
from .survey import Portion, Split, Surveyed, bundles_of, survey
from .times import PLAUSIBLE

_EXAMPLES = 10
_FILES_A_TASK, _BYTES_A_TASK = 1_000, 16 << 20
_TELLING_ROWS = 10  # fewer may well all lack a value
_OPTIONS = ("separator", "quotes", "escapes", "columns", "encoding", "unnest", "item_pattern")
_OPTIONS_OF_KINDS = {
    "time_format": {"time"},
    "date_order": {"time"},
    "decimal_mark": {"number", "id"},
}


class Each(Protocol):
    def __call__(
        self, name: str, function: Callable[[Any], Any], sources: list[Any], /
    ) -> list[Any]:
        """Run `function` on each source in a task of its own."""


@dataclass
class _Input:
    files: list[InputFile]
    options: InputOptions
    is_unpacked: bool = False
    columns: Sequence[Column] = ()
    portions: list[Portion] = field(default_factory=list)
    accounts: dict[int, Account] | None = None  # by the `id` of the file


class Inputs:
    def __init__(
        self,
        sources: Mapping[str, Sequence[str]],
        options: InputOptions,
        new_file: Callable[[], str],
        elsewhere: Elsewhere,
        sample: int | None = None,
        forgotten: Forgotten | None = None,
    ) -> None:
        """`sources` has paths, globs and URLs by input name. The main input's name is empty."""
        self.options, self.forgotten = options, forgotten or Forgotten()
        self.hints: list[str] = []
        self.passed_over: list[str] = []
        self._sample = sample
        self._find = partial(find_files, new_file=new_file, elsewhere=elsewhere)
        self._inputs: dict[str, _Input] = {}
        self.names = self._inputs.keys()
        self._known: dict[int, float] = {}  # by the `id` of the file
        self._parts = self._parts_reused = 0
        for name, listed in sources.items():
            self.add(name, listed, options)

    def add(self, name: str, sources: Sequence[str], options: InputOptions) -> None:
        found = (f for source in dict.fromkeys(sources) for f in self._find(source))
        # A file that two patterns match is still one file.
        self._inputs[name] = _Input(list({(f.path, f.part): f for f in found}.values()), options)

    def __contains__(self, name: str) -> bool:
        return name in self._inputs

    def read_with(self, name: str, options: InputOptions) -> None:
        """Give one input options of its own, which messages call `--NAME-encoding` and so on."""
        self._inputs[name].options = replace(options, own_input=name)

    def has(self, name: str, role: str) -> bool:
        """Whether a column was found for the role, when the input was last read."""
        return any(role in portion.picks for portion in self._inputs[name].portions)

    @property
    def leave_out_forgotten(self) -> bool:
        """Or else the keys must, when they are stored."""
        return any(c.is_subject for given in self._inputs.values() for c in given.columns)

    def may_be_kept(self, split: Split) -> bool:
        """Whether the ledger may hold these rows, which could be a forgotten customer's."""
        columns = self._inputs[split.input].columns
        return not self.forgotten or any(column.is_subject for column in columns)

    def checksums(self, each: Each) -> list[tuple[str, str]]:
        """Each file's input name and checksum, before anything else can go wrong with it."""
        for given in self._inputs.values():
            _unpack(given, each)
        inputs = self._inputs.items()
        return [(name, file.checksum) for name, given in inputs for file in given.files]

    def splits(self, name: str, columns: Sequence[Column] | None, each: Each) -> list[Split]:
        """`columns` is empty for whole rows as frames, and None for records."""
        if not (given := self._inputs.get(name)) or not given.files:
            wanted = f"an input {name!r}: give it as {name}=PATH" if name else "an unnamed input"
            raise InputError(f"the job reads {wanted}")
        by_bundle = self._surveyed(given, columns, each)
        choice = choose(columns or (), [found for bundle in by_bundle for found in bundle])
        self.hints += [hint for hint in choice.hints if hint not in self.hints]
        picks, splits = iter(choice.picks), []
        for bundle in by_bundle:
            portions = [
                Portion(found.reader, part, picked)
                for found, picked in zip(bundle, picks, strict=False)
                for part in found.reader.parts[: None if self._sample is None else 1]
            ]
            splits += (
                [Split(name, portions)] if len(bundle) > 1 else [Split(name, [p]) for p in portions]
            )
        given.columns, given.portions = (
            columns or (),
            [p for split in splits for p in split.portions],
        )
        if given.options.columns and not any("columns" in p.reader.takes for p in given.portions):
            # Taken for a choice of columns, it would let through those that were meant to stay out.
            raise InputError(
                f"{given.options.flag('columns')} names the columns of a CSV file without a "
                f"header, and {given.files[0].origin} has its own names. It does not choose "
                "among them"
            )
        if self._sample is None:
            return splits
        return [
            replace(split, sample=-(-self._sample // len(splits)))
            for split in splits[: self._sample]
        ]

    def account(
        self, splits: list[Split], tallies: list[Tally], reused: list[int]
    ) -> dict[str, int]:
        """Take a stage's tallies. Return the rows that the job skipped in no known file.

        An input that is read twice is counted once.
        """
        given, unplaced = self._inputs[splits[0].input], Counter[str]()
        given.accounts = accounts = defaultdict[int, Account](Account)
        for split, tally in zip(splits, tallies, strict=True):
            files = split.files
            for file, account in zip(files, tally.accounts, strict=False):
                if id(file) in accounts:
                    accounts[id(file)].add(account)
                else:
                    accounts[id(file)] = account
            if len(files) == 1:
                accounts[id(files[0])].add(Account(-tally.skipped.total(), dict(tally.skipped)))
            else:
                unplaced.update(tally.skipped)
        self._parts += sum(len(split.files) for split in splits)
        self._parts_reused += sum(len(splits[number].files) for number in reused)
        for file, account in self._accounted(given):
            check_malformed(file.origin, account, given.options.max_malformed)
        for column in (column for column in given.columns if column.if_absent):
            _check_held_everywhere(column, given)
        return unplaced

    def infos(self) -> list[InputInfo]:
        infos = []
        for name, given in self._inputs.items():
            if given.accounts is None:
                raise InputError(f"the job never reads the input {name or 'without a name'}")
            for file, account in self._accounted(given):
                file.check_unchanged()
                rows = account.used + sum(account.skipped.values())
                facts = file.size, file.checksum, rows, account.skipped, name, account.latest
                known = self._known.get(id(file))
                infos.append(InputInfo(file.origin, *facts, file.table, file.telling_depth, known))
        return infos

    def note_known(self, name: str, known: pl.Series) -> None:
        """Record how much of each file's sampled column is among these."""
        accounts = self._inputs[name].accounts or {}
        files = [file for file, account in accounts.items() for _ in account.sample]
        values = pl.Series(
            [v for account in accounts.values() for v in account.sample], dtype=pl.String
        )
        found = pl.DataFrame({"file": files, "share": values.is_in(known.implode())})
        self._known |= dict(found.group_by("file").agg(pl.mean("share").round(3)).rows())

    def facts_of(self, name: str) -> dict[str, Any]:
        """The names taken for each role, the roles that no option named, and tables' versions."""
        given, columns = self._inputs.get(name), defaultdict[str, dict[str, None]](dict)
        if given is None:
            return {}
        for portion in given.portions:
            for role, pick in portion.picks.items():
                columns[role][str(pick)] = None
        return {
            "columns": {role: list(names) for role, names in columns.items()},
            "guessed": [column.role for column in given.columns if not column.name],
            "tables": list(dict.fromkeys(file.table for file in given.files if file.table)),
        }

    def report(self) -> dict[str, Any]:
        columns = {
            role if role.startswith(name) else f"{name} {role}": names
            for name in self._inputs
            for role, names in self.facts_of(name)["columns"].items()
        }
        faults = (
            line
            for given in self._inputs.values()
            for file, account in self._accounted(given)
            for line in _examples(file.origin, account)
        )
        readers = [p.reader for given in self._inputs.values() for p in given.portions]
        if any(isinstance(reader, AccessLog) and reader.takes_pages for reader in readers):
            self.hints.append(
                "each page counts as an item: say which are items with --item-pattern"
            )
        return {
            "without effect": self._without_effect(readers),
            "columns": columns,
            "passed over": _some(self.passed_over),
            "hints": list(dict.fromkeys(self.hints)),
            "malformed": list(islice(faults, _EXAMPLES)),
            "read_tasks": self._parts,
            "read_tasks_reused": self._parts_reused,
        }

    def _surveyed(
        self, given: _Input, columns: Sequence[Column] | None, each: Each
    ) -> list[list[Surveyed]]:
        _unpack(given, each)
        if wants_columns(columns) or any(map(ending_of, given.files)):
            self._pass_over_side_files(given, columns or ())
        bundles = list(bundles_of(given.files))
        by_bundle = each("survey", partial(survey, options=given.options, columns=columns), bundles)
        files = iter(given.files)
        for found in (found for bundle in by_bundle for found in bundle):
            found.reader.files = list(islice(files, found.files))
        return by_bundle

    def _pass_over_side_files(self, given: _Input, columns: Sequence[Column]) -> None:
        kinds = side_files([(file.name, file.start) for file in given.files], columns)
        found = [(file, kind) for file, kind in zip(given.files, kinds, strict=True) if kind]
        if given.options.format == "lines" or (all(kinds) and given.options.format):
            return
        if all(kinds):
            file, kind = found[0]
            advice = "" if given.options.own_input else ". If it has rows, give its --format"
            raise InputError(f"{file.origin} is {kind}, and no file of rows{advice}")
        given.files = [file for file, kind in zip(given.files, kinds, strict=True) if not kind]
        self.passed_over += [f"{file.origin} is {kind}" for file, kind in found]

    def _accounted(self, given: _Input) -> Iterator[tuple[InputFile, Account]]:
        accounts = given.accounts or {}
        return ((file, accounts[id(file)]) for file in given.files if id(file) in accounts)

    def _without_effect(self, readers: list[FileReader]) -> list[str]:
        kinds = {column.kind for given in self._inputs.values() for column in given.columns}
        used = {name for reader in readers for name in reader.takes}
        used |= {name for name, wanted in _OPTIONS_OF_KINDS.items() if wanted & kinds}
        if any(reader.paths for reader in readers) and not any(
            self.options.unnest in reader.paths for reader in readers
        ):
            used.discard("unnest")
        idle = (
            n for n in (*_OPTIONS, *_OPTIONS_OF_KINDS) if getattr(self.options, n) and n not in used
        )
        return [f"--{name.replace('_', '-')}" for name in idle]


def _unpack(given: _Input, each: Each) -> None:
    if not given.is_unpacked:
        unpacked = each("checksum", _unpacked, list(_in_batches(given.files)))
        given.files, given.is_unpacked = [file for files in unpacked for file in files], True
        check_no_twins(given.files)


def _in_batches(files: list[InputFile]) -> Iterator[list[InputFile]]:
    start = size = 0
    for end, file in enumerate(files, 1):
        size += file.size
        if size >= _BYTES_A_TASK or end - start == _FILES_A_TASK or end == len(files):
            yield files[start:end]
            start, size = end, 0


def _unpacked(files: list[InputFile]) -> list[InputFile]:
    unpacked = []
    for file in files:
        with naming(file):
            unpacked += file.unpacked()
    return unpacked


def check_malformed(origin: str, account: Account, limit: float) -> None:
    bad = account.skipped.get(MALFORMED, 0)
    if bad and bad > limit * (rows := account.used + sum(account.skipped.values())):
        raise InputError(
            f"{bad:,} of the {rows:,} rows of {origin} are malformed, and "
            f"--max-malformed is {100 * limit:g}%:"
            + "".join(f"\n  {e}" for e in _examples(origin, account))
        )


def _check_held_everywhere(column: Column, given: _Input) -> None:
    """A file without the column that the others have would be read in another sense."""
    role, accounts = column.role, given.accounts or {}
    if not any(role in account.filled for account in accounts.values()):
        return
    is_guessed_time = column.kind == "time" and not (column.name or given.options.time_format)
    for reader, _, picks in given.portions:
        for file in reader.files:
            account = accounts.get(id(file), Account())
            is_dated = not is_guessed_time or (account.latest or 0) >= PLAUSIBLE[0]
            if not (role in account.filled and is_dated) and account.used >= (
                _TELLING_ROWS if role in picks else 1
            ):
                raise InputError(
                    f"{file.origin} has no usable {role} in any of its {account.used:,} rows, and "
                    f"other files do. Mend it, or put it in a folder named {role}=VALUE, or say "
                    f"--{role} none"
                )


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _EXAMPLES
    return [*lines[:_EXAMPLES], f"and {more:,} more"] if more > 1 else lines


def _examples(origin: str, account: Account) -> list[str]:
    return [f"{origin}, line {line}: {fault}" for line, fault in account.malformed]
