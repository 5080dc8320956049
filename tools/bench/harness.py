"""Runs rivals in turn, and prints what they measured."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from ...store import Store
from ...store.storage import Folder
from ..console import show, table

NIGHTKV = str(Path(sys.executable).with_name("nightkv"))
_NOT_FOR_OUR_PYTHON = ("implicit_models", "rocksdb")
_PEERS_PYTHON = Path("build/peers/bin/python").absolute()  # `make bench` sets it up
ON_ONE_CORE = ("taskset", "-c", "0")
type Command = Sequence[object]


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    size: float
    data: Path | None

    def scaled(self, count: int) -> int:
        return int(count * self.size)

    def fresh(self, name: str) -> Path:
        """An empty folder."""
        path = self.folder / "out" / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        return path

    def interleaved[T](self, rivals: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Each rival's results. They take turns, so that a noisy minute hurts all alike."""
        results: dict[str, list[T]] = {name: [] for name in rivals}
        for _ in range(self.rounds):
            for name, rival in rivals.items():
                results[name].append(rival())
        return results

    def medians(self, rivals: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        return {name: median(values) for name, values in self.interleaved(rivals).items()}


def report_costs(title: str, unit: str, costs: Mapping[str, float]) -> None:
    """Each cost, and how many times the first it is."""
    ours = next(iter(costs.values()))
    rows = [
        (name, f"{cost:,.{2 if cost < 100 else 0}f}", f"{cost / ours:.2f}x")
        for name, cost in costs.items()
    ]
    report(title, ("", unit, "ratio"), rows)


def report(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    show(f"\n{title}\n{table([header, *rows], right=range(1, len(header)))}")


def run(command: Command, **options: Any) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return str(done.stdout)


def seconds(command: Command, **options: Any) -> float:
    """The time of a whole process, which starts with no dirty pages of others to wait for."""
    os.sync()
    started = time.perf_counter()
    run(command, **options)
    return time.perf_counter() - started


def peer(name: str, *arguments: object) -> Command:
    python = _PEERS_PYTHON if name in _NOT_FOR_OUR_PYTHON else sys.executable
    return [python, "-P", Path(__file__).with_name("peers") / f"{name}.py", *arguments]


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def anonymous_memory(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def memory_of(pid: int, store: Path | None = None) -> tuple[int, int]:
    """The private bytes of all of a server's processes, and the page cache that it serves from."""
    return anonymous_memory(family(pid)), Store(store).snapshot().manifest.size if store else 0


def cpu_seconds(pid: int) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family(pid))


def with_warm_files[T](folder: Path, measure: Callable[[], T]) -> T:
    """Some hosts take back page cache that has lain idle while a rival had its turn."""
    for file in folder.rglob("*.sst"):
        deque(Folder(str(file.parent)).stream(file.name), maxlen=0)
    return measure()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def service(command: Command, port: int, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A server on loopback, from when it listens until the block ends."""
    if not shutil.which(str(command[0])):
        raise SystemExit("This needs Debian's packages redis-server, webdis, nginx-light and wrk.")
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        list(map(str, command)), stdout=quiet, stderr=quiet, **options
    ) as process:
        try:
            deadline = time.monotonic() + 30
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start")
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
