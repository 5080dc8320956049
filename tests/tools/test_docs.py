"""The manual stays true: its `sh` and `python` blocks are run, and its other commands parsed."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest

from nightkv.tools import reference
from nightkv.tools.cli import main
from support import NIGHTKV, PROJECT, nightkv
from support.serving import serving

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
ENVIRONMENT = os.environ | {"PATH": f"{Path(NIGHTKV).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text())


def run(language, code, folder, port):
    interpreter = ["bash", "-e", "-o", "pipefail"] if language == "sh" else [sys.executable]
    with (folder / "told").open("w+") as told:
        command = [*interpreter, "-c", code.replace("8080", str(port))]
        status = subprocess.call(command, cwd=folder, env=ENVIRONMENT, stdout=told, stderr=told)
    assert status == 0, code + (folder / "told").read_text()


def test_the_tutorial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = "".join(code for _, code in blocks(PROJECT / "docs/tutorial.md"))
    run("sh", f"trap 'kill $(jobs -p) 2>&- || true' EXIT\n{script}", tmp_path, port)
    assert '"source":"personal"' in (tmp_path / "told").read_text()


def test_the_other_pages_blocks(tmp_path):
    nightkv("demo", "--write-logs", tmp_path)
    nightkv("build", "recommend", "data/shop", "logs", cwd=tmp_path)
    with serving(tmp_path / "data") as server:
        for page in PAGES:
            for language, code in blocks(page) if page.name != "tutorial.md" else ():
                run(language, code, tmp_path, server.port)


@pytest.mark.parametrize(
    "file", [*PAGES, *sorted(PROJECT.glob("examples/**/*.*"))], ids=lambda file: file.name
)
def test_commands_and_links(file):
    text = "" if file.suffix == ".pyc" else file.read_text()
    for line in re.findall(r"(?m)(?:^|\$ |`|/)nightkv ((?:[a-z]+) [^`\n>|]*)", text):
        words, command = line.split(), main
        if words[0] not in main.list_commands(None):
            continue  # prose
        while isinstance(command, click.Group):
            command = command.get_command(
                None, words.pop(0).replace("JOB", "top").replace("top.py", "JOB.py")
            )
        known = {name for param in command.params for name in param.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
    for target in re.findall(r"\]\((?!http)([^)#]+)", text) if file.suffix == ".md" else ():
        assert (file.parent / target).exists()


def test_the_reference_pages_are_current():
    for name, page in reference.pages().items():
        assert (PROJECT / "docs" / name).read_text() == page, "run `make docs`"
