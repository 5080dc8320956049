"""A build's inputs as the driver sees them, and the account of their rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...store.contents import InputInfo
from ...store.forgotten import Forgotten
from ..errors import InputError
from ..options import InputOptions
from ..tally import MALFORMED, Tally
from .columns import Selection, plain
from .files import InputFile, find_files
from .idle_options import check_columns_apply, without_effect
from .reading import COLUMNS_SEEN, COLUMNS_TAKEN, LATEST
from .survey import Split, survey

_EXAMPLES = 10


class Inputs:
    def __init__(
        self,
        sources: Mapping[str, Sequence[str]],
        options: InputOptions,
        new_file: Callable[[], str],
        sample: int | None = None,
        forgotten: Forgotten | None = None,
    ) -> None:
        """`sources` has paths, globs and URLs by input name. The main input's name is empty."""
        self.options = options
        self.forgotten = forgotten or Forgotten()
        self.leave_out_forgotten = False  # or else the keys must, when they are stored
        self.tasks_reused = 0
        self._new_file = new_file
        self._sample = sample
        self._files: dict[str, list[InputFile]] = {}
        self._options: dict[str, InputOptions] = {}
        self._tallies: dict[tuple[str, str], tuple[Split, list[Tally]]] = {}
        self._tasks = 0
        for name, listed in sources.items():
            self.add(name, listed, options)

    def add(self, name: str, sources: Sequence[str], options: InputOptions) -> None:
        found = (file for source in sources for file in find_files(source, self._new_file))
        # A file that two patterns match is still one file.
        self._files[name] = list({file.origin: file for file in found}.values())
        self._options[name] = options

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read_with(self, name: str, options: InputOptions) -> None:
        """Give one input options of its own."""
        self._options[name] = options

    def splits(
        self, name: str, selection: Selection, each: Callable[..., list[list[Split]]]
    ) -> list[Split]:
        if not self._files.get(name):
            wanted = f"an input {name!r}: give it as {name}=PATH" if name else "an unnamed input"
            raise InputError(f"the job reads {wanted}")
        files, options = self._files[name], self._options[name]
        self.leave_out_forgotten |= selection.has_subject
        surveyed = each("survey", lambda task: survey(name, task.source, options, selection), files)
        check_columns_apply(options, [splits[0].reader for splits in surveyed])
        if self._sample is None:
            return [split for splits in surveyed for split in splits]
        rows = -(-self._sample // len(files))
        return [replace(splits[0], sample=rows) for splits in surveyed[: self._sample]]

    def may_be_kept(self, split: Split) -> bool:
        """Whether the ledger may hold these rows, which could be a forgotten customer's."""
        return not self.forgotten or split.reader.selection.has_subject

    def account(self, splits: list[Split], tallies: list[Tally]) -> None:
        """Take a stage's tallies. An input that is read twice is counted once."""
        self._tasks += len(splits)
        by_file: dict[tuple[str, str], tuple[Split, list[Tally]]] = {}
        for split, tally in zip(splits, tallies, strict=True):
            by_file.setdefault((split.input, split.place), (split, []))[1].append(tally)
        self._tallies |= by_file
        self._check_columns(splits[0], tallies)
        for split, of_file in by_file.values():
            _check_one_choice(split, of_file)
            info, limit = _info(split, of_file), split.reader.options.max_malformed
            if (bad := info.skipped.get(MALFORMED, 0)) > limit * info.rows:
                raise InputError(
                    f"{bad:,} of the {info.rows:,} rows of {info.path} are malformed, and "
                    f"--max-malformed is {100 * limit:g}%:\n  "
                    + "\n  ".join(_examples(split, of_file)[:5])
                )

    def infos(self) -> list[InputInfo]:
        for split, _ in self._tallies.values():
            split.reader.file.check_unchanged()
        if unread := self._files.keys() - {name for name, _ in self._tallies}:
            raise InputError(f"the job never reads the input {min(unread) or 'without a name'}")
        return [_info(split, tallies) for split, tallies in self._tallies.values()]

    def columns_of(self, name: str) -> dict[str, Any]:
        """The names that were taken for each role, and the roles that no option named."""
        columns, guessed = defaultdict[str, dict[str, None]](dict), dict[str, None]()
        for split, tallies in self._tallies.values():
            if split.input == name:
                guessed |= {c.role: None for c in split.reader.selection.columns if not c.name}
                for role, taken in (p for t in tallies for p in t.notes.get(COLUMNS_TAKEN, ())):
                    columns[role][taken] = None
        return {"columns": {r: list(names) for r, names in columns.items()}, "guessed": [*guessed]}

    def report(self) -> dict[str, Any]:
        taken = defaultdict(list)
        for split, tallies in self._tallies.values():
            for tally in tallies:
                for role, name in tally.notes.get(COLUMNS_TAKEN, ()):
                    if not name.startswith("__"):
                        prefix = "" if role.startswith(split.input) else f"{split.input} "
                        taken[prefix + role].append(name)
        examples = [line for entry in self._tallies.values() for line in _examples(*entry)]
        idle = without_effect(self.options, [split.reader for split, _ in self._tallies.values()])
        return {
            "without effect": idle,
            "columns": {role: list(dict.fromkeys(names)) for role, names in taken.items()},
            "malformed": examples[:_EXAMPLES],
            "read_tasks": self._tasks,
            "read_tasks_reused": self.tasks_reused,
        }

    def _check_columns(self, split: Split, tallies: list[Tally]) -> None:
        """A JSON field may be missing from a line or a file, but not from all of them."""
        taken = {role for tally in tallies for role, _ in tally.notes.get(COLUMNS_TAKEN, ())}
        seen = dict.fromkeys(
            name for tally in tallies for name in tally.notes.get(COLUMNS_SEEN, ())
        )
        if seen and (column := split.reader.selection.lacking(taken)):
            raise InputError(f"{split.place}: {column.missing(seen, split.reader.advice)}")


def _check_one_choice(split: Split, tallies: list[Tally]) -> None:
    """A JSON file's fields are found chunk by chunk. Each chunk must find the same."""
    chosen: dict[str, str] = {}
    for role, name in (pair for tally in tallies for pair in tally.notes.get(COLUMNS_TAKEN, ())):
        if plain(first := chosen.setdefault(role, name)) != plain(name):
            raise InputError(
                f"{split.place}: {first!r} and {name!r} could each be the {role} column: "
                f"choose with --{role}"
            )


def _info(split: Split, tallies: list[Tally]) -> InputInfo:
    file, rows = split.reader.file, sum(tally.rows for tally in tallies)
    skipped = sum((tally.skipped for tally in tallies), Counter[str]())
    latest = max((t.notes[LATEST] for t in tallies if LATEST in t.notes), default=None)
    return InputInfo(
        file.origin, file.size, split.checksum, rows, dict(skipped), split.input, latest
    )


def _examples(split: Split, tallies: Iterable[Tally]) -> list[str]:
    faults = (example for tally in tallies for example in tally.malformed)
    return [f"{split.place}, line {line}: {fault}" for line, fault in faults]
