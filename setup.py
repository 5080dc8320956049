"""Compiles each module that imports from Cython.

One module can call another in C only if both are `.pyx` files, and the import says `cimport`.
Neither ruff nor mypy reads that, so the sources are `.py`, and Cython gets copies that say so.
"""

import ast
import multiprocessing
import os
import re
import shutil
import sysconfig
from importlib.util import resolve_name
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler import Options
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PARTS = ("store", "builder", "server")
STAGE = Path("build/cython")
USES_CYTHON = re.compile(r"^(import|from) cython", re.MULTILINE)
DECLARES_C = re.compile(r"cython\.(cclass|cfunc|ccall|declare|struct)\b")

# Cython knows no later syntax, and would take `except A, B` for `except A as B` without a word.
SYNTAX = (3, 11)
DIRECTIVES = {
    "auto_pickle": False,
    "binding": False,
    "boundscheck": False,
    "cdivision": True,
    "infer_types": True,
    "initializedcheck": False,
    "wraparound": False,
}
# Only some processors fuse a multiply with an add, and that rounds otherwise.
FLAGS = ["-ffp-contract=off", "-fno-strict-aliasing", "-fno-strict-overflow", "-w"]


def compiled_sources() -> dict[str, str]:
    """By their modules' names."""
    files = sorted(file for part in PARTS for file in Path(part).rglob("*.py"))
    sources = {".".join(["nightkv", *f.with_suffix("").parts]): f.read_text() for f in files}
    return {module: source for module, source in sources.items() if USES_CYTHON.search(source)}


def c_names(source: str) -> set[str]:
    """The classes, functions and constants that a module declares in C."""
    names = set()
    for node in ast.parse(source, feature_version=SYNTAX).body:
        match node:
            case ast.ClassDef() | ast.FunctionDef():
                if any(DECLARES_C.match(ast.unparse(each)) for each in node.decorator_list):
                    names.add(node.name)
            case ast.Assign(targets=[ast.Name(name)]):
                if DECLARES_C.match(ast.unparse(node.value)):
                    names.add(name)
    return names


def with_cimports(module: str, source: str, declared: dict[str, set[str]]) -> str:
    """Every line keeps its number."""
    lines = source.replace("cython.NULL", "NULL").split("\n")  # so `exceptval` can take it
    for node in ast.parse(source).body:
        if not isinstance(node, ast.ImportFrom):
            continue
        origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
        if origin not in declared:
            continue
        statements = []
        for alias in node.names:
            verb = "cimport" if alias.name in declared[origin] else "import"
            statements.append(f"from {origin} {verb} {ast.unparse(alias)}")
        blanks = [""] * (node.end_lineno - node.lineno)
        lines[node.lineno - 1 : node.end_lineno] = ["; ".join(statements), *blanks]
    return "\n".join(lines)


def staged(path: Path, text: str) -> str:
    """Cython finds a module by its package's path."""
    target = STAGE / path
    target.parent.mkdir(parents=True, exist_ok=True)
    for package in path.parents[:-1]:
        (STAGE / package / "__init__.py").touch()
    target.write_text(text)
    return str(target)


def flags_for(module: str) -> list[str]:
    """Python's own flags take thrice as long. `CFLAGS` takes the place of both."""
    if "CFLAGS" in os.environ:
        return FLAGS
    # Of the server, only these do much but call Python, which no optimiser can quicken.
    has_loops = module.endswith((".parser", ".reads")) or ".server." not in module
    level = ["-O2", "-ftree-vectorize"] if has_loops else ["-O1"]
    return [*level, "-fno-plt", "-g0", *FLAGS]


def extensions() -> list[Extension]:
    shutil.rmtree(STAGE, ignore_errors=True)
    for part in PARTS:
        for file in Path(part).rglob("*.pxd"):
            staged("nightkv" / file, file.read_text())

    sources = compiled_sources()
    declared = {module: c_names(source) for module, source in sources.items()}
    found = []
    for module, source in sources.items():
        path = Path(*module.split(".")).with_suffix(".pyx")
        copy = staged(path, with_cimports(module, source, declared))
        found.append(Extension(module, [copy], extra_compile_args=flags_for(module)))
    return found


def check_compiler() -> None:
    compiler = os.environ.get("CC", sysconfig.get_config_var("CC")).split()[0]
    if not shutil.which(compiler):
        raise SystemExit(
            f"To install nightkv from its source takes a C compiler, and there is no `{compiler}`. "
            "Install one, as with `apt install gcc`, or use a wheel from `make wheel`."
        )


class BuildCore(build_ext):
    """pip runs this file three times, and only this step needs Cython's output."""

    def run(self) -> None:
        Options.cimport_from_pyx = True
        multiprocessing.set_start_method("fork")  # so that Cython's workers have that option too
        self.parallel = os.process_cpu_count()
        in_c = cythonize(
            self.extensions,
            nthreads=self.parallel,
            include_path=[str(STAGE)],
            compiler_directives=DIRECTIVES,
        )
        for extension, translated in zip(self.extensions, in_c, strict=True):
            extension.sources = translated.sources
        super().run()


if __name__ == "__main__":
    check_compiler()
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildCore})
