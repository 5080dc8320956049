"""An S3 server on loopback: moto's, or the one that NIGHTKV_TEST_S3 names, such as SeaweedFS."""

import http.client
import os
import re
import subprocess
import sys
import threading
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import wait_for


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    if port := os.environ.get("NIGHTKV_TEST_S3"):
        yield int(port)
        return
    log = tmp_path_factory.mktemp("moto") / "log"
    command = [sys.executable, "-u", "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            yield int(wait_for(lambda: re.search(r"127\.0\.0\.1:(\d+)", log.read_text()), 60)[1])
        finally:
            server.terminate()


class Gateway(ThreadingHTTPServer):
    """Stands before the S3 server, and fails as its `fault` says."""

    request_queue_size = 128
    fault = None

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.requests = upstream, []

    def handle_error(self, request, client_address):
        pass  # killed clients leave half-read requests

    def send(self, method, path, body=b"", headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        gateway, fault = self.server, self.server.fault
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.requests.append((self.command, self.path))
        if fault == "ignores the condition":
            del self.headers["If-None-Match"]
            if os.environ.get("NIGHTKV_TEST_S3"):  # unlike moto, it would miss a signed header
                del self.headers["Authorization"]
        creates = "If-None-Match" in self.headers
        if fault == "down" or (fault == "conflicts once" and creates):
            status, headers, content = 503 if fault == "down" else 409, {}, b""
        else:
            status, headers, content = gateway.send(
                self.command, self.path, body, dict(self.headers)
            )
        if creates and fault in ("conflicts once", "commits, then fails"):
            gateway.fault, status = None, status if fault == "conflicts once" else 500
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay


@pytest.fixture(scope="session")
def _gateway(s3_port):
    with Gateway(s3_port) as gateway, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=gateway.serve_forever).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{gateway.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        patch.setenv("AWS_REGION", "us-east-1")
        yield gateway
        gateway.shutdown()


@pytest.fixture
def gateway(_gateway):
    _gateway.fault = None
    _gateway.requests.clear()
    return _gateway


@pytest.fixture
def bucket(gateway):
    name = f"test-{uuid.uuid4().hex[:12]}"
    assert gateway.send("PUT", f"/{name}")[0] == 200
    return f"s3://{name}"
