"""An HTTP client for one store, with timeouts, retries and failover between replicas."""

import re
import threading
import time
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from http.client import responses
from itertools import batched
from typing import Any, Self
from urllib.parse import quote

from msgspec import json

from ..store import NightkvError
from ..store.model.model import Wanted
from .listing import Json, Listing
from .queries.limits import BATCH_KEYS, SCAN_ITEMS
from .transport import Response, Transport

_IS_PLAIN = re.compile(r"[\w/:-]+", re.ASCII).fullmatch


class ReplyError(NightkvError):
    """The server refused the request, and would again."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{status}: {detail}")
        self.status = status


class UnavailableError(NightkvError):
    """No replica gave a usable reply. `faults` says why, by URL."""

    def __init__(self, faults: dict[str, str]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(f"{url}: {why}" for url, why in self.faults.items())


class Client(Listing):
    """Threads may share it. It never goes back in time: a replica that is behind is passed over.

    `timeout` is for each try, and every replica is tried up to `retries` + 1 times.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        store: str,
        *,
        token: str | None = None,
        timeout: float = 2,
        retries: int = 4,
        ca_file: str | None = None,
    ) -> None:
        self._urls = [url.rstrip("/") for url in ([urls] if isinstance(urls, str) else urls)]
        self._path, self._retries = f"/v1/{quote(store, safe='')}", retries
        self._transport = Transport(token, timeout, ca_file)
        self._lock = threading.Lock()
        self._preferred = 0
        self.release = 0  # the highest seen

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._transport.close()

    def get(self, key: bytes | str | int, version: str | None = None) -> bytes | None:
        """The value's bytes, or None. `version` reads a kept one in place of the live one."""
        reply = self._request(
            _target(f"/keys/{_escaped(key)}", {"version": version}), missing_ok=True
        )
        return reply.body if reply.status == 200 else None

    def get_many(self, keys: Iterable[str | int], version: str | None = None) -> list[Any]:
        """The values as they are in JSON, all from one version, with None for each miss."""
        return self._lookup(keys, version)[0]

    def value(self, key: str | int, version: str | None = None, fields: Sequence[str] = ()) -> Any:
        """As the store's value type says: parsed JSON, a str, or bytes. None for a miss."""
        return self.values([key], version, fields)[0]

    def values(
        self, keys: Iterable[str | int], version: str | None = None, fields: Sequence[str] = ()
    ) -> list[Any]:
        values, in_base64 = self._lookup(keys, version, fields)
        return [None if v is None else b64decode(v) for v in values] if in_base64 else values

    def _lookup(
        self, keys: Iterable[str | int], version: str | None, fields: Sequence[str] = ()
    ) -> tuple[list[Any], bool]:
        if isinstance(keys, str | bytes):
            raise TypeError("this takes a list of keys; use get or value for one")
        values, in_base64 = [], False
        for batch in batched(keys, BATCH_KEYS, strict=False):
            body = json.encode({"keys": [key if type(key) is str else _text(key) for key in batch]})
            reply = self._request(_target("/lookup", {"version": version, "fields": fields}), body)
            values += json.decode(reply.body)["values"]
            version = reply.headers[b"nightkv-version"].decode()
            in_base64 = b"nightkv-value-type" in reply.headers
        return values, in_base64

    def scan(
        self, prefix: str = "", start: str = "", end: str = ""
    ) -> Iterator[tuple[str | bytes, Any]]:
        query: Json | None = {"prefix": prefix, "start": start, "end": end}
        while query:
            page = self._json("/scan", query | {"limit": SCAN_ITEMS})
            for item in page["items"]:
                yield item["key"] if "key" in item else b64decode(item["key_base64"]), item["value"]
            query = page["next"] and {"cursor": page["next"]}

    def _list(self, route: str, subject: bytes, wanted: Wanted) -> Json:
        path = f"/{route}/{_escaped(subject)}" if subject else f"/{route}"
        return self._json(path, _query(wanted))

    def _batch(self, users: list[bytes], wanted: Wanted) -> Json:
        whole: Json = {"version": None, "lists": []}
        for first in range(0, len(users) or 1, BATCH_KEYS):
            body = json.encode({"users": list(map(_text, users[first : first + BATCH_KEYS]))})
            reply = self._json(
                "/recommendations", _query(wanted) | {"version": whole["version"]}, body
            )
            whole = reply | {"lists": whole["lists"] + reply["lists"]}
        return whole

    def status(self) -> Json:
        return self._json("", {})

    def _json(self, path: str, query: Json, body: bytes | None = None) -> Json:
        return json.decode(self._request(_target(path, query), body).body)  # type: ignore[no-any-return]

    def _request(
        self, path: str, body: bytes | None = None, *, missing_ok: bool = False
    ) -> Response:
        floor, faults, refusals = self.release, {}, {}
        for attempt in range(self._retries + 1):
            if attempt:
                time.sleep(0.1 * (2**attempt - 1))
            first = self._preferred
            for number in (*range(first, len(self._urls)), *range(first)):
                url = self._urls[number]
                try:
                    reply = self._transport.request(url + self._path + path, body, floor)
                except ConnectionError as error:
                    faults[url] = str(error)
                    continue
                release = reply.headers.get(b"nightkv-release")
                if release and int(release) < floor:
                    faults[url] = f"it serves release {int(release)}, and {floor} was already seen"
                elif reply.status == 200 or (reply.status == 404 and release and missing_ok):
                    with self._lock:
                        self._preferred, self.release = number, max(self.release, int(release or 0))
                    return reply
                elif reply.status >= 500:
                    faults[url] = f"{reply.status}: {_detail(reply)}"
                else:
                    # Another replica may know the store or the pinned version that this one lacks.
                    refusals[url] = ReplyError(reply.status, _detail(reply))
                    if reply.status not in (404, 410) or len(refusals) == len(self._urls):
                        raise refusals[url]
        raise UnavailableError(faults | {url: str(refusal) for url, refusal in refusals.items()})


def _target(path: str, query: Json) -> str:
    mark = "?"
    for name, value in query.items():
        if value is None:
            continue
        values = value if isinstance(value, list | tuple) else (value,)
        for each in values:
            path, mark = f"{path}{mark}{name}={_escaped(each)}", "&"
    return path


def _query(wanted: Wanted) -> Json:
    return {
        "n": wanted.n or None,
        "offset": wanted.offset or None,
        "explain": 1 if wanted.explain else None,
        "exclude": sorted(wanted.exclude),
        "where": wanted.where,
        "item": wanted.items,
    }


def _text(key: Any) -> str:
    if type(key) is str:
        return key
    if isinstance(key, bool) or not (isinstance(key, str | bytes) or hasattr(key, "__index__")):
        raise TypeError(f"a key is a str, bytes or an int, not {type(key).__name__}")
    try:
        return key.decode() if isinstance(key, bytes) else str(key)
    except UnicodeDecodeError:
        raise ValueError(f"JSON has no form for the key {key!r}: read it with get") from None


def _escaped(key: Any) -> str:
    """Dots are escaped too, or the key `..` would be tidied out of the path."""
    text = key.decode("latin-1") if isinstance(key, bytes) else _text(key)
    if _IS_PLAIN(text):
        return text.replace("/", "%2F")
    return quote(key if isinstance(key, bytes) else text, safe="").replace(".", "%2E")


def _detail(reply: Response) -> str:
    try:
        return str(json.decode(reply.body)["detail"])
    except ValueError, LookupError, TypeError:  # a proxy's own page
        return responses.get(reply.status, "")
