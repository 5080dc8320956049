"""Routes a data request. The fast path and Flask both come through `Service.respond`."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from typing import Any
from urllib.parse import unquote_to_bytes

from ...store import DamagedError, LimitError, NotFoundError
from ...store.model.selection import NOTHING_HIDDEN
from ..lists.hiding import NotHiddenError
from ..queries.errors import Deferred, NoListsError, TooLargeError, reported
from ..queries.keys import ScanCursor
from ..swap.store_view import StoreView
from ..worker.meter import FAILURES, REFUSALS, Meter, new_meter, spend
from ..worker.outbox import Later
from ..worker.state import Worker
from . import routes
from .access_log import Respond, logged
from .arguments import Arguments, parse_query, single
from .guard import NO_TOKEN, Asker
from .replies import CONTENT_TYPES, Head, Problem, Reply, Served

Function = routes.Route

_LIST_FUNCTIONS = {function for _, function in routes.OF_LISTS.values()}
_NO_ARGUMENTS: Arguments = {}
_SOON = "retry-after", "1"
_WELL = Head(200, [("content-type", CONTENT_TYPES["text"])]), b"ok\n"

Route = tuple[Function, Meter, Served | None, StoreView]

# The parts of a data request's target: the route's address, its subject, and the query.
TARGET = rb"(/v1/[^/?\0- ]++/[^/?\0- ]*+/?+)([^?\0- ]*+)\??([^\0- ]*+)"
_split = re.compile(TARGET).fullmatch


class Service:
    """One for each process. Threads may share it."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.view = worker, worker.view
        self._generation = worker.view.generation
        # The routes by address, with the generation that they were made for.
        self._routes: tuple[int, dict[bytes, Route]] = (-1, {})
        self._routed: object = None
        self._rerouting = threading.Lock()
        self.respond: Respond = self._respond
        if worker.access_log:
            self.respond = logged(self._respond, worker.access_log)

    def tidy(self) -> None:
        self._reroute()
        self.worker.tidy()

    def probe(self, path: bytes, query: bytes) -> Reply:
        if path == b"/readyz":
            strict = parse_query(query).get(b"strict", [b"0"]) != [b"0"]
            if why_not := self.worker.why_not_ready(strict=strict):
                return Problem(503, why_not).reply()
        return _WELL

    def answer(
        self, asker: Asker, method: bytes, target: bytes, body: bytes | None, etags: bytes | None
    ) -> Reply | Later[Head] | None:
        """The reply to a request for data, or None if `target` is not of that kind."""
        parts = _split(target)
        return parts and self.respond(asker, method, parts[1], [parts[2]], parts[3], body, etags)[0]

    def _respond(
        self,
        asker: Asker,
        method: bytes,
        address: bytes,
        subjects: list[bytes],
        query: bytes,
        body: bytes | None,
        etags: bytes | None,
    ) -> Sequence[Reply | Later[Head]]:
        """The replies to requests that differ only in their subjects."""
        generation, known = self._routes
        if generation != self._generation[0]:
            known = self._reroute()
        route = known.get(address)
        started = perf_counter_ns()
        if route and (opened := route[3].opened) and started > opened.look_at:
            route = self._reroute().get(address) if self.view.look_at(route[3]) else route
        if route is None or not asker[0].may_read(route[3].name) or route[3].release < asker[1]:
            return [self._refusal(asker, address.split(b"/")[2].decode("latin-1"))] * len(subjects)
        if len(subjects) > 1 and not address.endswith(b"/"):  # each is a request of its own
            return [
                self._respond(asker, method, address, [s], query, body, etags)[0] for s in subjects
            ]
        return self._replies(route, method, subjects, query, body, etags, started)

    def _replies(
        self,
        route: Route,
        method: bytes,
        subjects: list[bytes],
        query: bytes,
        body: bytes | None,
        etags: bytes | None,
        started: int,
    ) -> Sequence[Reply | Later[Head]]:
        function, meter, served, store = route
        try:
            if method != b"GET":
                _check_method(method, function)
            arguments = parse_query(query) if query else _NO_ARGUMENTS
            is_pinned = b"version" in arguments or b"cursor" in arguments
            if is_pinned and not (served and served.allow_large):
                served = self._pinned(store, arguments, function) or served
            if served is None:
                raise NotHiddenError if store.live else _nothing_loaded(store)
            replies = function(served, meter, _unescaped(subjects), arguments, body)
            if etags and method != b"POST":
                replies = _unless_unchanged(replies, etags, served)
        except Exception as error:  # every request gets a reply
            request = method, subjects, query, body, etags
            if len(subjects) > 1:  # and one's fault is not another's
                return self._one_by_one(route, *request)
            if served and isinstance(error, Deferred):
                large = Served(served.snapshot, store.release, served.hidden, allow_large=True)
                return [partial(self._later, (function, meter, large, store), *request)]
            replies = [self._failure(error, meter, served, store)]
        spend(meter, len(subjects), perf_counter_ns() - started)
        return replies

    def _one_by_one(
        self,
        route: Route,
        method: bytes,
        subjects: list[bytes],
        query: bytes,
        body: bytes | None,
        etags: bytes | None,
    ) -> list[Reply | Later[Head]]:
        return [
            self._replies(route, method, [subject], query, body, etags, perf_counter_ns())[0]
            for subject in subjects
        ]

    def _failure(
        self, error: Exception, meter: Meter, served: Served | None, store: StoreView
    ) -> Reply:
        if served and isinstance(error, DamagedError):
            self.view.request_recheck(store.name, served.snapshot.version)
        problem = _as_problem(error, store)
        meter[FAILURES if problem.status >= 500 else REFUSALS] += 1
        return problem.reply(served.names if served else ())

    def _later(self, route: Route, *request: Any, again: bool = False) -> Reply:
        function, meter, served, store = route
        route = function, new_meter() if again else meter, served, store
        return self._replies(route, *request, started=perf_counter_ns())[0]  # type: ignore[misc, return-value]

    def _reroute(self) -> dict[bytes, Route]:
        with self._rerouting:
            generation = self._generation[0]  # read first: the stores are then at least as new
            stores = self.view.current()
            if generation != self._routes[0] or stores is not self._routed:
                self._routes, self._routed = (generation, dict(self._routes_to(stores))), stores
            return self._routes[1]

    def _routes_to(self, stores: dict[str, StoreView]) -> Iterator[tuple[bytes, Route]]:
        for name, store in stores.items():
            served = Served(store.live, store.release) if store.live else None
            listed = None
            if store.live:
                with suppress(NotHiddenError):
                    listed = Served(store.live, store.release, self.view.hidden_for(store.live))
            for path, (label, function) in (routes.OF_KEYS | routes.OF_LISTS).items():
                if function is routes.scan and not self.worker.options.allow_scan:
                    function = _no_scan
                address = b"/v1/%b/%b" % (name.encode(), path)
                meter = self.worker.meters.of(name, label)
                own = listed if path in routes.OF_LISTS else served
                yield address, (function, meter, own, store)

    def _pinned(self, store: StoreView, arguments: Arguments, function: Function) -> Served | None:
        version = single(arguments, b"version")
        if function is routes.scan and (cursor := single(arguments, b"cursor")):
            version = ScanCursor.decode(cursor).version
        if version is None or store.live is None:
            return None
        try:
            if snapshot := store.pinned(version.decode("latin-1")):
                return Served(
                    snapshot,
                    store.release,
                    self.view.hidden_for(snapshot)
                    if function in _LIST_FUNCTIONS
                    else NOTHING_HIDDEN,
                )
        except NotHiddenError:
            raise
        except NotFoundError:
            pass  # pruned a moment ago
        raise Problem(410, "that is not a published version that this server keeps")

    def _refusal(self, asker: Asker, name: str) -> Reply:
        """Another caller's store looks just like one that does not exist."""
        caller, least = asker
        store = self.view.stores.get(name)
        store = store if store and caller.may_read(name) else None
        if caller.is_revoked:
            return NO_TOKEN.reply()
        if (release := store.release if store else 0) < least:
            return Problem(
                503, f"this server has release {release}, not yet {least}", _SOON
            ).reply()
        what = "such route" if store else f"store {name[:200]!r}"
        return Problem(404, f"there is no {what}").reply()


def _check_method(method: bytes, function: Function) -> None:
    allowed = (
        [b"GET", b"HEAD", b"POST"]
        if function in (routes.lookup, routes.for_basket_or_users)
        else [b"GET", b"HEAD"]
    )
    if method not in allowed:
        raise Problem(405, "no route changes a store", ("allow", b", ".join(allowed).decode()))


def _unescaped(subjects: list[bytes]) -> list[bytes]:
    if 37 not in b"".join(subjects):  # "%"
        return subjects
    return [unquote_to_bytes(name) if 37 in name else name for name in subjects]


def _unless_unchanged(replies: list[Reply], etags: bytes, served: Served) -> list[Reply]:
    if served.etag not in etags and etags.strip() != b"*":
        return replies
    return [reply if reply is served.missing else served.not_modified for reply in replies]


def _no_scan(*_: object) -> list[Reply]:
    raise Problem(403, "a scan lists every customer, so it needs `nightkv serve --allow-scan`")


def _nothing_loaded(store: StoreView) -> Problem:
    return Problem(503, store.why_not_loaded, _SOON)


def _as_problem(error: Exception, store: StoreView) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, LimitError):
        return Problem(413 if isinstance(error, TooLargeError) else 400, str(error))
    if isinstance(error, NotHiddenError):
        return Problem(503, str(error), _SOON)
    if isinstance(error, NoListsError):
        return Problem(404, str(error))
    return Problem(500, reported(error, store.name))
