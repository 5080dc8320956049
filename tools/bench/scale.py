"""Ten times the events, under the default memory budget."""

import subprocess
import time

from . import workloads
from .builds import EVENTS, TOP
from .harness import NIGHTKV, Bench, Command, anonymous_memory, family, report


def run(bench: Bench) -> None:
    small, rows = bench.scaled(EVENTS), []
    inputs = {
        f"{small:,}": workloads.events(bench, small),
        f"{10 * small:,}": workloads.events(bench, 10 * small),
        f"{10 * small:,}, half on one key": workloads.events(bench, 10 * small, hot=True),
    }
    for job, options in (("top", TOP), ("recommend", ())):
        times = []
        for events, logs in inputs.items():
            took, peak = watched(
                [NIGHTKV, "build", job, bench.fresh("ours"), logs, *options, "--memory", "2GB"]
            )
            times.append(took)
            rows.append(
                (f"{job}, {events}", f"{took:.1f}", f"{took / times[0]:.1f}x", f"{peak / 1e6:,.0f}")
            )
    bench.fresh("ours")
    report("builds with --memory 2GB, one run each", ("", "seconds", "ratio", "peak MB"), rows)


def watched(command: Command) -> tuple[float, int]:
    """A command's seconds, and the peak anonymous memory of all its processes."""
    started, peak, quiet = time.perf_counter(), 0, subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            processes = family(process.pid)
            for _ in range(10):
                peak = max(peak, anonymous_memory(processes))
                time.sleep(0.01)
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak
