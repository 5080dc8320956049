"""Inputs from a web server on loopback."""

import gzip
import signal
import socket
import ssl
import subprocess
import threading
import zlib
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nightkv.builder import InputError, Job
from nightkv.builder.inputs.download import download
from nightkv.store.errors import is_out_of_room
from support import NIGHTKV
from support.logs import run
from support.serving import new_certificate

CSV = b"user,item\n" + b"".join(b"u%d,i\n" % n for n in range(1_000))
WHOLE = 200, {}, CSV
CUT = 200, {"Content-Length": len(CSV)}, CSV[:1_000]
ONCE = {"i": 1_000}


class Count(Job):
    def map(self, record):
        yield record["item"], 1

    def reduce(self, key, values):
        yield key, sum(values)


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        replies = self.server.replies
        self.server.asked.append((self.path, self.headers["Authorization"]))
        status, headers, body = replies.pop(0) if len(replies) > 1 else replies[0]
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # the client hangs up on a reply that it refuses
            self.wfile.write(body)


@contextmanager
def website(*replies, certificate=None):
    """It gives these replies in turn, and then the last again."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.replies, server.asked = list(replies), []
        server.place = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if certificate else 'http'}://{server.place}/log.csv"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_url_is_recorded_without_its_secrets():
    with website(WHOLE) as site:
        result = run(Count(), f"http://me:se%40cret@{site.place}/é 1%2B.csv?signature=secret")
        assert result == ONCE
        assert [file.path for file in result.files] == [f"http://{site.place}/é 1%2B.csv"]
        login = f"Basic {b64encode(b'me:se@cret').decode()}"
        assert site.asked == [("/%C3%A9%201%2B.csv?signature=secret", login)]
        assert run(Count(), [f"{site.url}?page={n}" for n in (1, 2, 2)]) == {"i": 2_000}


@pytest.mark.parametrize(
    "replies",
    [
        [CUT, WHOLE],
        [(503, {"Retry-After": 1}, b"later"), WHOLE],
        [(302, {"Location": "/elsewhere"}, b"moved"), WHOLE],
        [(200, {"Content-Encoding": "gzip"}, gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]))],
        [(200, {"Content-Encoding": "gzip"}, gzip.compress(gzip.compress(CSV)))],
        [(200, {"Content-Encoding": "deflate"}, zlib.compress(CSV))],
        [(302, {"Location": "/plain", "Content-Encoding": "gzip"}, b""), WHOLE],
    ],
    ids=["cut once", "busy once", "moved", "encoded", "twice", "deflated", "encoded redirect"],
)
def test_detours_give_the_same_rows(replies):
    with website(*replies) as site:
        assert run(Count(), site.url) == ONCE


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ((404, {}, CSV), "answered 404 Not Found"),
        (CUT, "could not be downloaded"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(CSV)[:-99]), "log.csv is damaged"),
        ((302, {"Location": f"file://{__file__}"}, b""), "could not be downloaded"),
        ((302, {"Location": "/log.csv"}, b""), "redirects"),
    ],
    ids=["absent", "cut", "cut within its encoding", "moved to a file", "moved in circles"],
)
def test_what_is_not_the_whole_file_is_refused(reply, told):
    with website(reply) as site, pytest.raises(InputError, match=told) as refusal:
        run(Count(), f"http://me:secret@{site.place}/log.csv?signature=secret")
    assert "secret" not in str(refusal.value)


def test_a_password_does_not_follow_a_redirect_to_another_server():
    with website(WHOLE) as other, website((302, {"Location": other.url}, b"")) as site:
        assert run(Count(), f"http://me:secret@{site.place}/log.csv") == ONCE
    assert other.asked == [("/log.csv", None)]


def test_a_certificate_must_be_trusted(tmp_path, monkeypatch):
    with website(WHOLE, certificate=(certificate := new_certificate(tmp_path))) as site:
        with pytest.raises(InputError, match="certificate"):
            run(Count(), site.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        assert run(Count(), site.url) == ONCE


def test_a_full_disk_is_told_as_such(capfd):
    with website((200, {}, CSV * 1_000)) as site, pytest.raises(OSError) as failure:
        download(site.url, "/dev/full")
    assert is_out_of_room(failure.value) and "pycurl" not in capfd.readouterr().err


def test_ctrl_c_ends_the_wait_for_a_silent_server(store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/log.csv"
        command = [NIGHTKV, "build", "load", store.location, url]
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as build,
            silent.accept()[0] as connection,
        ):
            connection.recv(1)
            build.send_signal(signal.SIGINT)
            told = build.communicate(timeout=20)[1]
    assert build.returncode and "Traceback" not in told
