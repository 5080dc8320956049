"""Routes a request for data, and counts it. A connection and Flask both come through here."""

from typing import Any

import cython
from cython.cimports.libc.string import memcmp
from cython.cimports.nightkv.store.table import raw
from cython.cimports.nightkv.store.table.raw import Bytes, Words, i64

from ...store import DamagedError, LimitError, NotFoundError
from ...store.model.selection import NOTHING_HIDDEN
from ...store.table.lookahead import Lookahead
from ...store.table.lookup import wait_for
from ..lists.hiding import NotHiddenError
from ..queries.errors import Deferred, NoListsError, TooLargeError, reported
from ..queries.reply import Reply
from ..queries.scans import ScanCursor
from ..swap.store_view import StoreView
from ..worker.meter import Meter
from ..worker.state import Worker
from .arguments import Arguments, first_of, percent_decoded
from .guard import NO_TOKEN, Asker
from .paths import PATHS, Path
from .replies import CONTENT_TYPES, Head, Problem, Response, Served
from .routes import Query, ScanPage

_NO_ARGUMENTS = cython.declare(Arguments, Arguments(b""))
_SOON = "retry-after", "1"
_WELL = Head(200, [("content-type", CONTENT_TYPES["text"])]), b"ok\n"


@cython.cclass
class Route:
    """One path of one store, at one release."""

    path: Any
    store: Any
    name: str
    release: i64
    served: Served | None
    look_at: i64  # when the files are due for a look, at the earliest
    latest: Arguments  # of a GET, which it knows
    meters: dict[object, Meter]  # by the grants of those who may use it

    def __init__(self, path: Path, store: StoreView, served: Served | None) -> None:
        self.path = path
        self.store = store
        self.name = store.name
        self.release = store.release
        self.served = served
        self.latest = _NO_ARGUMENTS
        self.meters = {}


@cython.cclass
class Request:
    """One for data, from when it is routed until it has its reply."""

    caller: Any
    least_release: i64
    method: bytes
    address: bytes  # up to its subject
    rest: bytes  # as it was sent, if the access log wants it
    body: bytes | None
    etags: bytes | None
    started: i64  # in nanoseconds
    route: Route | None  # None if it is refused at once
    meter: Meter
    served: Served | None
    query: Query
    problem: Any  # its reply, if it has failed


@cython.cclass
class Service:
    """One for each process. Threads may share it."""

    worker = cython.declare(object, visibility="readonly")
    view = cython.declare(object, visibility="readonly")
    _log: Any
    _generation: Words
    _routes: tuple[int, Any, dict[bytes, Route]]  # with the generation and stores that they are for

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.view = worker.view
        self._log = worker.access_log
        self._generation = raw.words(worker.view.generation)
        self._routes = -1, None, {}

    def tidy(self) -> None:
        self._reroute()
        self.worker.tidy()

    def probe(self, path: bytes, query: bytes) -> Response:
        if path == b"/readyz":
            strict = Arguments(query).by_name.get(b"strict", [b"0"]) != [b"0"]
            if why_not := self.worker.why_not_ready(strict=strict):
                return Problem(503, why_not).reply()
        return _WELL

    def answer(
        self, asker: Asker, method: bytes, target: bytes, body: bytes | None, etags: bytes | None
    ) -> Response | None:
        """All at once, for a thread that can wait. None if `target` is not for data."""
        if not is_for_data(target, len(target)):
            return None
        request = new_request(asker.caller, asker.min_release, method, raw.nanoseconds())
        request.body = body
        request.etags = etags
        lookahead = Lookahead()
        self.look_ahead(request, target, len(target), lookahead)
        wait_for(lookahead)
        return self.respond(request)

    def respond(self, request: Request, again: bool = False) -> Response:
        """However large the reply is. With `again`, it is not counted a second time."""
        reply = Reply(True)
        head = self._write(request, reply)
        if not again:
            self._settle(request, head, reply.size)
        return head, reply.take()

    @cython.cfunc
    def look_ahead(self, request: Request, target: Bytes, size: i64, lookahead: Lookahead) -> None:
        """Route it, and add its keys. The target `is_for_data`."""
        end = target + size
        path_end = first_of(target, end, ord("?"))
        route_at = first_of(target + 4, path_end, ord("/")) + 1
        subject_at = min(first_of(route_at, path_end, ord("/")) + 1, path_end)
        request.address = target[: subject_at - target]
        if self._log is not None:
            request.rest = subject_at[: end - subject_at]
        try:
            self._find_route(request)
            query = self._query_for(request, min(path_end + 1, end), end)
            query.subject = percent_decoded(subject_at, path_end, False)
            query.look_ahead(lookahead)
            request.query = query
        except Exception as error:  # every request gets a reply
            request.problem = self._problem(request, error)

    @cython.cfunc
    def write(self, request: Request, reply: Reply) -> Head | None:
        """The body goes into `reply`. Without a head, it takes `respond`."""
        try:
            head = self._write(request, reply)
        except Deferred:
            return None
        self._settle(request, head, reply.size)
        return head

    @cython.cfunc
    @cython.final
    def _find_route(self, request: Request) -> None:
        made_for: i64 = self._routes[0]
        routes: dict[bytes, Route] = self._routes[2]
        if made_for != cython.cast(i64, self._generation[0]):
            routes = self._reroute()
        route: Route | None = routes.get(request.address)
        if route is not None and request.started > route.look_at:
            route = self._after_a_look(route, request.address)
        if route is None or route.release < request.least_release:
            raise self._refusal(request)
        caller = request.caller
        grant = caller.grant
        meter: Meter | None = route.meters.get(grant)
        if meter is None:
            if not caller.may_read(route.name):
                raise self._refusal(request)
            meter = self.worker.meters.of((route.name, route.path.label, caller.name))
            route.meters[grant] = meter
        request.route = route
        request.meter = meter
        request.served = route.served

    @cython.cfunc
    @cython.final
    def _after_a_look(self, route: Route, address: bytes) -> Route | None:
        store = self.view.checked(route.name)
        if store is not route.store:
            return self._reroute().get(address)
        route.look_at = store.opened.look_at if store.opened else 0
        return route

    @cython.cfunc
    @cython.final
    def _query_for(self, request: Request, start: Bytes, end: Bytes) -> Query:
        """`start` and `end` are those of the query string."""
        route: Route = cython.cast(Route, request.route)
        path = route.path
        is_get = request.method == b"GET" or request.method == b"HEAD"
        if not is_get and (request.method != b"POST" or path.post is None):
            allowed = "GET, HEAD, POST" if path.post else "GET, HEAD"
            raise Problem(405, "no route changes a store", ("allow", allowed))
        make, known = path.get if is_get else path.post
        if make is ScanPage and not self.worker.options.allow_scan:
            advice = "a scan lists every customer, so it needs `nightkv serve --allow-scan`"
            raise Problem(403, advice)

        arguments = route.latest
        is_new = not is_get or _differs(arguments.query, start, end - start)
        if is_new:
            arguments = Arguments(start[: end - start])
        if arguments.may_pin:
            request.served = self._pinned(route, arguments, make is ScanPage) or route.served
        if request.served is None:
            store = route.store
            raise NotHiddenError if store.live else Problem(503, store.why_not_loaded, _SOON)
        if is_new:
            arguments.check_known(known)
            if is_get:
                route.latest = arguments

        query: Query = make()
        query.served = request.served
        query.snapshot = request.served.snapshot
        query.find_list = path.find_list
        query.arguments = arguments
        query.body = request.body
        return query

    @cython.cfunc
    @cython.final
    def _write(self, request: Request, reply: Reply) -> Head:
        reply.size = 0
        reply.begin()
        head: Head
        if request.problem is None:
            query = request.query
            query.hits = query.misses = query.fallbacks = 0
            try:
                head = query.write(reply)
            except Deferred:
                raise
            except Exception as error:  # every request gets a reply
                request.problem = self._problem(request, error)

        if request.problem is not None:
            head, body = request.problem.reply(request.served.names if request.served else ())
            reply.size = 0
            reply.write(body)
        elif request.etags is not None and _is_unchanged(request, head):
            head = request.query.served.not_modified
            reply.size = 0
        return head

    def _problem(self, request: Request, error: Exception) -> Problem:
        store = "a request" if request.route is None else request.route.name
        if request.served and isinstance(error, DamagedError):
            self.view.request_recheck(store, request.served.snapshot.version)
        return _as_problem(error, store)

    @cython.cfunc
    @cython.final
    def _settle(self, request: Request, head: Head, size: i64) -> None:
        """Count and log a request whose reply has been made."""
        meter = request.meter
        if meter is not None:
            meter.spend(1, raw.nanoseconds() - request.started)
            if request.problem is None:
                meter.hits += request.query.hits
                meter.misses += request.query.misses
                meter.fallbacks += request.query.fallbacks
            else:
                meter.count_error(head.status)
        if self._log is not None:
            self._write_log(request, head, size)

    def _write_log(self, request: Request, head: Head, size: int) -> None:
        path = request.address
        if self._log.with_keys:
            path += request.rest
        elif request.route is None:
            path = b"(no such store or route)"  # a mistyped one may have a key in it
        version = request.served.snapshot.version if request.served else ""
        outcome = head.status, version, size
        self._log.write(request.caller, (request.method, path), outcome, request.started)

    @cython.cfunc
    @cython.final
    def _reroute(self) -> dict[bytes, Route]:
        """If threads race here, an older table may win, and is then made anew at its next use."""
        generation = self._generation[0]  # read first: the stores are then at least as new
        stores = self.view.current()
        made = self._routes
        if generation != made[0] or stores is not made[1]:
            made = self._routes = generation, stores, _routes_to(stores, self.view)
        return made[2]

    def _pinned(self, route: Route, arguments: Arguments, is_scan: bool) -> Served | None:
        store, version = route.store, arguments.single(b"version")
        if is_scan and (cursor := arguments.single(b"cursor")):
            version = ScanCursor.decode(cursor).version
        if version is None or store.live is None:
            return None
        try:
            if snapshot := store.pinned(version.decode("latin-1")):
                hidden = self.view.hidden_for(snapshot) if route.path.find_list else NOTHING_HIDDEN
                return Served(snapshot, store.release, hidden)
        except NotHiddenError:
            raise
        except NotFoundError:
            pass  # pruned a moment ago
        raise Problem(410, "that is not a published version that this server keeps")

    def _refusal(self, request: Request) -> Problem:
        """Another caller's store looks just like one that does not exist."""
        caller, least = request.caller, request.least_release
        name = request.address.split(b"/")[2].decode("latin-1")
        store = self.view.stores.get(name)
        store = store if store and caller.may_read(name) else None
        if caller.is_revoked:
            return Problem(NO_TOKEN.status, NO_TOKEN.detail, *NO_TOKEN.headers)
        if (release := store.release if store else 0) < least:
            return Problem(503, f"this server has release {release}, not yet {least}", _SOON)
        what = "such route" if store else f"store {name[:200]!r}"
        return Problem(404, f"there is no {what}")


@cython.cfunc
def new_request(caller: Any, least_release: i64, method: bytes, started: i64) -> Request:
    request: Request = Request.__new__(Request)
    request.caller = caller
    request.least_release = least_release
    request.method = method
    request.started = started
    return request


@cython.cfunc
@cython.exceptval(check=False)
def is_for_data(target: Bytes, size: i64) -> cython.bint:
    """Whether it starts with `/v1/STORE/`."""
    if size < 6 or memcmp(target, b"/v1/", 4):
        return False
    path_end = first_of(target, target + size, ord("?"))
    return target + 4 < first_of(target + 4, path_end, ord("/")) < path_end


@cython.cfunc
def _differs(known: bytes, text: Bytes, size: i64) -> cython.bint:
    return size != len(known) or memcmp(cython.cast(Bytes, known), text, size) != 0


@cython.cfunc
def _is_unchanged(request: Request, head: Head) -> cython.bint:
    etags = request.etags or b""
    if request.method == b"POST" or head.status != 200:
        return False
    return request.query.served.etag in etags or etags.strip() == b"*"


def _routes_to(stores: dict[str, StoreView], view: Any) -> dict[bytes, Route]:
    routes = {}
    for name, store in stores.items():
        served = listed = None
        if store.live:
            served = Served(store.live, store.release)
            try:
                listed = Served(store.live, store.release, view.hidden_for(store.live))
            except NotHiddenError:
                listed = None
        for rest, path in PATHS.items():
            address = b"/v1/%b/%b" % (name.encode(), rest)
            routes[address] = Route(path, store, listed if path.find_list else served)
    return routes


def _as_problem(error: Exception, store: str) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, LimitError):
        return Problem(413 if isinstance(error, TooLargeError) else 400, str(error))
    if isinstance(error, NotHiddenError):
        return Problem(503, str(error), _SOON)
    if isinstance(error, NoListsError):
        return Problem(404, str(error))
    return Problem(500, reported(error, store))
