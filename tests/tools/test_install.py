"""The package as users get it: outside the checkout, with a compiler and without."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from urllib.request import urlopen

import pytest

from support import NIGHTKV, PROJECT, wait_for


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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


def test_the_demo(tmp_path):
    check_the_demo(NIGHTKV, tmp_path)


@pytest.mark.parametrize(("way", "lookups"), [("wheel", "compiled"), ("git", "plain Python")])
def test_the_installed_package_runs_the_demo(tmp_path, way, lookups):
    source, home = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        PROJECT,
        source,
        ignore=shutil.ignore_patterns(".*", "build", "data", "*.so", "*.egg-info", "__pycache__"),
    )
    pip, alone = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    # The libraries are borrowed from this environment, so that the test needs no network.
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    if way == "wheel":
        quickly = os.environ | {"CFLAGS": "-O0"}  # all other tests run the optimised code
        output_of(*pip, "wheel", *alone, "--wheel-dir", tmp_path, source, env=quickly)
        (target,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(target) as wheel:
            assert {re.split("[-/]", name)[0] for name in wheel.namelist()} == {"nightkv"}
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
            output_of("git", *step, cwd=source)
        target = f"git+file://{source}"
    no_compiler = {"CC": "false"} if way == "git" else {}
    output_of(
        home / "bin/python",
        *pip[1:],
        "install",
        *alone,
        "--ignore-installed",
        target,
        env=os.environ | no_compiler,
    )
    shutil.rmtree(source)
    assert lookups in output_of(home / "bin/nightkv", "--version")

    check_the_demo(home / "bin/nightkv", tmp_path)
    if way == "git":  # the same tests of the same source, not compiled
        tests = [PROJECT / "tests/store" / name for name in ("test_tables.py", "test_damage.py")]
        tests.append(PROJECT / "tests/server/test_shop.py")
        output_of(
            home / "bin/python",
            "-m",
            "pytest",
            *tests,
            "-k",
            "not gibibytes",
            "--basetemp",
            tmp_path / "tests",
            cwd=tmp_path,
        )
