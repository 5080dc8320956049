"""A digest of all that a stage's function depends on, under which the ledger keeps its output.

It is a pickle of the function with whatever it has captured. A pickle only names the code that can
be imported, so code goes in by its content: a user's by value, a library's by its version.
"""

import io
import marshal
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType, LazyImportType, ModuleType
from typing import Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest
lazy import polars

from ..rows.tally import Tally
from .broadcast import Broadcast
from .bytecode import names_in
from .pickling import CodePickler, pickled

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_OWN = (__package__ or "").partition(".")[0]


class Dependencies(NamedTuple):
    digest: str
    has_user_code: bool  # which may also depend on what no digest shows, such as the date


def dependencies_of(subject: object, job: type) -> Dependencies:
    """The job's own package is a user's code, even if it is installed as a library is."""
    packages = {kind.__module__.partition(".")[0] for kind in job.__mro__}
    stream = io.BytesIO()
    pickler = _Describer(stream, packages)
    pickler.dump(subject)
    digest = xxh3_128_hexdigest(_own_source() + stream.getvalue())
    return Dependencies(digest, pickler.has_user_code)


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith(f"{_OWN}.builder.")


def source_of(module: str) -> bytes:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).read_bytes() if file and os.path.isfile(file) else b""


class _Describer(CodePickler):
    """What it writes can't be loaded. Equal bytes mean equal behaviour."""

    def __init__(self, stream: io.BytesIO, packages: set[str]) -> None:
        super().__init__(stream)
        self._packages = packages
        self.has_user_code = False
        self._seen: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Tally):  # a task starts with an empty one
            return "tally"
        if isinstance(value, Broadcast):
            return value.checksum
        if isinstance(value, set | frozenset):  # their order differs from process to process
            if all(type(member) is bytes for member in value):
                return _Described(sorted(value))
            return _Described(sorted(value, key=repr))
        if not isinstance(value, type | FunctionType | ModuleType) or value is _Described:
            return None
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return _Described(self._code(value))

    def _code(self, value: Any) -> Iterator[object]:
        is_module = isinstance(value, ModuleType)
        module = value.__name__ if is_module else value.__module__ or ""
        yield module, getattr(value, "__qualname__", "")
        if isinstance(value, FunctionType):
            yield value.__code__.co_firstlineno
            if "<locals>" in value.__code__.co_qualname or self._is_users(module):
                yield value.__defaults__, value.__kwdefaults__, _captured(value)
        if not self._is_users(module):
            yield _version_of(module)
            return
        self.has_user_code = True
        if isinstance(value, FunctionType):
            yield marshal.dumps(value.__code__, 2)
            names, known = set(names_in(value.__code__)), value.__globals__
            yield from _members({name: known[name] for name in sorted(names & known.keys())})
        else:
            yield () if is_module else value.__bases__
            yield from _members(vars(value))

    def _is_users(self, module: str) -> bool:
        top = module.partition(".")[0]
        if top == _OWN or top in sys.stdlib_module_names:
            return False
        file = Path(getattr(sys.modules.get(top), "__file__", None) or "")
        return top in self._packages or not any(name in file.parts for name in _LIBRARY_FOLDERS)


class _Described(list[object]):
    """Stands for a piece of code or a set."""


def _members(members: Any) -> Iterator[object]:
    for name, member in list(members.items()):
        if isinstance(member, LazyImportType):
            try:
                member = member.resolve()
            except ImportError:  # then the job can't be using it
                continue
        if isinstance(member, cached_property):
            member = member.func
        if name in ("__builtins__", "__spec__", "__loader__", "__slotnames__", "_abc_impl"):
            continue
        if not isinstance(member, type | FunctionType | ModuleType):
            try:
                pickled(member)
            except TypeError, pickle.PicklingError:  # a lock or a connection has no content
                member = type(member)
        yield name, member


def _captured(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return values


@cache
def _version_of(module: str) -> object:
    top = module.partition(".")[0]
    if top == _OWN or top in sys.stdlib_module_names or top not in sys.modules:
        return None
    return vars(sys.modules[top]).get("__version__"), xxh3_128_hexdigest(source_of(module))


@cache
def _own_source() -> bytes:
    """Changes with any upgrade that could change what a task gives."""
    checksum, project = xxh3_128(f"{sys.version} {polars.__version__}".encode()), Path(__file__)
    for part in ("builder", "store"):
        for source in sorted(project.parents[2].joinpath(part).rglob("*.py")):
            checksum.update(source.read_bytes())
    return checksum.digest()
