"""Compiles the lookup module where that is possible. Elsewhere the same source runs as it is."""

import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup


def lookup_extension() -> list[Extension]:
    if sys.byteorder != "little":
        return []
    # Cython finds `.pxd` files by package path, so it gets the sources under their import names.
    staged = Path("build/cython/nightkv/store/table")
    staged.mkdir(parents=True, exist_ok=True)
    for package in (staged, *staged.parents[:2]):
        (package / "__init__.py").touch()
    for name in ("lookup.py", "lookup.pxd", "raw.pxd"):
        shutil.copy2(Path("store/table", name), staged)
    (extension,) = cythonize(
        Extension("nightkv.store.table.lookup", [str(staged / "lookup.py")]),
        include_path=["build/cython"],
        compiler_directives={"annotation_typing": False, "boundscheck": False, "wraparound": False},
    )
    extension.optional = True
    return [extension]


setup(ext_modules=lookup_extension())
