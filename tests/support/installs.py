"""The package outside its checkout."""

import json
import re
import shutil
import site
import subprocess
from contextlib import contextmanager
from urllib.request import urlopen

from . import PROJECT, wait_for


def copy_of_sources(folder):
    ignored = shutil.ignore_patterns(
        ".*", "build", "data", "dist", "*.so", "*.egg-info", "__pycache__"
    )
    return shutil.copytree(PROJECT, folder / "source", ignore=ignored)


@contextmanager
def borrow_libraries(home):
    """Lend an environment the libraries of this one, which spares installing them."""
    (packages,) = home.glob("lib/*/site-packages")
    (link := packages / "libraries.pth").write_text(site.getsitepackages()[0])
    try:
        yield
    finally:
        link.unlink()


def check_the_demo(command, folder):
    told = folder / "told"
    with (
        told.open("w") as output,
        subprocess.Popen([command, "demo", "--port", "0"], stdout=output, cwd=folder) as demo,
    ):
        try:
            found = wait_for(
                lambda: demo.poll() or re.search(r"curl '(\S+)'", told.read_text()), 180
            )
            with urlopen(found[1]) as reply:
                answer = json.load(reply)
        finally:
            demo.terminate()
    assert (answer["version"], answer["source"], len(answer["items"])) == (
        "night-2",
        "personal",
        10,
    )
