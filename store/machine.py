"""The cores and memory that this process may use, which in a container are not the host's."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MEMORY = Path("/proc/meminfo")


def available_cores() -> int:
    cores = os.process_cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def available_memory(wanted: int) -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([wanted, *(limit for (limit,) in limits)])


def page_cache_limit() -> int:
    """About the bytes of files that memory could hold, those that it holds now included."""
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", _MEMORY.read_text()):
            return available_memory(int(found[1]) << 10)
    return available_memory(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Those that this process's cgroup and all above it set. Version 2 names no controller."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                for group in (own := Path(path.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # `max` is no limit, and neither is -1
                        texts = ((_CGROUPS / controller / group / f).read_text() for f in files)
                        numbers = list(map(int, " ".join(texts).split()))
                        if min(numbers) > 0:
                            yield numbers
