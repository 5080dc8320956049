"""Calls the Flask app in threads, so that no lookup waits for it."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication, WSGIEnvironment

from werkzeug import wrappers

from ..queries.errors import reported
from .replies import Head, Problem, Response

# A request has been read whole by now, and a reply is framed by its connection.
_FRAMING = ("content-length", "transfer-encoding")


class WholeRequest(NamedTuple):
    method: bytes
    target: bytes
    headers: dict[bytes, bytes]
    body: bytes


class FlaskThreads:
    def __init__(self, app: WSGIApplication, uses_tls: bool) -> None:
        self._app = app
        self._scheme = "https" if uses_tls else "http"
        # Pages have a thread of their own, so that no status or scrape waits behind them.
        self._for_pages = ThreadPoolExecutor(1, "nightkv-pages")
        self._for_others = ThreadPoolExecutor(2, "nightkv-flask")
        sys.setswitchinterval(0.0002)  # these threads must hand the interpreter back promptly

    def submit(self, request: WholeRequest) -> asyncio.Future[Response]:
        is_page = request.target.partition(b"?")[0] == b"/"
        threads = self._for_pages if is_page else self._for_others
        return asyncio.get_running_loop().run_in_executor(threads, self._reply, request)

    def _reply(self, request: WholeRequest) -> Response:
        try:
            response = wrappers.Response.from_app(self._app, self._environ(request), buffered=True)
        except Exception as error:  # every request gets a reply
            return Problem(500, reported(error, "a request")).reply()
        headers = [(name.lower(), value) for name, value in response.headers]
        kept = [header for header in headers if header[0] not in _FRAMING]
        return Head(response.status_code, kept), response.get_data()

    def _environ(self, request: WholeRequest) -> WSGIEnvironment:
        path, _, query = request.target.partition(b"?")
        # The connection leaves out the body of a reply to HEAD, but must know its length.
        method = b"GET" if request.method == b"HEAD" else request.method
        environ: WSGIEnvironment = {
            "REQUEST_METHOD": method.decode(),
            "RAW_URI": request.target.decode("latin-1"),
            "SCRIPT_NAME": "",
            "PATH_INFO": unquote_to_bytes(path).decode("latin-1"),
            "QUERY_STRING": query.decode("latin-1"),
            "CONTENT_LENGTH": str(len(request.body)),
            "SERVER_NAME": "localhost",
            "SERVER_PORT": "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.url_scheme": self._scheme,
            "wsgi.input": BytesIO(request.body),
            "wsgi.errors": sys.stderr,
        }
        for spelled, value in request.headers.items():
            name = spelled.decode("latin-1")
            # WSGI spells `a_b` as it does `a-b`, so the one could pass for the other.
            if name not in _FRAMING and "_" not in name:
                environ[f"HTTP_{name.upper().replace('-', '_')}"] = value.decode("latin-1")
        return environ
