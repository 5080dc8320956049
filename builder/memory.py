"""How `--memory` is shared out.

Batch sizes are constants, so a task needs a known amount and gives the same result under any
budget. The budget only decides how many tasks run at once.
"""

import re

from .errors import BudgetError

MIB = 1 << 20
DRIVER = 128 * MIB
TASK = 320 * MIB  # a worker's libraries, and the working space of one task

CHUNK = 8 * MIB  # of input text, parsed at once
SHUFFLE_BUFFER = 24 * MIB  # of a task's output, split among the partitions at once
PARTITION = 12 * MIB  # what a reducing task gets, keys permitting
SORT_RUN = 32 * MIB  # sorted in memory; more is spilled


def parse_size(size: str | int) -> int:
    """The bytes in `2GB` or `512MiB`. As for disks, GB is 10^9 and GiB is 2^30."""
    if isinstance(size, int):
        return size
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B?", size.strip().upper())
    if not match:
        raise ValueError(f"{size!r} is not a size: write a number and a unit, as in 2GB or 800MB")
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** ("KMGT".index(match[2]) + 1))


def show_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


def tasks_at_once(budget: int, resident: int = 0, what: str = "a build") -> int:
    """How many tasks fit, if each also holds `resident` bytes, as does the driver."""
    tasks = (budget - DRIVER - resident) // (TASK + resident)
    if tasks < 1:
        needed = DRIVER + TASK + 2 * resident
        raise BudgetError(
            f"{what} needs --memory {-(-needed // 10**6)}MB or more, and it is {show_size(budget)}"
        )
    return tasks
