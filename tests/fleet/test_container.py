"""The lines of `examples/fleet`, run in a clean environment. No container is run."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from urllib.error import URLError
from urllib.request import urlopen

import pytest
import redis
import yaml

from support import PROJECT, nightkv, wait_for
from support.installs import borrow_libraries, check_the_demo, copy_of_sources
from support.resp import free_port, running

EXAMPLE = PROJECT / "examples/fleet"


def test_the_group_for_serving_agrees_with_the_dependencies():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    whole = project["project"]["dependencies"] + project["project"]["optional-dependencies"]["s3"]
    assert set(project["dependency-groups"]["serve"]) < set(whole)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("container")
    source, home, base = copy_of_sources(folder), folder / "nightkv", folder / "base"
    subprocess.run([sys.executable, "-m", "venv", base], check=True)  # the image's own Python
    dockerfile = (EXAMPLE / "Dockerfile").read_text().replace("/opt/nightkv", str(home))
    # As on a machine that can build nothing but C, every library must come as a wheel.
    settings = {"PATH": f"{base}/bin:{os.environ['PATH']}", "PIP_ONLY_BINARY": ":all:"}
    settings["CFLAGS"] = "-O0"  # it takes a third of the time, and gives larger files
    for line in re.findall(r"(?m)^RUN (.*)", dockerfile):
        subprocess.run(line, shell=True, cwd=source, env=os.environ | settings, check=True)
    (wheel,) = source.glob("dist/*.whl")
    wheel = wheel.move_into(folder)
    shutil.rmtree(source)
    return home, dockerfile, wheel


def test_an_install_for_serving_is_small_and_serves_a_bucket(installed, tmp_path, bucket):
    home, dockerfile, _ = installed
    assert sum(file.lstat().st_size for file in home.rglob("*")) < 90e6

    nightkv("demo", "--write-logs", tmp_path)
    for top in (3, 5):
        nightkv(
            "build",
            "recommend",
            f"{bucket}/shop",
            tmp_path / "logs",
            "--no-tune",
            "--top",
            top,
            "--compress",
            "zstd",
        )
    (tokens := tmp_path / "tokens.toml").write_text('web = {token = "t", stores = ["*"]}')
    workload = next(yaml.safe_load_all((EXAMPLE / "kubernetes.yaml").read_text()))
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    http, port = free_port(), free_port()
    here = {"0.0.0.0": "127.0.0.1", "8080": http, "6379": port, "s3://bucket/data": bucket}
    here |= {"/cache": tmp_path / "cache", "/secrets/tokens.toml": tokens}
    start = json.loads(re.findall("ENTRYPOINT (.*)", dockerfile)[0]) + container["args"]

    def is_well(probe):
        try:
            with urlopen(f"http://127.0.0.1:{http}{container[probe]['httpGet']['path']}"):
                return True
        except URLError:
            return False

    def small(*arguments):
        options = {"capture_output": True, "text": True, "env": os.environ | {"NIGHTKV_TOKEN": "t"}}
        return subprocess.run([start[0], *arguments], **options)

    with (
        running([here.get(w, w) for w in start], port),
        redis.Redis("127.0.0.1", port, password="t") as client,
    ):
        wait_for(lambda: is_well("readinessProbe") and is_well("livenessProbe"))
        assert len(json.loads(client.get("shop:popular"))) == 5
        assert small("rollback", f"{bucket}/shop").returncode == 0
        assert small("wait", f"{bucket}/shop", "--server", f"127.0.0.1:{http}").returncode == 0
        assert len(json.loads(client.get("shop:popular"))) == 3
    assert "pip install ." in small("build", "load", tmp_path / "s", tokens).stderr


def test_the_wheel_installs_without_a_compiler_and_runs_the_demo(installed, tmp_path):
    *_, wheel = installed
    venv.create(home := tmp_path / "venv")
    with borrow_libraries(home):
        alone = ["--no-deps", "--no-index", "--ignore-installed"]
        install = [home / "bin/python", "-m", "pip", "install", *alone, wheel]
        subprocess.run(install, env={"PATH": ""}, check=True)
        check_the_demo(home / "bin/nightkv", tmp_path)
    (record,) = home.glob("lib/*/site-packages/nightkv-*/RECORD")
    tops = {re.split("[-/]", line)[0] for line in record.read_text().splitlines()}
    assert tops == {"nightkv", ".."}  # the second leads to the command
