"""HTTP for the client. libcurl takes a third of the time that any library in Python does."""

import os
import re
from typing import NamedTuple

import pycurl

from ..store import NotFoundError
from ..store.storage.curl import new_curl

_HEADER = re.compile(rb"(?i)\n(nightkv-[a-z-]+): *([^\r]*)").findall
_OF_JSON = ["Content-Type: application/json"]


class Response(NamedTuple):
    status: int
    headers: dict[bytes, bytes]  # nightkv's own, in lower case
    body: bytes


class Transport:
    """Threads may share it, and it survives a fork. A failure is a `ConnectionError`."""

    def __init__(self, token: str | None, timeout: float, ca_file: str | None) -> None:
        if token and not token.strip().isprintable():
            raise ValueError("the token has a line break or a control character")
        if ca_file and not os.path.isfile(ca_file):
            raise NotFoundError(f"there is no file of certificates at {ca_file}")
        self._headers = ["Expect:", "Accept:"]
        if token:
            self._headers.append(f"Authorization: Bearer {token}".strip())
        self._timeout = timeout
        self._ca_file = ca_file
        self._idle: dict[int, list[_Handle]] = {}  # by process: connections must not cross a fork

    def close(self) -> None:
        for handle in self._idle.pop(os.getpid(), []):
            handle.curl.close()

    def request(self, url: str, body: bytes | None, min_release: int) -> Response:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            handle = idle.pop()
        except IndexError:
            handle = _Handle(self._timeout, self._ca_file)
        curl = handle.curl
        if handle.sends != (sends := (min_release, body is None)):
            handle.sends, least = sends, f"Nightkv-Min-Release: {min_release}"
            of_body = () if body is None else _OF_JSON
            curl.setopt(pycurl.HTTPHEADER, [*self._headers, least, *of_body])
            curl.setopt(pycurl.HTTPGET, True)
        if body is not None:
            curl.setopt(pycurl.POSTFIELDS, body)
        curl.setopt(pycurl.URL, url)
        try:
            curl.perform()
        except pycurl.error as error:
            raise ConnectionError(error.args[-1]) from None
        headers = {name.lower(): value for name, value in _HEADER(b"".join(handle.head))}
        response = Response(curl.getinfo(pycurl.RESPONSE_CODE), headers, b"".join(handle.body))
        handle.head.clear()
        handle.body.clear()
        idle.append(handle)
        return response


class _Handle:
    """One caller's connections, and the parts of its latest reply."""

    def __init__(self, timeout: float, ca_file: str | None) -> None:
        self.head: list[bytes] = []
        self.body: list[bytes] = []
        self.sends: object = None
        self.curl = new_curl(ca_file)
        self.curl.setopt(pycurl.TIMEOUT_MS, max(1, round(1000 * timeout)))
        self.curl.setopt(pycurl.PATH_AS_IS, True)  # `..` may be a key
        self.curl.setopt(pycurl.HEADERFUNCTION, self.head.append)
        self.curl.setopt(pycurl.WRITEFUNCTION, self.body.append)
