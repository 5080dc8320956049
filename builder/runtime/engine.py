import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Self

from ...store.sizes import show_size
from ..errors import BudgetError, InputError
from ..rows import memory
lazy from ..inputs.file import InputFile
lazy from .spill import Piece
lazy from .task import Output, Packed, Task, run_task


class Engine:
    """Runs tasks one by one in this process, which suits tests and debuggers."""

    keeps_files = True  # a task's output is a file on the driver's machine, as the ledger needs

    most_held = 0  # by a task of the job, if it has said so

    def __init__(self, scratch: str, budget: int) -> None:
        self.scratch = scratch
        self.budget = budget
        self.slots = 1  # how many tasks can run at once
        self._files = count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None: ...

    def run(
        self, work: Packed, tasks: Sequence[Task], resident: int
    ) -> Iterator[tuple[int, Output]]:
        """Yield each task's number and output, in any order."""
        for number, task in enumerate(tasks):
            yield number, run_task(work.pickle, task, self.new_file(), self.scratch, memory.TASK)

    def find_files(self, source: str) -> list[InputFile]:
        """Those of a URL that nightkv itself can't read."""
        raise InputError(
            f"{source} is in no bucket and not on the web. Any path that Hadoop knows can be read "
            "with --engine spark"
        )

    def fetch(self, pieces: list[Piece]) -> list[Piece]:
        """The same pieces, readable by the driver."""
        return pieces

    def fetch_files(self, names: list[str]) -> list[str]:
        """The paths on the driver of files that tasks have left for it."""
        return names

    def share(self, path: str) -> Callable[[], str]:
        """Send a file to every worker. Called there, the result gives its local path."""
        return partial(str, path)

    def release(self, pieces: list[Piece]) -> None:
        for file in {piece.file for piece in pieces}:
            with suppress(FileNotFoundError):
                os.unlink(file)

    def check_fits(self, resident: int, what: str) -> None:
        try:
            memory.tasks_at_once(self.budget, resident)
        except BudgetError:
            held = max(resident, self.most_held)
            raise memory.too_little(self.budget, held, f"{what} ({show_size(held)} held)") from None

    def new_file(self) -> str:
        return os.path.join(self.scratch, str(next(self._files)))
