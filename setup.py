"""Compiles each module that has a `.pxd` file of types, where that is possible.

Elsewhere the same source runs as it is.
"""

import ast
import os
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

STAGE = Path("build/cython")
DIRECTIVES = {"annotation_typing": False, "boundscheck": False, "wraparound": False}
# Cython knows no later syntax, and would take `except A, B` for `except A as B` without a word.
SYNTAX = (3, 11)


def extensions() -> list[Extension]:
    if sys.byteorder != "little":
        return []
    found = []
    # Cython finds `.pxd` files by package path, so it gets the sources under their import names.
    for types in sorted([*Path("store").rglob("*.pxd"), *Path("server").rglob("*.pxd")]):
        source, folder = types.with_suffix(".py"), STAGE / "nightkv" / types.parent
        folder.mkdir(parents=True, exist_ok=True)
        for package in (folder, *folder.parents[: len(types.parts) - 1]):
            (package / "__init__.py").touch()
        shutil.copy2(types, folder)
        if types.stem != "raw":  # its C twins are inlined
            ast.parse(source.read_bytes(), source, feature_version=SYNTAX)
            name = ".".join(["nightkv", *source.with_suffix("").parts])
            # A fused multiply and add would round otherwise than the builder does.
            flags = ["-ffp-contract=off", "-g0", "-w"]
            found.append(Extension(name, [shutil.copy2(source, folder)], extra_compile_args=flags))
    compiled = cythonize(found, include_path=[str(STAGE)], compiler_directives=DIRECTIVES)
    for extension in compiled:
        extension.optional = True
    return compiled


setup(ext_modules=extensions(), options={"build_ext": {"parallel": os.process_cpu_count()}})
