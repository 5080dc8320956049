"""How `--memory` is shared out.

Batch sizes are constants, so a task needs a known amount and gives the same result under any
budget. The budget only decides how many tasks run at once.
"""

from ...store.sizes import show_size
from ..errors import BudgetError

MIB = 1 << 20
DRIVER = 128 * MIB
TASK = 320 * MIB  # a worker's libraries, and the working space of one task

CHUNK = 8 * MIB  # of input text, parsed at once
SHUFFLE_BUFFER = 24 * MIB  # of a task's output, split among the partitions at once
PARTITION = 24 * MIB  # what a reducing task gets, keys permitting
SORT_RUN = 40 * MIB  # sorted in memory; more is spilled


def tasks_at_once(budget: int, resident: int = 0, what: str = "a build") -> int:
    """How many tasks fit, if each also holds `resident` bytes, as does the driver."""
    tasks = (budget - DRIVER - resident) // (TASK + resident)
    if tasks < 1:
        raise too_little(budget, resident, what)
    return tasks


def too_little(budget: int, resident: int, what: str) -> BudgetError:
    needed = DRIVER + TASK + 2 * resident
    return BudgetError(
        f"{what} needs --memory {-(-needed // 10**6)}MB or more, and has {show_size(budget)} "
        "from that option or from its container"
    )
