"""The package as users get it. `fleet/test_container.py` builds its wheel, and runs the demo."""

import os
import subprocess
import sys

from support.installs import copy_of_sources


def test_an_install_from_source_says_that_it_needs_a_compiler(tmp_path):
    alone = ["--no-deps", "--no-build-isolation", "--no-index", "--dry-run"]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", *alone, copy_of_sources(tmp_path)],
        env=os.environ | {"CC": "absent-cc"},
        capture_output=True,
        text=True,
    )
    assert done.returncode and "takes a C compiler, and there is no `absent-cc`" in done.stderr
