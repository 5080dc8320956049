"""Object stores on loopback, with dummy credentials, and a gateway that fails on demand."""

import hmac
import http.client
import os
import random
import re
import sys
import time
from base64 import b64encode
from contextlib import closing, contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3

from nightkv.store.storage.services import request

from . import flipped, program
from .resp import free_port, running

SERVICE = os.environ.get("NIGHTKV_TEST_BUCKETS", "moto")  # or azurite, or seaweedfs
ACCOUNT, KEY = "account", b"a key for tests"


@contextmanager
def started(service, folder):
    port, environment = free_port(), None
    if service == "moto":
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    elif service == "azurite":
        command = [program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port]
        command += [
            "--inMemoryPersistence",
            "--disableTelemetry",
            "--silent",
            "--skipApiVersionCheck",
        ]
        environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{b64encode(KEY).decode()}"}
    else:
        command = [
            program("weed"),
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
        ]
        command += ["-master.telemetry=false", "-volume.max=1000", "-master.volumeSizeLimitMB=64"]
        command += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        for part in ("master", "volume", "filer"):
            command += [f"-{part}.port={free_port()}", f"-{part}.port.grpc={free_port()}"]
        environment = os.environ | {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    with running(command, port, cwd=folder, env=environment):
        yield port


def settings(url):
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AZURE_STORAGE_ENDPOINT": f"{url}/{ACCOUNT}",
        "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
        "AZURE_STORAGE_ACCOUNT_KEY": b64encode(KEY).decode(),
    }


def s3_client(port):
    keys = {
        "aws_access_key_id": "test",
        "aws_secret_access_key": "test",
        "region_name": "us-east-1",
    }
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **keys)


def new_bucket(service, gateway, name):
    if service != "azurite":
        with closing(s3_client(gateway.upstream)) as client:
            client.create_bucket(Bucket=name)
        return f"s3://{name}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/{ACCOUNT}/{ACCOUNT}/{name}"]
    signed = hmac.digest(KEY, "\n".join([*lines, "restype:container"]).encode(), "sha256")
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{b64encode(signed).decode()}"
    assert gateway.send("PUT", f"/{ACCOUNT}/{name}?restype=container", b"", headers)[0] == 201
    return f"az://{name}"


def upload(url, data):
    with request(url) as (client, key):
        client.put(key, data)


def delete_all(url):
    with request(url) as (client, key):
        for entry in client.list(key or None).collect():
            client.delete(entry["path"])


class Gateway(ThreadingHTTPServer):
    """Stands before the service, and fails as its `fault` says."""

    request_queue_size = 128
    fault = None

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.requests, self.chance = upstream, [], random.Random(1)

    def handle_error(self, request, client_address):
        pass  # killed clients leave half-read requests

    def send(self, method, path, body=b"", headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()


_PAGE = b"<html><body>Please log in</body></html>"
_AT_RANDOM = [
    "drops",
    "delays",
    "cuts",
    "garbles",
    "shows a page",
    "has lost its way",
    "lists nothing",
]


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        gateway, fault = self.server, self.server.fault
        if fault == "at random":
            fault = gateway.chance.choice(_AT_RANDOM + [None] * 60)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.requests.append((self.command, self.path))
        creates, lists = (
            "If-None-Match" in self.headers,
            re.search("list-type|comp=list", self.path),
        )
        if fault == "down" or (fault == "conflicts once" and creates):
            status, headers, content = 503 if fault == "down" else 409, {}, b""
        elif fault == "shows a page" or (fault in ("lists nothing", "has lost its way") and lists):
            status, headers, content = 200, {}, _PAGE
        elif fault == "has lost its way":
            status, headers, content = 404, {}, _PAGE
        else:
            status, headers, content = gateway.send(
                self.command, self.path, body, dict(self.headers)
            )
        if creates and fault in ("conflicts once", "commits, then fails"):
            gateway.fault, status = None, status if fault == "conflicts once" else 500
        if fault == "ignores the condition" and creates and status in (409, 412):
            status, headers, content = 200, {"ETag": '"1"'}, b""
        if fault == "garbles" and content and not lists:
            content = flipped(content, gateway.chance.randrange(len(content)))
        time.sleep(0.3 * (fault == "delays") + 2 * (fault == "takes its time" and len(body) > 1e6))
        if fault != "drops":
            self._reply(
                status, headers, content[: len(content) // 2] if fault == "cuts" else content
            )

    def _reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay
