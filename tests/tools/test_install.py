"""The package as users get it. `fleet/test_container.py` installs it with a compiler."""

import os
import shutil
import subprocess
import venv

from support import NIGHTKV, PROJECT
from support.installs import borrow_libraries, check_the_demo, copy_of_sources


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo(tmp_path):
    check_the_demo(NIGHTKV, tmp_path)


def test_an_install_from_git_without_a_compiler(tmp_path):
    source, home = copy_of_sources(tmp_path), tmp_path / "venv"
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        output_of("git", *step, cwd=source)
    venv.create(home)
    python = home / "bin/python"
    with borrow_libraries(home):
        alone = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
        install = [python, "-m", "pip", "install", *alone, f"git+file://{source}"]
        output_of(*install, env=os.environ | {"CC": "false"})
        shutil.rmtree(source)
        assert "plain Python" in output_of(home / "bin/nightkv", "--version")
        check_the_demo(home / "bin/nightkv", tmp_path)

        # The same tests of the same source, not compiled.
        names = ("store/test_tables.py", "store/test_damage.py", "server/test_shop.py")
        tests = [PROJECT / "tests" / name for name in names]
        options = ["-k", "not gibibytes", "--basetemp", tmp_path / "tests"]
        output_of(python, "-m", "pytest", *tests, *options, cwd=tmp_path)
