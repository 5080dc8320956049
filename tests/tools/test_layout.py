import ast
import re
import subprocess
import sys
import tomllib
from importlib.util import resolve_name

import pytest

from nightkv import builder
from support import PROJECT

MAY_IMPORT = {
    "store": set(),
    "builder": {"store"},
    "server": {"store"},
    "tools": {"store", "builder", "server"},
}


# Within a part, each may import only those before it. A file that is not named comes last.
LAYERS = {
    "store": [
        *("errors", "limits", "clock", "sizes", "machine"),
        *("storage", "version", "table", "model", "snapshot", "log", "store"),
        *("retention", "erasure", "gates", "releases", "diff"),
    ],
    "builder": [
        "errors",
        "options",
        "rows",
        "inputs",
        "runtime",
        "engines",
        "api",
        "output",
        "jobs",
    ],
    "server": ["options", "swap", "queries", "lists", "status", "worker", "page", "http", "redis"],
}


def imports_in(folder):
    """Each file's path in the project, with each dotted name that it imports from nightkv."""
    for file in (PROJECT / folder).rglob("*.py"):
        path = file.relative_to(PROJECT).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text())):
            names = []
            if isinstance(node, ast.ImportFrom):
                package = ".".join(["nightkv", *path[:-1]])
                module = resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            yield from ((path, n.split(".")[1:]) for n in names if n.startswith("nightkv."))


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    assert {name[0] for _, name in imports_in(part)} == {part, *MAY_IMPORT[part]}


@pytest.mark.parametrize("part", LAYERS)
def test_imports_between_folders_run_one_way(part):
    layers = LAYERS[part]
    assert {file.parent.name for file in (PROJECT / part).glob("*/__init__.py")} <= {*layers}
    for path, name in imports_in(part):
        if name[0] == part and path[1] in layers and path[1] != "jobs":
            assert name[1] in layers[: layers.index(path[1]) + 1], (path, name)


def test_the_built_in_jobs_use_only_what_the_manual_offers():
    manual = "".join(page.read_text() for page in (PROJECT / "docs").glob("*.md"))
    for path, name in imports_in("builder/jobs"):
        if name[0] == "builder" and name[1] != "jobs":
            assert len(name) == 2 and name[1] in builder.__all__ and name[1] in manual, (path, name)
    for file in (PROJECT / "builder/jobs").rglob("*.py"):
        reached = re.findall(r"\w\.(?:runner|plan|tally|exchange|partitions)\b", file.read_text())
        assert not reached + re.findall(r"\b(?:job|flow|context)\._\w+", file.read_text()), file


def test_reading_and_serving_load_no_dataframe_library():
    code = (
        "from nightkv.store import *; from nightkv.server import *; import sys; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "flask" in loaded and not {"polars", "numpy", "pyarrow"} & set(loaded)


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


@pytest.mark.parametrize("folder", ["store/log", "store/gates", "store/releases", "server/swap"])
def test_releases_and_swaps_know_nothing_of_the_recommender(folder):
    assert not [name for _, name in imports_in(folder) if name[1] in ("model", "lists")]
    for file in (PROJECT / folder).rglob("*.py"):
        assert not re.findall(r"has_lists|\.serving\b|\.model\b", file.read_text()), file
