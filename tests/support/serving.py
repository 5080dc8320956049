"""Real servers on loopback, and plain ways to talk to them."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from . import NIGHTKV, program, wait_for


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def version(self):
        return self.headers["Nightkv-Version"]


class Server:
    def __init__(self, process, log, token):
        self.process, self._log, self.token = process, log, token
        self.port = int(wait_for(self._announced)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def _announced(self):
        assert self.process.poll() is None, self.log
        return re.search(r"(?:at|at:) https?://[\d.]+:(\d+)", self.log)

    @property
    def redis_port(self):
        return int(wait_for(lambda: re.search(r"at rediss?://[\d.]+:(\d+)", self.log))[1])

    @property
    def log(self):
        return self._log.read_text()

    @property
    def workers(self):
        children = psutil.Process(self.process.pid).children()
        found = []
        for child in children:
            with suppress(psutil.Error):
                found += [child] * ("spawn_main" in " ".join(child.cmdline()))
        return found

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20))

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    def ask(self, path, method="GET", body=None, headers=None, connection=None):
        if connection is None:
            with self.connect() as connection:
                return self.ask(path, method, body, headers, connection)
        usual = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection.request(
            method,
            path,
            json.dumps(body) if isinstance(body, dict) else body,
            usual | (headers or {}),
        )
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())

    def status(self, store="shop"):
        return self.ask(f"/v1/{store}").json

    def wait_until_serving(self, version, store="shop"):
        wait_for(lambda: self.status(store).get("live") == version)

    def metric(self, name):
        return sum(
            map(
                float,
                re.findall(rf"(?m)^nightkv_{name}\S* (\S+)$", self.ask("/metrics").body.decode()),
            )
        )


@contextmanager
def serving(root, *options, door="fast", token=None, prefix=()):
    command = [*prefix, NIGHTKV, "serve", root, "--port", 0, *options]
    if door == "flask":
        app = f"nightkv.server:create_app({str(root)!r}, allow_scan={'--allow-scan' in options})"
        gunicorn = [
            sys.executable,
            "-m",
            "gunicorn",
            "--bind",
            "127.0.0.1:0",
            "--no-control-socket",
        ]
        command = [
            *gunicorn,
            "--preload",
            "--threads",
            4,
            "--limit-request-line",
            0,
            "--limit-request-field_size",
            0,
            app,
        ]
    environment = os.environ | ({"NIGHTKV_TOKEN": token} if token else {})
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=environment
        ) as process,
    ):
        try:
            server = Server(process, Path(log.name), token)
            yield server
            assert "Traceback" not in server.log
        finally:
            process.terminate()


def read_reply(stream, method="GET"):
    """One reply from a socket's file."""
    status = int(stream.readline().split()[1])
    headers = http.client.parse_headers(stream)
    size = 0 if method == "HEAD" else int(headers.get("content-length", 0))
    return Reply(status, headers, stream.read(size))


def get(path, headers=""):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode()


def new_certificate(folder):
    """For 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command, *subject, *files], check=True, capture_output=True)
    return certificate, key
