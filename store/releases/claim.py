"""A process's claim on a version's folder, to write it or to delete it."""

import os
from contextlib import suppress
from dataclasses import dataclass

from .. import clock

# A process on another machine can't be asked whether it lives, so it gets this long.
PRESUMED_DEAD_AFTER = clock.duration("48h")


@dataclass(frozen=True)
class Claim:
    record: int  # the one that made the claim
    time: str
    machine: str
    pid: int
    finished: bool  # whether the folder held a finished version

    @classmethod
    def new(cls, record: int, *, finished: bool = False) -> "Claim":
        return cls(record, clock.stamp(), _machine(), os.getpid(), finished)

    @property
    def is_dead(self) -> bool:
        if self.machine != _machine():
            return clock.age(self.time) > PRESUMED_DEAD_AFTER
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        return False


def _machine() -> str:
    """Names the space in which a process ID means something. Containers may share a host name."""
    name = os.uname().nodename
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        name += f"/{boot.read(8)}/{os.stat('/proc/self/ns/pid').st_ino}"
    return name
