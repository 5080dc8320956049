"""The Flask app: every route, for any WSGI server."""

import json
import os
from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from flask import Flask, Response, g, render_template, request
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from ..options import ServerOptions
from ..page.content import FILTERS, content
from ..queries import limits
from ..status import status
from ..swap.in_process import InProcess
from ..swap.shared import SharedDocument
from ..swap.store_view import StoreView
from ..worker.state import Shared, Worker
from ..worker.tokens import TokenFiles
from . import metrics, openapi
from .guard import NO_TOKEN, Asker, admit
from .replies import PROBES, Head, Headers, Problem, past_limit
from .service import Service

_LOG_IN = "Log in with any user name, and the server's token as the password."


def create_app(root: str | os.PathLike[str], **options: Any) -> Flask:
    """An app that follows the stores under `root`. Keywords are fields of `ServerOptions`.

    The token is NIGHTKV_TOKEN unless one is given. Which address to listen on is the WSGI
    server's business, so nothing here insists on one.
    """
    if "token" not in options:
        options["token"] = os.environ.get("NIGHTKV_TOKEN")
    settings = ServerOptions(**options)

    def service(releases: SharedDocument) -> Service:
        return Service(Worker(settings, Shared.of(releases, TokenFiles(settings).shared)))

    return app_for(InProcess(os.fspath(root), settings, service).get)


def app_for(service: Callable[[], Service]) -> Flask:
    app = Flask(__name__, static_folder=None, template_folder="../templates")
    app.url_map.merge_slashes = False
    app.config.update(MAX_CONTENT_LENGTH=limits.BODY_BYTES + 1, PROVIDE_AUTOMATIC_OPTIONS=False)
    app.jinja_env.filters.update(FILTERS)

    # Data is routed here, on the path as it was sent: Flask's own routing would decode it as text.
    @app.before_request
    def guard_and_answer() -> Response | None:
        target, headers = _raw_target(request.environ), request.headers
        header_bytes = sum(len(name) + len(value) + 4 for name, value in headers)
        problem = past_limit(len(target), header_bytes, request.content_length or 0)
        worker, path = service().worker, target.partition(b"?")[0]
        is_open = path in PROBES or (path == b"/metrics" and not worker.options.tokens)
        g.asker = Asker(worker.callers.anyone) if is_open else admit(worker, _header)
        problem = problem or (g.asker if isinstance(g.asker, Problem) else None)
        body = request.get_data() if request.method == "POST" and not problem else None
        if problem := problem or past_limit(body=len(body or b"")):
            if problem is NO_TOKEN and "text/html" in headers.get("Accept", ""):
                return _page(problem.status, problem.headers, refusal=_LOG_IN)
            return _response(problem.reply())
        reply = service().answer(
            g.asker, request.method.encode(), target, body, _header(b"if-none-match")
        )
        return None if reply is None else _response(reply)

    def stores() -> dict[str, StoreView]:
        asker: Asker = g.asker
        return asker.caller.stores_in(service().view)

    @app.get("/v1")
    def server_status() -> Response:
        worker = service().worker
        facts = {"ready": not worker.why_not_ready(), "token_error": worker.callers.error}
        return _json(facts | status.of_server(worker.view, stores(), g.asker.caller.may_read))

    @app.get("/v1/<name>")
    def store_status(name: str) -> Response:
        if store := stores().get(name):
            return _json(status.of_store(store, service().view, g.asker.caller.may_read))
        return _response(Problem(404, f"there is no store {name[:200]!r}").reply())

    @app.get("/healthz")
    @app.get("/readyz")
    def probe() -> Response:
        return _response(service().probe(request.path.encode(), request.query_string))

    @app.get("/metrics")
    def prometheus() -> Response:
        return Response(
            metrics.render(service().worker, g.asker.caller), content_type=CONTENT_TYPE_LATEST
        )

    @app.get("/openapi.json")
    def description() -> Response:
        return _json(openapi.description(with_token=service().worker.options.needs_token))

    @app.get("/")
    def status_page() -> Response:
        return _page(200, **content(service().worker, g.asker.caller, request.args))

    @app.errorhandler(HTTPException)
    def as_problem(error: HTTPException) -> Response:
        allow = [("allow", "GET, HEAD")] if isinstance(error, MethodNotAllowed) else []
        return _response(Problem(error.code or 500, error.description or "", *allow).reply())

    return app


def _raw_target(environ: dict[str, Any]) -> bytes:
    """The path below the app's mount point, still percent-encoded, and the query."""
    sent: str = environ.get("RAW_URI") or environ.get("REQUEST_URI") or ""
    path = sent.encode("latin-1").partition(b"?")[0]
    mount = quote(environ.get("SCRIPT_NAME", "").encode("latin-1")).encode()
    if path.startswith(mount + b"/"):
        path = path[len(mount) :]
    else:  # WSGI promises no more than the decoded path
        path = quote(environ.get("PATH_INFO", "").encode("latin-1")).encode()
    query: bytes = environ.get("QUERY_STRING", "").encode("latin-1")
    return path + b"?" + query if query else path


def _header(name: bytes) -> bytes:
    return request.headers.get(name.decode(), "").encode("latin-1", "replace")


def _response(reply: tuple[Head, bytes]) -> Response:
    head, body = reply
    return Response(body, head.status, [(name.title(), value) for name, value in head.headers])


def _page(status: int, headers: Headers = (), **shown: Any) -> Response:
    script = sha256(render_template("refresh.js").encode()).digest()
    policy = (
        f"default-src 'none'; script-src 'sha256-{b64encode(script).decode()}'; "
        "connect-src 'self'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'"
    )
    html = render_template("status.html", **shown).encode(errors="backslashreplace")
    return Response(
        html, status, [*headers, ("Content-Security-Policy", policy), ("Cache-Control", "no-store")]
    )


def _json(document: Any) -> Response:
    return Response(
        json.dumps(document), mimetype="application/json", headers={"Cache-Control": "no-store"}
    )
