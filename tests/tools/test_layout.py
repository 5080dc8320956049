import ast
import subprocess
import sys
import tomllib
from importlib.util import resolve_name

import pytest

from support import PROJECT

MAY_IMPORT = {
    "store": set(),
    "builder": {"store"},
    "server": {"store"},
    "tools": {"store", "builder", "server"},
}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    imported = set()
    for file in (PROJECT / part).rglob("*.py"):
        package = ".".join(["nightkv", *file.parent.relative_to(PROJECT).parts])
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                imported |= {f"{module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    assert {name.split(".")[1] for name in imported if name.startswith("nightkv.")} == {
        part,
        *MAY_IMPORT[part],
    }


def test_reading_and_serving_load_no_dataframe_library():
    code = (
        "from nightkv.store import *; from nightkv.server import *; import sys; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "flask" in loaded and not {"polars", "numpy", "numba", "pyarrow"} & set(loaded)


def test_every_package_but_the_benchmarks_is_shipped():
    folders = (
        file.parent.relative_to(PROJECT)
        for part in MAY_IMPORT
        for file in (PROJECT / part).rglob("__init__.py")
    )
    shipped = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "packages"
    ]
    assert set(shipped) == {
        ".".join(["nightkv", *f.parts]) for f in folders if "bench" not in f.parts
    }
