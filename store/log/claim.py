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
    started: str = ""  # when the process did, as its ID may be given to another
    is_forgetting: bool = False
    forgotten: int = 0  # the list of forgotten IDs that held when it was made

    @classmethod
    def new(cls, record: int, forgotten: int, finished: bool, is_forgetting: bool) -> Claim:
        pid = os.getpid()
        return cls(
            record,
            clock.stamp(),
            _machine(),
            pid,
            finished,
            _start_of(pid),
            is_forgetting,
            forgotten,
        )

    @property
    def is_running(self) -> bool:
        """Whether another process is known to be at work. Only that one may end the claim."""
        return self.machine == _machine() and self.pid != os.getpid() and not self.is_dead

    @property
    def is_dead(self) -> bool:
        is_old = clock.age(self.time) > PRESUMED_DEAD_AFTER
        if self.machine != _machine():
            return is_old
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        started = _start_of(self.pid)
        return started != self.started if started and self.started else is_old


def _start_of(pid: int) -> str:
    """In ticks since the boot; empty where the system does not tell."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        state, *facts = status.read().rpartition(b")")[2].split()
        return "ended" if state == b"Z" else facts[18].decode()
    return ""


def _machine() -> str:
    """Names the space in which a process ID means something. Containers may share a host name."""
    name = os.uname().nodename
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        name += f"/{boot.read(8)}/{os.stat('/proc/self/ns/pid').st_ino}"
    return name
